"""Runs a launch in Triton's interpreter, to find what would leave its result undefined on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.launches.memory import Memory
from triton_compat.harness.protocol.launches import OUTSIDE, Audit, Start

_FILLERS = (1, 77)  # for what a mask keeps from being loaded


class _Outside(BaseException):
    """This ends the run before an access outside the storages is made."""


def audit(interpreter: Any, memory: Memory, run: Callable[[], object]) -> Audit:
    """Run the launch, and return its undefined behaviour and how much of each storage it uses.

    This changes Triton, so the process must be a fork.
    """
    watch = _Watch(interpreter, memory)
    results = []
    for watch.filler in _FILLERS:
        memory.fill(Start())
        watch.forget()
        try:
            run()
        except _Outside:
            return Audit([OUTSIDE], [])
        results.append([each.numpy().tobytes() for each in memory.storages])
        if not watch.filled:
            break
    if results[0] != results[-1]:
        watch.faults.add("uses values that a mask has kept from being loaded")
    return Audit(sorted(watch.faults), watch.ends)


class _Watch:
    """Marks each element with the access that last stored it, and with the one that last loaded it.

    An access is known by its program and its addresses. Two that are alike use the same threads, and keep their order.
    """

    def __init__(self, interpreter: Any, memory: Memory) -> None:
        self.filler, self.filled = 0, False
        self.faults: set[str] = set()
        self.ends = [0] * len(memory.storages)
        self._memory, self._interpreter = memory, interpreter
        self._program: object = None
        for name, kind in (("load", "load"), ("store", "store"), ("atomic_rmw", "atomic"), ("atomic_cas", "atomic")):
            wrap(interpreter._interpreter, name, self._noting(kind, name))
        wrap(interpreter.InterpreterBuilder, "create_masked_load", self._fill)
        wrap(interpreter.InterpreterBuilder, "set_grid_idx", self._begin)

    def forget(self) -> None:
        self._marks = {
            kind: [numpy.zeros(len(each), numpy.int32) for each in self._memory.storages] for kind in ("load", "store")
        }

    def _begin(self, original: Function, builder: Any, *program: int) -> None:
        self._program = program
        original(builder, *program)

    def _fill(self, load: Function, builder: Any, pointers: Any, mask: Any, other: Any, *rest: Any, **more: Any) -> Any:
        if other is None and not numpy.all(mask.data):
            self.filled, dtype = True, pointers.get_element_ty()
            data = numpy.full(pointers.data.shape, self.filler).astype(self._interpreter._get_np_dtype(dtype))
            other = self._interpreter.TensorHandle(data, dtype)
        return load(builder, pointers, mask, other, *rest, **more)

    def _noting(self, kind: str, name: str) -> Function:
        place, mask = {"load": (0, 1), "store": (0, 2), "atomic_rmw": (1, 3), "atomic_cas": (0, None)}[name]

        def access(original: Function, *args: Any) -> Any:
            addresses = args[place].astype(numpy.int64)
            active = numpy.broadcast_to(True if mask is None else args[mask], addresses.shape).astype(bool)
            self._note(kind, addresses[active], hash((self._program, addresses.tobytes())) % 2**30 + 1)
            return original(*args)

        return access

    def _note(self, kind: str, addresses: Any, mark: int) -> None:
        inside = 0
        for number, storage in enumerate(self._memory.storages):
            places = addresses - storage.data_ptr()
            places = places[(places >= 0) & (places < len(storage))]
            inside += len(places)
            if len(places):
                self.ends[number] = max(self.ends[number], int(places.max()) + 1)
            if len(places) and kind != "atomic":
                self._mark(kind, number, places, mark)
        if inside < len(addresses):
            raise _Outside

    def _mark(self, kind: str, number: int, places: Any, mark: int) -> None:
        def by_another(earlier: str) -> bool:
            marks = self._marks[earlier][number][places]
            return bool(((marks != 0) & (marks != mark)).any())

        if kind == "store" and (by_another("store") or len(numpy.unique(places)) < len(places)):
            self.faults.add("stores to one place from two threads")
        if by_another("load" if kind == "store" else "store"):
            self.faults.add("loads a place to which another thread stores")
        self._marks[kind][number][places] = mark
