"""Keeps facts about a tensor's memory, which its views, its `.data` and a Parameter made of it all share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Callable

import torch
from torch.multiprocessing.reductions import StorageWeakRef


class Marks:
    """This is a set of storages that keeps none of their memory alive."""

    def __init__(self) -> None:
        # A weak reference keeps the storage's address from being used again, so the address is a safe key.
        self._storages: dict[int, StorageWeakRef] = {}
        self.before_adding: Callable[[torch.Tensor], None] = lambda tensor: None

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return bool(self._storages) and address(tensor) in self._storages

    def add(self, tensor: torch.Tensor) -> None:
        storage = _storage(tensor)
        if storage is not None and storage._cdata not in self._storages:
            self.before_adding(tensor)
            self._storages[storage._cdata] = StorageWeakRef(storage)

    def take(self, other: Marks) -> None:
        self._storages.update(other._storages)
        other._storages.clear()


def address(tensor: torch.Tensor) -> int | None:
    storage = _storage(tensor)
    return None if storage is None else storage._cdata


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def replace_tensors(value: Any, replace: Any) -> Any:
    """Return `value` with `replace(tensor)` in the place of each tensor in it."""
    if isinstance(value, torch.Tensor):
        return replace(value)
    if isinstance(value, dict):
        return {key: replace_tensors(item, replace) for key, item in value.items()}
    if type(value) in (list, tuple) or type(value).__module__ == "torch.return_types":
        return type(value)([replace_tensors(item, replace) for item in value])
    return value


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    try:
        with torch._C.DisableTorchFunction():
            return tensor.untyped_storage()
    except RuntimeError:  # sparse tensors and vmap's have none
        return None


# These are on the CPU on purpose. Every other CPU tensor stands for one on the GPU, as do gradients made in C++.
on_host = Marks()
# These are surely on the GPU: they were made or moved there, or derived from such a tensor.
on_device = Marks()
# These hold what a kernel that never ran should have written, or something derived from that.
uncomputed = Marks()
# The program has asked for the address of these, so a kernel may write to them through a table of pointers.
exposed = Marks()
# Each of these stands for a view at a made-up index, but has neither the view's memory nor its alignment.
copied = Marks()
# Uncomputed values decided the shape of these, as they do that of `x[mask]`.
unsized = Marks()


def is_unsized(tensor: torch.Tensor) -> bool:
    with torch._C.DisableTorchFunction():
        return tensor in unsized and tensor.dim() > 0
