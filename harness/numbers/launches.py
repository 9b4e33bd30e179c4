"""What the checks need to know of launches: which kernels ran, and which tensors they wrote."""

from __future__ import annotations

from collections import Counter, deque
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from triton_compat.harness import adapters

counts: Counter[str] = Counter()  # by the kernel's name, in this case
_written: deque[StorageWeakRef] = deque(maxlen=256)  # not addresses: the allocator hands those out again


def install() -> None:
    adapters.on_launch(_note)


def forget() -> None:
    counts.clear()
    _written.clear()


def wrote(tensor: torch.Tensor) -> bool:
    """Whether a recent launch may have stored to this tensor's memory."""
    storage = StorageWeakRef(tensor.untyped_storage())
    return any(storage.cdata == written.cdata for written in _written)


def _note(name: str, arguments: dict[str, Any], written: set[str] | None) -> None:
    counts[name] += 1
    for parameter in written or ():
        tensor: Any = arguments.get(parameter)
        if type(tensor) is torch.Tensor:
            _written.append(StorageWeakRef(tensor.untyped_storage()))
