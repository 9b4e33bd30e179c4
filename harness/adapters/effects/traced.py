"""The interpreter has no IR, so a kernel's effects are learnt by watching it use memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy

from triton_compat.harness.adapters.effects import Effects
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.protocol.launches import rounding


@dataclass
class _Trace:
    bounds: Mapping[str, Sequence[int]]
    effects: Effects

    def note(self, addresses: Any, *kinds: set[str] | None) -> None:
        self.effects.accesses += 1
        for name, (start, end) in self.bounds.items():
            lacking = [kind for kind in kinds if kind is not None and name not in kind]
            if lacking and ((addresses >= start) & (addresses < end)).any():
                for kind in lacking:
                    kind.add(name)


_traces: list[_Trace] = []  # of the launch that is running


@contextmanager
def effects(bounds: Mapping[str, Sequence[int]]) -> Iterator[Effects]:
    """Gather the effects of the launch that is made in here. `bounds` has the addresses of each named block."""
    _traces[:] = [_Trace(bounds, Effects(set(), set(), set()))]
    try:
        yield _traces[0].effects
    finally:
        _traces.clear()


def observe(module: Any) -> None:
    """Hook the interpreter's module. All its use of memory goes through four native functions."""
    wrap(module._interpreter, "load", _load)
    wrap(module._interpreter, "store", _store)
    wrap(module._interpreter, "atomic_rmw", _update)
    wrap(module._interpreter, "atomic_cas", _swap)
    wrap(module.InterpreterBuilder, "create_int_to_ptr", _marking("makes_pointers"))
    wrap(module.InterpreterBuilder, "create_umulhi", _marking("random"))
    wrap(module, "_get_np_dtype", _note_type)


def _load(load: Function, addresses: Any, mask: Any, *rest: Any) -> Any:
    for trace in _traces:
        trace.note(_active(addresses, mask), trace.effects.read, trace.effects.loaded)
    return load(addresses, mask, *rest)


def _store(store: Function, addresses: Any, values: Any, mask: Any) -> Any:
    for trace in _traces:
        trace.note(_active(addresses, mask), trace.effects.written)
    return store(addresses, values, mask)


def _update(update: Function, operation: Any, addresses: Any, values: Any, mask: Any, *rest: Any) -> Any:
    for trace in _traces:
        trace.note(_active(addresses, mask), trace.effects.written, trace.effects.read)
        trace.effects.unordered = True
    return update(operation, addresses, values, mask, *rest)


def _swap(swap: Function, addresses: Any, *rest: Any) -> Any:
    for trace in _traces:
        trace.note(addresses, trace.effects.written, trace.effects.read, trace.effects.loaded)
        trace.effects.unordered = True
    return swap(addresses, *rest)


def _active(addresses: Any, mask: Any) -> Any:
    return addresses[numpy.broadcast_to(mask, addresses.shape).astype(bool)]


def _marking(effect: str) -> Function:
    def mark(create: Function, *args: Any, **kwargs: Any) -> Any:
        for trace in _traces:
            setattr(trace.effects, effect, True)
        return create(*args, **kwargs)

    return mark


def _note_type(convert: Function, dtype: Any) -> Any:
    for trace in _traces:
        trace.effects.rounding = max(trace.effects.rounding, rounding(dtype.scalar.name.replace("fp", "float")))
    return convert(dtype)
