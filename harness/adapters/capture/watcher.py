"""Sees every launch of a process, and records each distinct one.

A launch that is known costs one look-up. Launches are the same if their kernel, options and scalars are, and the
types, shapes, strides, alignment and aliasing of their tensors. A scalar may be a step's number or a seed, so of the
launches that differ in nothing else only the first few are recorded, and the rest are counted. A scalar that is a size
gets many more, and after those each that lies well outside their range. So a long run takes no more memory than a short
one.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from triton_compat.harness.adapters import frames, tracking
from triton_compat.harness.adapters.capture import capture, sizes
from triton_compat.harness.adapters.identity import constexprs
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.protocol.launches import Launch, Place

_MOST_SCALARS, _MOST_SIZES = 4, 256
_WELL_OUTSIDE = 1 + 1 / 16  # the ratio of a further size to the largest so far, or of the smallest to it
_CALLS_LOOKED_AT = 64  # of a launch whose data were blank; of its later calls, only the powers of two
_NOT_THE_CALLER = ("triton.", "triton_compat.harness.", "torch.", "functools.", "contextlib.")
_PLAIN = frozenset({int, float, bool, str, type(None)})
_Tensor, _unseen = torch.Tensor, torch._C.DisableTorchFunction

Recorded = tuple[Launch, list[Any]]  # with a tensor in each storage
Counts = dict[int, tuple[Launch, int]]  # by its `id`, a launch and the number of its calls


class Listener(Protocol):
    def begin(self, launch: Launch, tensors: list[Any]) -> None:
        """Note that a new launch is about to be made."""

    def again(self, launch: Launch, tensors: list[Any]) -> None:
        """Note that a launch in `awaited` is about to be made again."""

    def end(self, launch: Launch) -> None:
        """Note that the launch has been made, has failed, or has doubled its number of calls."""


@dataclass
class _Alike:
    """The recorded launches that differ only in scalars."""

    launches: list[Launch] = field(default_factory=list)
    sizes: set[tuple[int, ...]] = field(default_factory=set)
    ranges: dict[int, tuple[int, int]] = field(default_factory=dict)  # of each size

    def wants(self, sizes: tuple[int, ...]) -> bool:
        if len(self.launches) < _MOST_SCALARS:
            return True
        if len(self.sizes) < _MOST_SIZES:
            return sizes not in self.sizes
        return any(
            abs(size) * _WELL_OUTSIDE < least or abs(size) > most * _WELL_OUTSIDE
            for size, (least, most) in zip(sizes, self.ranges.values())
        )

    def add(self, launch: Launch, sizes: tuple[int, ...]) -> None:
        self.launches.append(launch)
        self.sizes.add(sizes)
        for place, size in enumerate(map(abs, sizes)):
            least, most = self.ranges.get(place, (size, size))
            self.ranges[place] = min(least, size), max(most, size)


@dataclass
class _Known:
    """The launches of one kernel."""

    fixed: frozenset[str]  # the parameters that are compiled in
    names: Sequence[str]
    launches: dict[object, Launch] = field(default_factory=dict)
    alike: dict[object, _Alike] = field(default_factory=dict)
    sizes: set[str] | None = None  # the parameters that may be sizes


class _TuningInThread(threading.local):
    tuning: tuple[Any, ...] | None = None  # the arguments of the autotuner that is running


listener: Listener | None = None
# These are the launches whose later calls the listener wants, by `id`, each with the storages that were blank.
awaited: dict[int, tuple[Launch, list[int]]] = {}
captured: Counts | None = None  # while a CUDA graph is being captured
_kernels: dict[int, _Known] = {}
_trials: list[None] = []  # not a thread's own, since a backward pass runs on another
_thread = _TuningInThread()


def watch_autotuners(autotuner: type) -> None:
    def run(original: Function, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer, _thread.tuning = _thread.tuning, (args, kwargs) if len(tuner.configs) > 1 else None
        try:
            return original(tuner, *args, **kwargs)
        finally:
            _thread.tuning = outer

    wrap(autotuner, "run", run)
    wrap(autotuner, "_bench", trials()(lambda original, *args, **kwargs: original(*args, **kwargs)))


@contextmanager
def trials() -> Iterator[None]:
    """Count the calls in here as trials. They only time or check a kernel, so they are none of the program's time."""
    _trials.append(None)
    try:
        yield
    finally:
        _trials.pop()


def replayed(graph: Counts) -> None:
    for launch, calls in graph.values():
        launch.calls += calls
        launch.trials += calls * bool(_trials)
        if listener is not None and (launch.calls - calls).bit_length() < launch.calls.bit_length():
            listener.end(launch)


