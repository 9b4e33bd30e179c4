"""Copies of a launch's tensors, each between two guard bands. Replays use these, and never the test's own."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from triton_compat.harness.adapters.replaying import BAND

_MOST_BYTES = 1 << 30
_ALIGNMENT = 256
# As a float this byte is tiny, so that adding to it shows. Bands that are only read hold zeros, which harm no sum.
_GUARD = 0x0B


class Unfit(Exception):
    """The launch cannot be made again. The text says why."""


@dataclass(eq=False)
class Region:
    """One storage, whole: a kernel may reach all of it through any view, and arguments may share it."""

    dtype: torch.dtype
    before: torch.Tensor  # its bytes as the launch found them
    start: int  # of its copy in `banded`, which has the original's alignment
    names: list[str] = field(default_factory=list)  # of the arguments that lie in it
    storage: Any = None  # a weak reference to the original
    banded: torch.Tensor = None
    guard: int = 0
    blank: bool = False  # the kernel does not depend on what it held

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def bytes(self) -> torch.Tensor:
        return self.banded[self.start : self.start + len(self.before)]

    def typed(self, data: torch.Tensor) -> torch.Tensor:
        size = torch.empty(0, dtype=self.dtype, device="cpu").element_size()
        return data[: len(data) // size * size].view(self.dtype)

    def prepare(self, written: bool) -> None:
        self.guard = _GUARD if written else 0
        size = self.start + len(self.before) + BAND
        self.banded = torch.full((size,), self.guard, dtype=torch.uint8, device=self.before.device)

    def reset(self) -> None:
        """What the allocator left in a blank one differs from run to run, so it starts from a value of its own."""
        self.bytes.copy_(self.before)
        if self.blank:
            self.typed(self.bytes).fill_(float("nan") if self.dtype.is_floating_point else 1)

    def overrun(self) -> str | None:
        """Where stores landed in the bands, if any did."""
        size = self.typed(self.before).element_size()
        after, before = self.banded[self.start + len(self.before) :], self.banded[self.start - BAND : self.start]
        counts = (torch.stack([after, before]) != self.guard).view(2, -1, size).any(2).sum(1).tolist()
        for count, where in zip(counts, ("past the end", "before the start")):
            if count:
                return f"{count} element{'s' * (count > 1)} {where} of {self.name}"
        return None


class Memory:
    def __init__(self, arguments: dict[str, Any], device: str) -> None:
        """Takes the copies, so it comes before the launch."""
        tensors = [(name, tensor) for name, value in arguments.items() for tensor in tensors_in(value)]
        if any(type(tensor) not in (torch.Tensor, torch.nn.Parameter) for _, tensor in tensors):
            raise Unfit("an argument is not a plain tensor")
        storages = {tensor.untyped_storage().data_ptr(): tensor.untyped_storage() for _, tensor in tensors}
        spans = sorted((start, start + storage.nbytes()) for start, storage in storages.items())
        if any(end > start for (_, end), (start, _) in zip(spans, spans[1:])):
            raise Unfit("the storages of its tensors overlap")
        if sum(end - start for start, end in spans) > _MOST_BYTES:
            raise Unfit("its tensors take more than 1 GiB")
        if any(tensor.device.type != device for _, tensor in tensors):
            raise Unfit("one of its tensors is not on the GPU")
        self._regions: dict[int, Region] = {}
        for name, tensor in tensors:
            storage = tensor.untyped_storage()
            if storage.nbytes():
                self._region(tensor, storage).names.append(name)
        self.regions = list(self._regions.values())
        for number, region in enumerate(self.regions):  # a tuple's tensors have one name between them
            if any(region.name == other.name for other in self.regions[:number]):
                region.names.insert(0, f"{region.name}.{number}")

    def move(self, value: Any) -> Any:
        """`value`, with copies in the place of its tensors."""
        if isinstance(value, torch.Tensor):
            region = self.region_of(value)
            if region is None:
                return value
            offset = region.start // value.element_size() + value.storage_offset()
            moved = torch.empty(0, dtype=value.dtype, device=value.device)
            return moved.set_(region.banded.untyped_storage(), offset, value.shape, value.stride())
        if isinstance(value, tuple):
            items = [self.move(item) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        if isinstance(getattr(value, "base", None), torch.Tensor):  # a descriptor, or `triton.reinterpret`'s result
            value = copy.copy(value)
            value.base = self.move(value.base)
        return value

    def region_of(self, tensor: torch.Tensor) -> Region | None:
        return self._regions.get(tensor.untyped_storage().data_ptr())

    def _region(self, tensor: torch.Tensor, storage: Any) -> Region:
        address = storage.data_ptr()
        dtype = tensor.real.dtype if tensor.is_complex() else tensor.dtype
        if address not in self._regions:
            before = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage).clone()
            self._regions[address] = Region(dtype, before, BAND + address % _ALIGNMENT, storage=StorageWeakRef(storage))
        if self._regions[address].dtype != dtype:
            raise Unfit("it has tensors of different types in one storage")
        return self._regions[address]


def tensors_in(value: Any) -> Iterator[Any]:
    """Also whatever else has an address."""
    if isinstance(value, tuple):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(getattr(value, "base", None), torch.Tensor):
        yield value.base
    elif hasattr(value, "data_ptr"):
        yield value
