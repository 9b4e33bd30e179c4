"""Gives the card to a case that measures it. Other cases would change its times and the free memory."""

from __future__ import annotations

import functools
import threading
import time
import timeit
from typing import Any

import torch

from triton_compat.harness import recorder
from triton_compat.harness.adapters import frames
from triton_compat.harness.adapters.patching import Function, wrap

_CLOCKS = ("time", "monotonic", "perf_counter", "time_ns", "monotonic_ns", "perf_counter_ns")
_TIMERS = ("timeit.", "torch.cuda.", "torch.utils.benchmark.", "triton.testing.", f"{__name__}.")


def watch() -> None:
    """Hook the clocks before any test is imported, since a test may say `from time import perf_counter`."""
    for name in _CLOCKS:
        setattr(time, name, _Clock(getattr(time, name)))
    timeit.default_timer = time.perf_counter
    wrap(timeit.Timer, "timeit", _measure)
    wrap(torch.cuda.Event, "record", _measure)
    wrap(torch.cuda, "mem_get_info", _measure)


class _Clock:
    """Passes for a built-in clock. A class may hold one, so it must not bind as a function in Python would."""

    def __init__(self, read: Function) -> None:
        self._read = read
        functools.update_wrapper(self, read)

    def __reduce__(self) -> str:
        return self._read.__name__

    def __call__(self) -> Any:
        return _measure(self._read)


def _measure(original: Function, *args: Any, **kwargs: Any) -> Any:
    if threading.current_thread() is threading.main_thread() and frames.is_the_program(frames.caller(*_TIMERS)):
        recorder.keep_gpu()
    return original(*args, **kwargs)