def run(original: Function, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Record the launch if it is new, and make it. This wraps the `run` of a `@jit` function."""
    if listener is None:
        return original(function, *args, **kwargs)
    known = _kernels.get(id(function)) or _introduce(function, constexprs(function), function.arg_names)
    new = _see(known, args, kwargs, _called, function)
    if new is None:
        return original(function, *args, **kwargs)
    try:
        binary = original(function, *args, **kwargs)
    except Exception:
        new.failed = True
        listener.end(new)
        raise
    except BaseException:  # it was cut short, so its next call is the first
        known.launches.pop(_key(args, kwargs), None)
        known.alike.pop(_without_scalars(known, args, kwargs), None)
        raise
    listener.end(new)
    return binary


def see(owner: Any, names: Sequence[str], args: Sequence[Any], options: Mapping[str, Any], record: Function) -> None:
    """Note a launch that does not go through `run`. `record(owner, args, options)` is called only if it is new."""
    if listener is not None:
        known = _kernels.get(id(owner)) or _introduce(owner, (), names)
        if (new := _see(known, args, options, record, owner)) is not None:
            tracking.launching()
            listener.end(new)


def finish() -> None:
    """Tell the listener the final number of each launch's calls."""
    for known in list(_kernels.values()):
        for launch in known.launches.values():
            if listener is not None and (launch.calls > 2 or launch.other_calls):
                listener.end(launch)


def forget() -> None:
    _kernels.clear()
    awaited.clear()


def is_looked_at(call: int) -> bool:
    """Return whether to look at the data of an awaited launch on this call. Each look waits for the GPU."""
    return call <= _CALLS_LOOKED_AT or not call & (call - 1)


def _introduce(owner: Any, fixed: Any, names: Sequence[str]) -> _Known:
    known = _kernels[id(owner)] = _Known(frozenset(fixed), names)
    weakref.finalize(owner, _kernels.pop, id(owner), None).atexit = False
    return known


def _see(
    known: _Known, args: Sequence[Any], kwargs: Mapping[str, Any], record: Callable[..., Recorded], owner: Any
) -> Launch | None:
    assert listener is not None
    key = _key(args, kwargs)
    if (launch := known.launches.get(key)) is not None:
        launch.calls += 1
        _count(launch)
        if not launch.calls & (launch.calls - 1):
            listener.end(launch)
        if id(launch) in awaited and is_looked_at(launch.calls):
            listener.again(launch, record(owner, args, kwargs)[1])
        return None
    alike = known.alike.setdefault(_without_scalars(known, args, kwargs), _Alike())
    if not alike.wants(_sizes(known, args, kwargs)):
        first = alike.launches[0]
        first.other_calls += 1
        _count(first)
        if not first.other_calls & (first.other_calls - 1):
            listener.end(first)
        return None
    launch, tensors = record(owner, args, kwargs)
    launch.site = _site()
    if not launch.generated and (place := launch.defined_at):
        launch.home = hashlib.sha256(os.fsencode(os.path.abspath(place.file))).hexdigest()[:8]
    known.sizes = sizes.parameters(launch) if known.sizes is None else known.sizes
    alike.add(launch, _sizes(known, args, kwargs))
    known.launches[key] = launch
    _count(launch)
    listener.begin(launch, tensors)
    return launch


def _count(launch: Launch) -> None:
    """Count a trial. A call that is captured into a graph is one too, as it runs nothing until a replay."""
    if _trials or captured is not None:
        launch.trials += 1
    if captured is not None:
        captured[id(launch)] = launch, captured.get(id(launch), (launch, 0))[1] + 1


def _sizes(known: _Known, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[int, ...]:
    """Return the values of the call's sizes, and those of its grid."""
    given = (*zip(known.names, args), *kwargs.items())
    values = [value for name, value in given if name == "grid" or name in (known.sizes or ())]
    return tuple(each for it in values for each in (it if isinstance(it, tuple) else [it]) if type(each) is int)


def _called(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Recorded:
    launch, tensors = capture(function, args, kwargs, kwargs.get("grid"))
    launch.ahead = bool(kwargs.get("warmup"))
    if launch.grid is None and not launch.ahead and not launch.gaps:
        launch.gaps.append("its grid could not be worked out")
    if _thread.tuning is not None:
        call = re.sub(" at 0x[0-9a-f]+", "", repr(_key(*_thread.tuning)))  # the same in every process
        launch.tuning = hashlib.sha256(call.encode()).hexdigest()[:12]
    return launch, tensors


def _key(args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    with _unseen():
        return *map(_exact, args), *kwargs, *map(_exact, kwargs.values()), _aliases(args, kwargs)


def _aliases(args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    """Return which tensors start at the same place, as when a kernel works in place."""
    starts = [each.data_ptr() for each in (*args, *kwargs.values()) if isinstance(each, _Tensor)]
    return len(set(starts)) < len(starts) and tuple(map(starts.index, starts))


def _exact(value: Any) -> object:
    kind: Any = type(value)
    if kind is int:
        return value
    if isinstance(value, _Tensor):
        return value.dtype, value.shape, value.stride(), value.data_ptr() & 15
    if kind in _PLAIN:
        return kind, repr(value)  # True is not 1, and a NaN is itself
    if isinstance(value, (tuple, list)):
        return tuple(map(_exact, value))
    if isinstance(getattr(value, "base", None), _Tensor):  # a descriptor, or `triton.reinterpret`'s result
        return tuple(_exact(each) if isinstance(each, _Tensor) else str(each) for each in vars(value).values())
    if isinstance(value, (types.FunctionType, types.MethodType, functools.partial)):
        return getattr(value, "__code__", kind)  # a grid's function is made anew for each call
    if hasattr(value, "arg_names"):
        return id(value)
    return kind if kind.__repr__ is object.__repr__ else repr(value)


def _without_scalars(known: _Known, args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    """Return a key that has, of each run-time scalar, only what Triton compiles in."""

    def kind(value: Any) -> object:
        if type(value) is int:
            return value == 1, value % 16 == 0, max(value.bit_length(), 31)
        if isinstance(value, tuple):
            return tuple(map(kind, value))
        return float if type(value) is float else _exact(value)

    given = [*zip(known.names, args), *kwargs.items()]
    free = {"grid", *known.names}.difference(known.fixed)
    with _unseen():
        return *((name, (kind if name in free else _exact)(value)) for name, value in given), _aliases(args, kwargs)


def _site() -> Place | None:
    frame = frames.caller(*_NOT_THE_CALLER)
    return None if frames.module(frame).startswith(_NOT_THE_CALLER) else Place(frame.f_code.co_filename, frame.f_lineno)
