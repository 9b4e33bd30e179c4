"""Finds out, in Triton's interpreter, whether a launch with a changed constant gives the results that it gave.

Both versions start from the same memory: first from random floats, since a test's own may be zeros or ones, and then
from the program's. What comes of it is told as a limit of the case.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy
import torch

from triton_compat.harness.adapters import tracking
from triton_compat.harness.adapters.capture import capture
from triton_compat.harness.adapters.effects import Effects, traced
from triton_compat.harness.adapters.patching import Function, find, wrap
from triton_compat.harness.protocol import changes
from triton_compat.harness.protocol.launches import rounding

# Another block changes the order of a sum, so an element may move by this many roundings, but never by more than 2%.
_ROUNDINGS, _MOST_ERROR = 8, 0.02

_precisions: set[str] = set()  # of the products in the launch that is running


class _Run(NamedTuple):
    data: list[torch.Tensor]  # the bytes that it left in each storage
    effects: Effects
    precisions: set[str]


def observe(triton: ModuleType) -> None:
    """Note the precision that each product asks for, since the interpreter ignores it and a GPU does not."""

    def dot(original: Function, builder: Any, a: Any, b: Any, total: Any, precision: Any, *rest: Any) -> Any:
        _precisions.add(str(precision))
        return original(builder, a, b, total, precision, *rest)

    wrap(find(triton, "runtime.interpreter:InterpreterBuilder"), "create_dot", dot)


def compare(function: Any, args: Sequence[Any], kwargs: dict[str, Any], pairs: list[tuple[Function, Function]]) -> None:
    """Make each pair of an unchanged and a changed launch. The program goes on with the results of the last."""
    launch, tensors = capture(function, args, kwargs, None)
    if launch.kernel is None or any(each.mixed for each in launch.storages):
        tracking.limit("untested", f"the arguments of {launch.name} could not be compared")
        pairs[-1][1]()
        return
    memory = _Memory(tensors, [getattr(torch, each.dtype) for each in launch.storages])
    for unchanged, changed in pairs:
        for is_random in (True, False):
            start, before = (memory.on_random_data if is_random else memory.on_own_data)(unchanged)
            after = memory.run(changed, start)
            for number, (count, written) in enumerate(memory.differences(start, before, after)):
                if count:
                    what = (
                        f"{count:,} of the {written:,} elements that {launch.name} stores in {launch.name_of(number)}"
                    )
                    return tracking.limit("untested", f"{changes.DIFFERS}{what}")
            if is_random and (doubt := memory.doubt(before, after)):
                return tracking.limit("untested", f"{launch.name} {doubt}")
    tracking.limit("note", changes.AGREES)


class _Memory:
    """Holds the storages of a launch as bytes, out of the sight of the stand-ins."""

    def __init__(self, tensors: list[Any], dtypes: list[torch.dtype]) -> None:
        self._dtypes = dtypes
        self._storages = [
            torch.frombuffer((ctypes.c_uint8 * each.nbytes()).from_address(each.data_ptr()), dtype=torch.uint8)
            for each in (tensor.untyped_storage() for tensor in tensors)
        ]
        self._own = [each.clone() for each in self._storages]

    def run(self, launch: Function, start: list[torch.Tensor]) -> _Run:
        for storage, data in zip(self._storages, start):
            storage.copy_(data)
        bounds = {str(number): (it.data_ptr(), it.data_ptr() + len(it)) for number, it in enumerate(self._storages)}
        _precisions.clear()
        with traced.effects(bounds) as effects:
            launch()
        return _Run([each.clone() for each in self._storages], effects, set(_precisions))

    def on_own_data(self, launch: Function) -> tuple[list[torch.Tensor], _Run]:
        return self._own, self.run(launch, self._own)

    def on_random_data(self, launch: Function) -> tuple[list[torch.Tensor], _Run]:
        """Return the data and the run. Numbers of either sign come first, and then positive ones, as for a root."""
        generator = numpy.random.default_rng(0)
        for least in (-1.0, 0.0):
            start = [
                torch.from_numpy(generator.uniform(least, 1.0, len(own.view(dtype)))).to(dtype).view(torch.uint8)
                if dtype.is_floating_point
                else own
                for own, dtype in zip(self._own, self._dtypes)
            ]
            if self._is_finite(run := self.run(launch, start)):
                break
        return start, run

    def doubt(self, before: _Run, after: _Run) -> str | None:
        """Say why it shows nothing that these runs on random data agree."""
        written = before.effects.written or set()
        inputs = [int(name) for run in (before, after) for name in (run.effects.read or set()) - written]
        doubts = {
            "reaches memory through addresses": before.effects.makes_pointers or after.effects.makes_pointers,
            "then multiplies in another precision, which the interpreter ignores": before.precisions
            != after.precisions,
            "stores nothing": not written,
            "gives NaN or infinity on random data": not self._is_finite(before),
            "reads integers that are all zero": any(not before.data[number].any() for number in inputs),
        }
        return next((text for text, holds in doubts.items() if holds), None)

    def differences(self, start: list[torch.Tensor], before: _Run, after: _Run) -> list[tuple[int, int]]:
        """Return, for each storage, how many elements differ by more than rounding, and how many were written."""
        found = []
        for dtype, *each_data in zip(self._dtypes, start, before.data, after.data):
            first, old, new = (each.view(len(each.view(dtype)), -1) for each in each_data)
            differ = (old != new).any(1)
            count = int(differ.sum())
            if count and dtype.is_floating_point:
                least = max(before.effects.rounding, rounding(str(dtype).removeprefix("torch.")))
                was, now = (each.view(dtype).double()[differ].numpy() for each in each_data[1:])
                count = _count_apart(was, now, min(_ROUNDINGS * least, _MOST_ERROR))
            found.append((count, int(((first != old) | (first != new)).any(1).sum())))
        return found

    def _is_finite(self, run: _Run) -> bool:
        return all(bool(data.view(dtype).double().isfinite().all()) for data, dtype in zip(run.data, self._dtypes))


def _count_apart(old: Any, new: Any, error: float) -> int:
    """Count the elements that are further apart than `error`. One near zero is measured by the size of a usual one."""
    finite = numpy.abs(old[numpy.isfinite(old)])
    usual = float(numpy.median(finite)) if len(finite) else 0.0
    return int((~numpy.isclose(new, old, rtol=error, atol=error * usual, equal_nan=True)).sum())
