"""Calls a kernel that the program registers for CUDA in the place of one that torch has for every device."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from triton_compat.harness.adapters.patching import Function
from triton_compat.harness.standins import modes, state
from triton_compat.harness.standins.device import placement, precision
from triton_compat.harness.standins.marks import on_host, tensors_in

_ON_THE_CPU = {"CUDA": "CPU", "AutogradCUDA": "AutogradCPU"}


def register(impl: Function, library: Any, name: Any, kernel: Function, key: str, **options: Any) -> None:
    """Put the kernel in the CPU's place in torch's dispatcher, so that operators made of this one reach it too."""
    if not hasattr(torch.library, "get_kernel"):
        reason = f"with torch {torch.__version__}, a {key} kernel in the place of torch's own is not called"
        return state.tell("partial", reason, lasting=True)
    full = name if not isinstance(name, str) or "::" in name else f"{library.ns}::{name}"
    try:
        own = torch.library.get_kernel(full, _ON_THE_CPU[key]).call_boxed
    except RuntimeError:  # CUDA alone has the operator
        own = None

    def choose(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if own is not None and (
            kernel in state.thread.overrides or not _is_for_the_gpu(list(tensors_in((args, kwargs))))
        ):
            return precision.forward(own, (keys, *args), kwargs)
        if kwargs.get("device") == placement.CPU:
            kwargs["device"] = placement.GPU
        outer, state.thread.overrides = state.thread.overrides, (*state.thread.overrides, kernel)
        try:
            with modes.active():
                return precision.forward(kernel, (keys, *args) if options.get("with_keyset") else args, kwargs)
        finally:
            state.thread.overrides = outer

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is being overridden
        impl(library, name, choose, _ON_THE_CPU[key], **{**options, "with_keyset": True})
    state.overriding.add(library)


def _is_for_the_gpu(tensors: list[torch.Tensor]) -> bool:
    """Tell whether the call would run on the GPU. Our own calls, which have the dispatch modes off, would not."""
    if state.thread.on_host or torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python):
        return False
    return not tensors or not all(tensor in on_host for tensor in tensors)
