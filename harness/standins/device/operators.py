"""Lets the CUDA implementations of custom operators (`torch.library`) serve the tensors that stand for a GPU's."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch

from triton_compat.harness.adapters import frames
from triton_compat.harness.standins import modes
from triton_compat.harness.standins.device import overrides
from triton_compat.harness.standins.marks import on_host, tensors_in

_TORCHS_OWN = ("aten", "prims", "inductor", "quantized", "_c10d", "c10d", "_dtensor", "rngprims", "debugprims")
_FOR_ANY_DEVICE = ("", "CompositeExplicitAutograd", "CompositeImplicitAutograd")


def install() -> None:
    register = torch.library.Library.impl

    @functools.wraps(register)
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> Any:
        key = dispatch_key or library.dispatch_key
        falls_through = fn is getattr(torch.library, "fallthrough_kernel", None)
        replaces = key == "AutogradCUDA" or (key == "CUDA" and library.ns.startswith(_TORCHS_OWN))
        if replaces and not falls_through and _by_the_program():
            return overrides.register(register, library, op_name, fn, key, **options)
        if library.ns.startswith(_TORCHS_OWN) or falls_through:
            return register(library, op_name, fn, dispatch_key, **options)
        if key not in ("CPU", "CUDA"):
            wrapped = modes.active()(fn) if key in _FOR_ANY_DEVICE else fn
            return register(library, op_name, wrapped, dispatch_key, **options)
        kernels = vars(library).setdefault("_kernels_by_device", {}).setdefault(op_name, {})
        if not kernels:
            register(library, op_name, _chooser(kernels), "CPU", **options)
        kernels[key] = fn
        return None

    torch.library.Library.impl = impl


def _by_the_program() -> bool:
    """Tell whether the program is registering the kernel, and not torch or the stand-ins for Inductor."""
    return frames.is_the_program(frames.caller("torch.library.", "torch._library."))


def _chooser(kernels: dict[str, Callable[..., Any]]) -> Callable[..., Any]:
    def choose(*args: Any, **kwargs: Any) -> Any:
        host = all(tensor in on_host for tensor in tensors_in((args, kwargs)))
        kernel = kernels.get("CPU" if host else "CUDA") or next(iter(kernels.values()))
        with modes.active():
            return kernel(*args, **kwargs)

    return choose
