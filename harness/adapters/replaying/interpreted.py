"""A launch under Triton's interpreter. There is no IR, so its effects are learnt by watching it use memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy

from triton_compat.harness.adapters.identity import Call
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.adapters.replaying import ir
from triton_compat.harness.adapters.replaying.launch import BAND, Called, Effects, Move, Runner, aside
from triton_compat.harness.adapters.tracking import Specialisation
from triton_compat.harness.protocol import events, sketches

_MOST_ACCESSES = 2000  # loads and stores: a second or two


@dataclass
class _Trace:
    bounds: dict[str, tuple[int, int]]  # of each argument's storage
    written: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    loaded: set[str] = field(default_factory=set)
    accesses: int = 0
    rounding: float = 0.0
    obstacle: str | None = None
    ambiguous: str | None = None

    def note(self, addresses: Any, *kinds: set[str]) -> None:
        self.accesses += 1
        for name, (start, end) in self.bounds.items():
            if any(name not in kind for kind in kinds) and ((addresses >= start) & (addresses < end)).any():
                for kind in kinds:
                    kind.add(name)

    def overruns(self, addresses: Any) -> Any:
        """Which addresses are just outside an argument. The heap's own records are there."""
        inside, near = numpy.zeros((2, *addresses.shape), bool)
        for start, end in self.bounds.values():
            inside |= (addresses >= start) & (addresses < end)
            near |= (addresses >= max(start - BAND, 0)) & (addresses < end + BAND)
        return near & ~inside & (self.obstacle != ir.FOREIGN)


_traces: list[_Trace] = []  # of the launch that is running


class Interpreted(Called):
    def __init__(self, call: Call, specialisation: Specialisation) -> None:
        super().__init__(call, specialisation, _grid(call))
        self._trace = _Trace({})

    @contextmanager
    def watched(self) -> Iterator[None]:
        import torch

        tensors = {name: value for name, value in self.arguments.items() if isinstance(value, torch.Tensor)}
        with torch._C.DisableTorchFunction():
            storages = {name: tensor.untyped_storage() for name, tensor in tensors.items()}
        self._trace = _Trace({name: (it.data_ptr(), it.data_ptr() + it.nbytes()) for name, it in storages.items()})
        _traces[:] = [self._trace] if self._is_flat() else []
        try:
            yield
        finally:
            _traces.clear()

    def effects(self) -> Effects:
        trace = self._trace
        if not self._is_flat():
            return Effects(obstacle="the interpreter's use of tuples and descriptors is not followed")
        slow = "it is too long a launch to interpret again" if trace.accesses > _MOST_ACCESSES else None
        constants = {name: value for name, value in self.kernel().config.items() if name in self.call.arguments()}
        return Effects(
            trace.written,
            trace.read,
            trace.loaded,
            rounding=trace.rounding,
            obstacle=trace.obstacle or slow,
            ambiguous=trace.ambiguous,
            program=None if "num_warps" in self.call.arguments() else repr((self.text(), constants)),
            repeatable=True,
        )

    def again(self, move: Move, **options: Any) -> None:
        args, kwargs = self.moved(move, **options)
        with aside():
            self.call.function.run(*args, **kwargs)

    def with_options(self, options: events.Config) -> Runner | None:
        """The interpreter ignores them, so only code round the kernel can mind: code that passes them itself."""
        return (lambda move: self.again(move, **options)) if options.keys() <= self.call.kwargs.keys() else None

    def _is_flat(self) -> bool:
        return not any(isinstance(value, tuple) or hasattr(value, "base") for value in self.arguments.values())


def observe(module: Any) -> None:
    """`module` is the interpreter's. All its use of memory goes through four native functions."""
    wrap(module._interpreter, "load", _load)
    wrap(module._interpreter, "store", _store)
    wrap(module._interpreter, "atomic_rmw", _update)
    wrap(module._interpreter, "atomic_cas", _swap)
    builder = module.InterpreterBuilder
    wrap(builder, "create_int_to_ptr", _marking("obstacle", ir.FOREIGN))
    wrap(builder, "create_print", _marking("obstacle", ir.PRINTS))
    wrap(builder, "create_umulhi", _marking("ambiguous", ir.RANDOM))
    wrap(module, "_get_np_dtype", _note_type)


def _grid(call: Call) -> tuple[int, ...]:
    grid = call.kwargs.get("grid")
    try:
        return tuple(map(int, grid(call.arguments()) if callable(grid) else grid or ()))
    except Exception:  # the launch itself will meet this error, and report it
        return ()


def _load(load: Function, addresses: Any, mask: Any, *rest: Any) -> Any:
    for trace in _traces:
        trace.note(_active(addresses, mask), trace.read, trace.loaded)
    return load(addresses, mask, *rest)


def _store(store: Function, addresses: Any, values: Any, mask: Any) -> Any:
    for trace in _traces:
        trace.note(_active(addresses, mask), trace.written)
        mask = mask & ~trace.overruns(addresses)  # the replay will show them, where they do no harm
    return store(addresses, values, mask)


def _update(update: Function, operation: Any, addresses: Any, values: Any, mask: Any, *rest: Any) -> Any:
    for trace in _traces:
        trace.note(_active(addresses, mask), trace.written, trace.read)
        mask = mask & ~trace.overruns(addresses)
    return update(operation, addresses, values, mask, *rest)


def _swap(swap: Function, addresses: Any, *rest: Any) -> Any:
    for trace in _traces:
        trace.note(addresses, trace.written, trace.read, trace.loaded)
    return swap(addresses, *rest)


def _active(addresses: Any, mask: Any) -> Any:
    return addresses[numpy.broadcast_to(mask, addresses.shape).astype(bool)]


def _marking(attribute: str, reason: str) -> Function:
    def mark(create: Function, *args: Any, **kwargs: Any) -> Any:
        for trace in _traces:
            setattr(trace, attribute, reason)
        return create(*args, **kwargs)

    return mark


def _note_type(convert: Function, dtype: Any) -> Any:
    for trace in _traces:
        trace.rounding = max(trace.rounding, sketches.rounding(dtype.scalar.name.replace("fp", "float")))
    return convert(dtype)
