"""Notices a write to memory that a tensor shares with a NumPy array or another process, where no mark follows it."""

from __future__ import annotations

import weakref
from typing import Any, Callable

import numpy
import torch

from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.standins.device import placement
from triton_compat.harness.standins.marks import Marks, address, on_host, uncomputed, unsized
from triton_compat.harness.standins.uncomputed import branches, proxies, saved

_shared = Marks()
_in_use: dict[int | None, list[Callable[[], object]]] = {}  # by storage: each tells whether an array still has it


def install() -> None:
    uncomputed.before_adding = _notice_write
    for name in ("from_numpy", "frombuffer"):
        wrap(torch, name, forward)


def copied_to_the_gpu(name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """Return the arguments of a torch function, with a copy of an array that it would take to the GPU."""
    crosses = _takes_an_array(name, args) and placement.names_gpu(kwargs.get("device"))
    return (args[0].copy(order="K"), *args[1:]) if crosses else args


def notice_sharing(name: str, args: Any, result: Any) -> None:
    """Note it if this call of a torch function has made a tensor and an array share their memory."""
    if name in ("numpy", "__array__") and args[0] not in uncomputed and result.base is not None:
        _share(args[0], weakref.ref(result))
    elif _takes_an_array(name, args) and result in on_host:
        with torch._C.DisableTorchFunction():
            is_shared = result.data_ptr() == args[0].ctypes.data
        if is_shared:
            _share(result, lambda: True)


def forward(make: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Make a tensor on the memory of an array. It keeps the array alive."""
    tensor = make(*proxies.plain(args), **kwargs)
    if proxies.found_in(args):
        uncomputed.add(tensor)
        if not proxies.is_sized(args):
            unsized.add(tensor)
    else:
        _share(tensor, lambda: True)
    return tensor


def _takes_an_array(name: str, args: Any) -> bool:
    return name in ("as_tensor", "asarray") and bool(args) and type(args[0]) is numpy.ndarray


def _share(tensor: torch.Tensor, is_in_use: Callable[[], object]) -> None:
    _shared.add(tensor)
    earlier = [each for each in _in_use.get(address(tensor), ()) if each() is not None]
    _in_use[address(tensor)] = [*earlier, is_in_use]


def _notice_write(tensor: torch.Tensor) -> None:
    if tensor in _shared and any(each() is not None for each in _in_use[address(tensor)]):
        branches.guess("writes a value that only a GPU can give into the memory of a NumPy array")
    with torch._C.DisableTorchFunction():
        in_shared_memory = tensor.is_cpu and tensor.untyped_storage().is_shared() and not saved.may_hold(tensor)
    if in_shared_memory and torch.utils.data.get_worker_info() is None:  # a loader's worker sends its batch afterwards
        branches.guess("writes a value that only a GPU can give into memory that another process has")
