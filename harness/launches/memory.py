"""This process's own copy of a launch's data, each storage between two guard bands."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy
import torch

from triton_compat.harness.adapters.replaying import BAND
from triton_compat.harness.launches import buffers
from triton_compat.harness.launches.distance import distance, same, typed
from triton_compat.harness.numbers.replays.sketching import Sketcher
from triton_compat.harness.protocol.launches import Buffer, Distances, Launch, Outputs, Start

# As a float this byte is tiny, so that adding to it shows, and reading it harms no sum.
_GUARD = 0x0B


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
            self._write(number, self.storages[number])

    def overrun(self) -> str | None:
        """Where stores landed in the bands, if any did."""
        for number, banded in enumerate(self._banded):
            size = typed(banded, self.dtypes[number]).element_size()
            for band, where in ((banded[-BAND:], "past the end"), (banded[:BAND], "before the start")):
                if count := int((band != _GUARD).view(-1, size).any(1).sum()):
                    return f"{count} element{'s' * (count > 1)} {where} of {self._launch.name_of(number)}"
        return None

    def changed(self) -> list[bool]:
        def differs(number: int) -> bool:
            with self._before(number) as before:
                return not same(self.storages[number], before)

        return list(map(differs, range(len(self.storages))))

    def zeros(self, among: list[int]) -> list[int]:
        """The storages of floating-point numbers that hold nothing but zeros."""
        return [number for number in among if self.dtypes[number].is_floating_point and not self.storages[number].any()]

    def apart_from(self, outputs: Outputs, changed: list[bool]) -> Distances:
        def apart(number: int) -> float | None:
            other = outputs[number]
            if other is None and not changed[number]:
                return None
            with self._before(number) if other is None else buffers.opened(other) as theirs:
                return distance(self.storages[number], theirs, self.dtypes[number])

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
        if self._nudge or number in (*self._start.poisoned, *self._start.scrambled):
            self._write(number, made := torch.empty_like(self.storages[number]))
            yield made
        else:
            with buffers.opened(self._data[number]) as data:
                yield data

    def _write(self, number: int, into: torch.Tensor) -> None:
        with buffers.opened(self._data[number]) as data:
            into.copy_(data)
        dtype, values = self.dtypes[number], typed(into, self.dtypes[number])
        if number in self._start.poisoned:
            into.fill_(0xFF if dtype.is_floating_point else 1)  # every bit set is a NaN in each such type
        elif dtype.is_floating_point and not self._launch.storages[number].mixed:
            if number in self._start.scrambled:
                Sketcher().scramble(values)
            if self._nudge:
                Sketcher().nudge(values, self._nudge)
