"""Holds this process's own copy of a launch's data, with each storage between two guard bands."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy
import torch

from triton_compat.harness.adapters.effects import BAND
from triton_compat.harness.launches import buffers, changing, pages
from triton_compat.harness.launches.distance import distance, typed
from triton_compat.harness.launches.pages import Pages
from triton_compat.harness.protocol.launches import Buffer, Distances, Launch, Outputs, Start, Storage

# As a float this byte is tiny, so that adding to it shows, and reading it harms no sum.
_GUARD = 0x0B
_ENOUGH_DIFFERENCES = 4  # the repeats stop when this many have differed
_LOOKED_AT_TOGETHER = 32 << 20  # bytes of repeated results
_ALIGNMENT = 512  # as torch's allocator has it
_MOST_SORTED = 1 << 24  # a storage of more elements is assumed to repeat a value


class Memory:
    def __init__(self, launch: Launch, data: list[Buffer], block: torch.Tensor | None = None) -> None:
        """Allocate the storages, or place them in `block`, which must have `block_size(launch)` bytes."""
        self._launch, self._data = launch, data
        self.dtypes = [getattr(torch, storage.dtype) for storage in launch.storages]
        self._banded = [
            torch.empty(size, dtype=torch.uint8, device="cuda") if block is None else block[start : start + size]
            for storage, start in zip(launch.storages, _starts(launch))
            for size in [storage.size + 2 * BAND]
        ]
        self.storages = [each[BAND:-BAND] for each in self._banded]
        self._start, self._nudge = Start(), 0

    def fill(self, start: Start, nudge: int = 0) -> None:
        self._start, self._nudge = start, nudge
        with buffers.mapped(self._data):
            for number, banded in enumerate(self._banded):
                banded[:BAND], banded[-BAND:] = _GUARD, _GUARD
                self._write(number)

    def overrun(self) -> str | None:
        """Say where stores have landed in the guard bands, if any have."""
        bands = [band for banded in self._banded for band in (banded[:BAND], banded[-BAND:])]
        if not bands or not (torch.cat(bands) != _GUARD).any():
            return None
        for number, banded in enumerate(self._banded):
            size = typed(banded, self.dtypes[number]).element_size()
            for band, where in ((banded[-BAND:], "past the end"), (banded[:BAND], "before the start")):
                if count := int((band != _GUARD).view(-1, size).any(1).sum()):
                    return f"{count} element{'s' * (count > 1)} {where} of {self._launch.name_of(number)}"
        return None

    def changed(self) -> dict[int, Pages]:
        """Return the storages that differ from what they were filled with, each with the pages that do."""
        flags = []
        for number, data in enumerate(self.storages):
            with self._before(number) as before:
                flags.append(pages.compared(data, before))
        return {number: found for number, found in enumerate(map(pages.differing, flags)) if found != []}

    def outputs(self, changed: dict[int, Pages], folder: str | None, held: ExitStack) -> Outputs:
        """Return copies of what has changed, for other processes to compare their results with."""
        taken = [pages.take(self.storages[number], own) for number, own in changed.items()]
        copies = dict(zip(changed, buffers.share([(it.data_ptr(), len(it)) for it in taken], folder, held)))
        return [replace(copies[it], pages=changed[it]) if it in copies else None for it in range(len(self.storages))]

    def starts(self, changed: dict[int, Pages]) -> dict[int, torch.Tensor]:
        """Return what the changed pages held before the launch."""
        found = {}
        for number, own in changed.items():
            with self._before(number) as before:
                start = pages.take(before, own)
                found[number] = start.to(self.storages[number].device, copy=True) if start.stride(0) else start
        return found

    def restore(self, changed: dict[int, Pages], starts: dict[int, torch.Tensor]) -> None:
        for number, own in changed.items():
            pages.put(self.storages[number], own, starts[number])

    def noise(
        self, run: Callable[[], object], changed: dict[int, Pages], starts: dict[int, torch.Tensor], repeats: int
    ) -> Distances | None:
        """Return how far further runs get from the one that was just made, or None if all give its bits.

        A look at a result waits for the GPU, which other processes use too. So small results are looked at together.
        """
        first = {number: pages.take(self.storages[number], own).clone() for number, own in changed.items()}
        at_once = max(1, _LOOKED_AT_TOGETHER // max(1, sum(map(len, first.values()))))

        def repeat() -> dict[int, torch.Tensor]:
            self.restore(changed, starts)
            run()
            taken = {number: pages.take(self.storages[number], own) for number, own in changed.items()}
            return taken if at_once == 1 else {number: data.clone() for number, data in taken.items()}

        furthest: Distances = [None] * len(self.storages)
        differences = 0
        for done in range(0, repeats if changed else 0, at_once):
            results = [repeat() for _ in range(min(at_once, repeats - done))]
            for result in results if at_once == 1 or _any_differs(results, first) else ():
                found = {number: distance(data, first[number], self.dtypes[number]) for number, data in result.items()}
                for number, apart in found.items():
                    furthest[number] = furthest[number] if apart is None else max(apart, furthest[number] or 0.0)
                differences += set(found.values()) != {None}
                if differences == _ENOUGH_DIFFERENCES:
                    return furthest
        return furthest if differences else None

    def repeats_an_integer(self, number: int) -> bool:
        values = typed(self.storages[number], self.dtypes[number])
        if self.dtypes[number].is_floating_point or self.dtypes[number] == torch.bool:
            return False
        return len(values) > _MOST_SORTED or len(values.long().unique()) < len(values)

    def apart_from(self, outputs: Outputs, changed: dict[int, Pages]) -> Distances:
        """Return the distance of each storage from another try's outputs, over the pages that either has changed."""

        def apart(number: int) -> float | None:
            other, ours = outputs[number], self.storages[number]
            either = pages.union(changed.get(number, []), other.pages if other else [])
            if either == []:
                return None
            if other is not None and other.pages == either:
                with buffers.opened(other) as theirs:
                    return distance(pages.take(ours, either), theirs, self.dtypes[number])
            with self._before(number) as before:
                theirs = pages.take(before, either).to(ours.device, copy=True).contiguous()
            if other is not None:
                with buffers.opened(other) as data:
                    pages.put(theirs, pages.among(other.pages, either), data)
            return distance(pages.take(ours, either), theirs, self.dtypes[number])

        return list(map(apart, range(len(self.storages))))

    def save(self, path: Path, *, layout: bool) -> None:
        """Write the storages as a reproducer reads them, each as an array of bytes."""
        names = self._launch.array_names
        arrays = {name: data.cpu().numpy() for name, data in zip(names, self.storages)}
        if layout:
            views = [None if each.storage is None else [names[each.storage], each.start] for each in self._launch.views]
            dtypes = {name: storage.dtype for name, storage in zip(names, self._launch.storages)}
            arrays["layout"] = numpy.array(json.dumps({"views": views, "dtypes": dtypes}))
        numpy.savez(path, **arrays)

    @contextmanager
    def _before(self, number: int) -> Iterator[torch.Tensor]:
        """Yield the bytes that a storage was filled with."""
        if number in self._start.poisoned:
            yield self.storages[number].new_full([1], self._poison(number)).expand(len(self.storages[number]))
        elif self._nudge or number in self._start.scrambled or self._launch.storages[number].addresses:
            self._write(number, made := torch.empty_like(self.storages[number]))
            yield made
        else:
            with buffers.opened(self._data[number]) as data:
                yield data

    def _write(self, number: int, into: torch.Tensor | None = None) -> None:
        into = self.storages[number] if into is None else into
        dtype, storage = self.dtypes[number], self._launch.storages[number]
        if number in self._start.poisoned:
            into.fill_(self._poison(number))
            return
        with buffers.opened(self._data[number]) as data:
            into.copy_(data)
        if storage.addresses:
            self._relocate(typed(into, torch.int64))
        elif dtype.is_floating_point and not storage.mixed:
            if number in self._start.scrambled:
                changing.scramble(typed(into, dtype))
            if self._nudge:
                changing.nudge(typed(into, dtype), self._nudge)

    def _poison(self, number: int) -> int:
        return 0xFF if self.dtypes[number].is_floating_point else 1  # every bit set is a NaN in each such type

    def _relocate(self, table: torch.Tensor) -> None:
        """Make the program's addresses point into these copies."""
        theirs = table.clone()
        for buffer, ours in zip(self._data, self.storages):
            inside = (theirs >= buffer.address) & (theirs < buffer.address + buffer.size)
            table += inside * (ours.data_ptr() - buffer.address)


def block_size(launch: Launch) -> int:
    return max(1, _starts(launch)[-1])


def _starts(launch: Launch) -> list[int]:
    """Return where each storage with its guard bands starts in one block, and then where the last one ends."""
    sizes = (-(-(each.size + 2 * BAND) // _ALIGNMENT) * _ALIGNMENT for each in launch.storages)
    return list(accumulate(sizes, initial=0))


def warm_up() -> None:
    """Use torch's kernels once while the server starts, so that no program waits for them to load."""
    values, launch = torch.ones(8, device="cuda"), Launch(storages=[Storage(32, "float32")])
    with ExitStack() as held:
        memory = Memory(launch, buffers.share([(values.data_ptr(), 32)], None, held))
        memory.fill(Start(), 1)
        memory.overrun()
        changed = memory.changed()
        memory.noise(memory.storages[0].any, changed, memory.starts(changed), 1)


def _any_differs(results: list[dict[int, torch.Tensor]], first: dict[int, torch.Tensor]) -> bool:
    flags = [(torch.stack([each[number] for each in results]) != data).any() for number, data in first.items()]
    return any(flags)
