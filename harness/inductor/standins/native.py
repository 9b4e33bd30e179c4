"""Changes two of torch's C++ tables, or autograd would refuse even fake tensors on a GPU that is not there.

torch offers no Python interface to either. A wrong guess at their layout crashes the process, so `selftest` tries them
in a fork first.
"""

from __future__ import annotations

import ctypes
from pathlib import Path
from typing import Any

import torch

_CUDA, _LAZY = 1, 17  # in c10::DeviceType
_HEADER = 2  # the entries of a virtual table that come before its functions
_IS_BUILT, _HAS_PRIMARY_CONTEXT, _INIT = 2, 4, 5  # in AcceleratorHooksInterface, after its two destructors
_TABLE_LENGTH = 96  # more than CUDAHooksInterface has

_kept: list[Any] = []  # C++ holds a pointer to each


def install() -> None:
    # Autograd starts a thread for each device at its first use, and refuses to work in any later fork.
    with torch.inference_mode(False), torch.enable_grad():
        torch.ones((), device="cpu", requires_grad=True).backward()
    _register_device_guard()
    _answer_for_accelerator()


def _register_device_guard() -> None:
    """Have torch put an idle guard in the place of CUDA's. A CPU build has none to replace, so it gets Lazy's first."""
    table = ctypes.c_void_p * (_LAZY + 1)
    guards = table.in_dll(_library("libc10.so"), "_ZN3c104impl26device_guard_impl_registryE")
    guards[_CUDA] = guards[_CUDA] or guards[_LAZY]
    torch._C._ensureCUDADeviceGuardSet()


def _answer_for_accelerator() -> None:
    """Make `at::detail::getCUDAHooks()` say that CUDA is built, has no context, and needs no initialisation."""
    get_hooks = _library("libtorch_cpu.so")._ZN2at6detail12getCUDAHooksEv
    get_hooks.restype = ctypes.POINTER(ctypes.c_void_p)
    hooks, pointer, kind = get_hooks(), ctypes.sizeof(ctypes.c_void_p), ctypes.c_void_p * _TABLE_LENGTH
    table = kind.from_buffer_copy(kind.from_address(hooks[0] - _HEADER * pointer))
    # C functions that ignore their arguments and need no GIL.
    returns_true, returns_false = ctypes.pythonapi.Py_IsInitialized, ctypes.CDLL(None).sched_yield
    for slot, function in ((_IS_BUILT, returns_true), (_HAS_PRIMARY_CONTEXT, returns_false), (_INIT, returns_false)):
        table[_HEADER + slot] = ctypes.cast(function, ctypes.c_void_p).value
    hooks[0] = ctypes.addressof(table) + _HEADER * pointer
    _kept.append(table)


def _library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / name))
