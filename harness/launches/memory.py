"""This process's own copy of a launch's data, each storage between two guard bands."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy
import torch

from triton_compat.harness.adapters.effects import BAND
from triton_compat.harness.launches import buffers, changing, pages
from triton_compat.harness.launches.distance import distance, typed
from triton_compat.harness.launches.pages import Pages
from triton_compat.harness.protocol.launches import Buffer, Distances, Launch, Outputs, Start

# As a float this byte is tiny, so that adding to it shows, and reading it harms no sum.
_GUARD = 0x0B
_ENOUGH_DIFFERENCES = 4  # among repeats
_MOST_SORTED = 1 << 24


class Memory:
    def __init__(self, launch: Launch, data: list[Buffer]) -> None:
        self._launch, self._data = launch, data
        self.dtypes = [getattr(torch, storage.dtype) for storage in launch.storages]
        self._banded = [torch.empty(each.size + 2 * BAND, dtype=torch.uint8, device="cuda") for each in launch.storages]
        self.storages = [each[BAND:-BAND] for each in self._banded]
        self._start, self._nudge = Start(), 0

    def fill(self, start: Start, nudge: int = 0) -> None:
        self._start, self._nudge = start, nudge
        for number, banded in enumerate(self._banded):
            banded[:BAND], banded[-BAND:] = _GUARD, _GUARD
            self._write(number)

    def overrun(self) -> str | None:
        """Where stores landed in the bands, if any did."""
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
        """The storages that differ from what they were filled with, each with the pages that do."""
        found = {}
        for number, data in enumerate(self.storages):
            with self._before(number) as before:
                if (differing := pages.differing(data, before)) != []:
                    found[number] = differing
        return found

    def outputs(self, changed: dict[int, Pages], folder: str | None, held: ExitStack) -> Outputs:
        """Copies of what has changed, for other processes to compare theirs with."""
        found: Outputs = [None] * len(self.storages)
        for number, own in changed.items():
            data = pages.take(self.storages[number], own)
            found[number] = replace(buffers.share(data.data_ptr(), len(data), folder, held), pages=own)
        return found

    def noise(self, run: Callable[[], object], changed: dict[int, Pages], repeats: int) -> Distances | None:
        """How far further runs get from the one that was just made. None if all give its bits."""
        first, starts = {}, {}
        for number, own in changed.items():
            first[number] = pages.take(self.storages[number], own).clone()
            with self._before(number) as before:
                start = pages.take(before, own)
                starts[number] = start.to(first[number].device, copy=True) if start.stride(0) else start
        furthest: Distances = [None] * len(self.storages)
        differences = 0
        for _ in range(repeats if changed else 0):
            for number, own in changed.items():
                pages.put(self.storages[number], own, starts[number])
            run()
            found = {
                number: distance(pages.take(self.storages[number], own), first[number], self.dtypes[number])
                for number, own in changed.items()
            }
            for number, apart in found.items():
                furthest[number] = furthest[number] if apart is None else max(apart, furthest[number] or 0.0)
            differences += set(found.values()) != {None}
            if differences == _ENOUGH_DIFFERENCES:
                break
        return furthest if differences else None

    def repeats_an_integer(self, number: int) -> bool:
        values = typed(self.storages[number], self.dtypes[number])
        if self.dtypes[number].is_floating_point or self.dtypes[number] == torch.bool:
            return False
        return len(values) > _MOST_SORTED or len(values.long().unique()) < len(values)

    def apart_from(self, outputs: Outputs, changed: dict[int, Pages]) -> Distances:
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
        """As a reproducer reads it: each array holds the bytes of one storage."""
        names = [f"argument {self._launch.name_of(number)}" for number in range(len(self.storages))]
        names = [name if name not in names[:number] else f"{name}.{number}" for number, name in enumerate(names)]
        arrays = {name: data.cpu().numpy() for name, data in zip(names, self.storages)}
        if layout:
            views = [None if each.storage is None else [names[each.storage], each.start] for each in self._launch.views]
            dtypes = {name: storage.dtype for name, storage in zip(names, self._launch.storages)}
            arrays["layout"] = numpy.array(json.dumps({"views": views, "dtypes": dtypes}))
        numpy.savez(path, **arrays)

    @contextmanager
    def _before(self, number: int) -> Iterator[torch.Tensor]:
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
