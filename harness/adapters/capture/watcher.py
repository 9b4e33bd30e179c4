"""Sees every launch of a process, and records each distinct one.

A launch that is known costs one look-up. Launches are the same if their kernel, options and scalars are, and the
types, shapes, strides, alignment and aliasing of their tensors. A scalar may be a step's number or a seed, so of the
launches that differ in nothing else only the first few are recorded, and the rest are counted. So a long run takes no
more memory than a short one.
"""

from __future__ import annotations

import functools
import hashlib
import sys
import threading
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from triton_compat.harness import recorder
from triton_compat.harness.adapters import replaying
from triton_compat.harness.adapters.capture import capture
from triton_compat.harness.adapters.identity import constexprs
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.launches import Launch, Place

MOST_SCALARS = 4
_NOT_THE_CALLER = ("triton.", "triton_compat.harness.", "torch.", "functools.", "contextlib.")
_PLAIN = frozenset({int, float, bool, str, type(None)})
_Tensor, _unseen = torch.Tensor, torch._C.DisableTorchFunction

Recorded = tuple[Launch, list[Any]]  # with a tensor in each storage


class Listener(Protocol):
    def begin(self, launch: Launch, tensors: list[Any]) -> bool:
        """A new launch is about to be made. False asks to hear of it again, once no CUDA graph is being captured."""

    def end(self, launch: Launch) -> None:
        """It has been made, has failed, or has been called twice as often as when this was last said."""


class Recording:
    """The listener of a worker, whose launches become events. A fork that only looks ahead has no folder."""

    def begin(self, launch: Launch, tensors: list[Any]) -> bool:
        if recorder.folder is not None:
            recorder.emit(events.Launching(launch))
        return True

    def end(self, launch: Launch) -> None:
        if recorder.folder is not None:
            recorder.emit(events.Launched(launch.id, launch.failed, launch.calls, launch.other_calls))


@dataclass
class _Known:
    """The launches of one kernel."""

    fixed: frozenset[str]  # the parameters that are compiled in
    names: Sequence[str]
    launches: dict[object, Launch] = field(default_factory=dict)
    alike: dict[object, list[Launch]] = field(default_factory=dict)  # those that differ only in scalars
    unheard: set[object] = field(default_factory=set)


class _Thread(threading.local):
    tuning: tuple[Any, ...] | None = None  # the arguments of the autotuner that is running


listener: Listener | None = None
_kernels: dict[int, _Known] = {}
_thread = _Thread()


def watch_autotuners(autotuner: type) -> None:
    def run(original: Function, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer, _thread.tuning = _thread.tuning, (args, kwargs) if len(tuner.configs) > 1 else None
        try:
            return original(tuner, *args, **kwargs)
        finally:
            _thread.tuning = outer

    wrap(autotuner, "run", run)


def run(original: Function, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Goes round the `run` of a `@jit` function."""
    if listener is None or replaying.is_aside():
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
        known.unheard.add(_key(args, kwargs))
        raise
    listener.end(new)
    return binary


def see(owner: Any, names: Sequence[str], args: Sequence[Any], options: Mapping[str, Any], record: Function) -> None:
    """A launch that does not go through `run`. `record(owner, args, options)` is called only if it is a new one."""
    if listener is not None and not replaying.is_aside():
        known = _kernels.get(id(owner)) or _introduce(owner, (), names)
        if (new := _see(known, args, options, record, owner)) is not None:
            listener.end(new)


def finish() -> None:
    """Give the last counts."""
    for known in list(_kernels.values()):
        for launch in known.launches.values():
            if listener is not None and (launch.calls > 2 or launch.other_calls):
                listener.end(launch)


def forget() -> None:
    _kernels.clear()


def _introduce(owner: Any, fixed: Any, names: Sequence[str]) -> _Known:
    known = _kernels[id(owner)] = _Known(frozenset(fixed), names)
    weakref.finalize(owner, _kernels.pop, id(owner), None).atexit = False
    return known


def _see(
    known: _Known, args: Sequence[Any], kwargs: Mapping[str, Any], record: Callable[..., Recorded], owner: Any
) -> Launch | None:
    assert listener is not None
    key = _key(args, kwargs)
    launch = known.launches.get(key)
    if launch is None:
        alike = known.alike.setdefault(_without_scalars(known, args, kwargs), [])
        if len(alike) >= MOST_SCALARS:
            alike[0].other_calls += 1
            if not alike[0].other_calls & (alike[0].other_calls - 1):
                listener.end(alike[0])
            return None
        launch, tensors = record(owner, args, kwargs)
        launch.site = _site()
        alike.append(launch)
        known.launches[key] = launch
    elif not known.unheard or key not in known.unheard or torch.cuda.is_current_stream_capturing():
        launch.calls += 1
        if not launch.calls & (launch.calls - 1):
            listener.end(launch)
        return None
    else:
        known.unheard.remove(key)
        tensors = record(owner, args, kwargs)[1]
    if not listener.begin(launch, tensors):
        known.unheard.add(key)
    return launch


def _called(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Recorded:
    launch, tensors = capture(function, args, kwargs, kwargs.get("grid"))
    launch.ahead = bool(kwargs.get("warmup"))
    if launch.grid is None and not launch.ahead and not launch.gaps:
        launch.gaps.append("its grid could not be worked out")
    if _thread.tuning is not None:
        launch.tuning = hashlib.sha256(repr(_key(*_thread.tuning)).encode()).hexdigest()[:12]
    return launch, tensors


def _key(args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    with _unseen():
        return *map(_exact, args), *kwargs, *map(_exact, kwargs.values()), _aliases(args, kwargs)


def _aliases(args: Sequence[Any], kwargs: Mapping[str, Any]) -> object:
    """Which tensors start at the same place, as when a kernel works in place."""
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
    """Of a scalar that is given at run time, only what Triton compiles in."""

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
    frame: Any = sys._getframe(1)
    while frame is not None and f"{frame.f_globals.get('__name__')}.".startswith(_NOT_THE_CALLER):
        frame = frame.f_back
    return frame and Place(frame.f_code.co_filename, frame.f_lineno)
