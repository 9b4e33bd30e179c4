"""Notes what the checks need to know of launches: which kernels ran, and which tensors they wrote."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from triton_compat.harness import adapters

counts: Counter[str] = Counter()  # by the kernel's name, in this case
_written: deque[StorageWeakRef] = deque(maxlen=256)  # not addresses: the allocator hands those out again
_writers: deque[tuple[StorageWeakRef, str]] = deque(maxlen=1024)  # with the id of a launch that was offered
_offered: list[str] = []  # the id of the launch that is being made, if it is a new one
_references: list[None] = []


def install() -> None:
    adapters.on_launch(_note)


def forget() -> None:
    counts.clear()
    for each in (_written, _writers, _offered):
        each.clear()


@contextmanager
def referenced() -> Iterator[None]:
    """Mark the launches in here as ones whose results a reference checks."""
    _references.append(None)
    try:
        yield
    finally:
        _references.pop()


def is_referenced() -> bool:
    return bool(_references)


def offered(launch: str) -> None:
    _offered[:] = [launch]


def writers(tensor: torch.Tensor) -> set[str]:
    """Return the ids of the recent launches that may have stored to this tensor's memory."""
    storage = StorageWeakRef(tensor.untyped_storage())
    return {launch for written, launch in _writers if storage.cdata == written.cdata}


def wrote(tensor: torch.Tensor) -> bool:
    """Return whether a recent launch may have stored to this tensor's memory."""
    storage = StorageWeakRef(tensor.untyped_storage())
    return any(storage.cdata == written.cdata for written in _written)


def _note(name: str, arguments: dict[str, Any], written: set[str] | None) -> None:
    counts[name] += 1
    launch = _offered.pop() if _offered else None
    for parameter in (arguments if launch and written is None else written) or ():
        tensor: Any = arguments.get(parameter)
        if type(tensor) is torch.Tensor:
            storage = StorageWeakRef(tensor.untyped_storage())
            _written.extend([storage] if written else [])
            _writers.extend([(storage, launch)] if launch else [])
