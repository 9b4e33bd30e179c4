"""Guesses the launches of the kernels that Inductor has compiled, so that other releases can compile them early.

A guess only fills the compiler's cache. No result rests on it, and the real launch is tried as any other is.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.inductor import imports, launches
from triton_compat.harness.protocol.launches import Launch

_MOST_CONFIGURATIONS = 3  # Inductor will choose only one, so with more, most guesses would be wasted
_DTYPES = {"bf": "bfloat", "fp": "float", "i": "int", "u": "uint"}


def install(tell: Callable[[Launch], None]) -> None:
    def precompile(original: Function, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_new, result = not kernel.launchers, original(kernel, *args, **kwargs)
        # There is no guess if a size is not fixed, or the kernel is of another kind.
        with suppress(Exception), torch._C._DisableTorchDispatch():
            if is_new and len(kernel.launchers) <= _MOST_CONFIGURATIONS and "xnumel" in kernel.fn.arg_names:
                for launcher in kernel.launchers:
                    tell(launches.record(kernel, launcher, (), _arguments(kernel))[0])
        return result

    imports.patch({launches.TUNERS: lambda module: wrap(module.CachingAutotuner, "precompile", precompile)})


def _arguments(kernel: Any) -> dict[str, Any]:
    """Return arguments of the kernel's types, with the fixed sizes that Inductor has written into its text."""
    sizes = dict(re.findall(r"^\s+(\w+numel) = (\d+)$", kernel.fn.src, re.MULTILINE))
    return {
        name: torch.empty(1, dtype=_dtype(kind[1:]), device="cpu") if kind.startswith("*") else int(sizes[name])
        for name, kind in kernel.triton_meta["signature"].items()
        if kind != "constexpr"
    }


def _dtype(name: str) -> Any:
    letters = name.rstrip("0123456789")
    return torch.bool if name == "i1" else getattr(torch, name.replace(letters, _DTYPES[letters]))
