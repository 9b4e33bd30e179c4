"""The timers that take the place of Triton's `do_bench` while an autotuner runs."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from triton_compat.harness import recorder
from triton_compat.harness.adapters import tracking
from triton_compat.harness.adapters.patching import Function

_RUNS = 5  # Triton's own timer takes 125 ms a configuration, and we tune again in each case
# A GPU gives its processes a millisecond or two each, in turn. So most runs that are shorter than this are undisturbed.
_SHORT_SECONDS = 2e-4
_marks: list[Function] = []


def on_timing(mark: Function) -> None:
    """Have a test's own call of a timer return `mark(a made-up time)` where there is no GPU."""
    _marks.append(mark)


def brief(do_bench: Function) -> Function:
    """Return a timer that takes the least of a few runs on the GPU, since other workers can only add to a time.

    Triton's own timer measures Python and our hooks when a kernel is small, so its choice changes from run to run.
    Where the choice is going to be timed, a long kernel gets the card to itself.
    """

    def timer(kernel_call: Function, **options: Any) -> Any:
        kernel_call()  # this loads it, and may fail
        if (seconds := _least(kernel_call)) > _SHORT_SECONDS and tracking.case.is_timed:
            with recorder.using_gpu("alone"):
                seconds = _least(kernel_call)
        return _shaped(1000 * seconds, do_bench, options)

    return timer


def _least(kernel_call: Function) -> float:
    from triton_compat.harness.adapters.stopwatch import Stopwatch

    watch = Stopwatch()
    for _ in range(_RUNS):
        watch.time(kernel_call)
    return min(watch.seconds())


def constant(do_bench: Function) -> Function:
    """Return a timer that calls the kernel once and answers 1 ms, so that the first usable configuration is chosen."""

    def timer(fn: Function, *args: Any, **options: Any) -> Any:
        fn()
        return _shaped(1.0, do_bench, options)

    return timer


def in_place_of(real: Function) -> Function:
    """Return the timer for a test's own calls. It takes only the arguments that this release's timer does."""

    @functools.wraps(real)
    def timer(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(real).bind(*args, **kwargs).arguments
        time = constant(real)(given.pop("fn"), **given)
        return functools.reduce(lambda time, mark: mark(time), _marks, time)

    return timer


def losing(do_bench: Function) -> Function:
    """Return a timer that never calls the kernel, and makes sure that it is not chosen."""
    return lambda kernel_call, **options: _shaped(math.inf, do_bench, options)


@contextmanager
def used_by(tuner: Any, autotuner_module: Any, timer: Function) -> Iterator[None]:
    """Have the autotuner use `timer` in here. It has a timer of its own from 3.2, and uses its module's before that."""
    names = [name for name in ("do_bench", "do_bench_cudagraph") if name in vars(autotuner_module)]
    places = [(vars(tuner), "do_bench"), *((vars(autotuner_module), name) for name in names)]
    originals = [place.get(name) for place, name in places]
    for place, name in places:
        place[name] = timer
    try:
        yield
    finally:
        for (place, name), original in zip(places, originals):
            if original is None:
                del place[name]
            else:
                place[name] = original


def _shaped(milliseconds: float, do_bench: Function, options: dict[str, Any]) -> Any:
    """Return the time in the form that `do_bench` would, since an autotuner compares it with that of a failure."""
    parameter = inspect.signature(do_bench).parameters.get("percentiles")  # 2.0's name, which has a default
    if parameter is not None:
        percentiles = options.get("percentiles", parameter.default)
        return (milliseconds,) * len(percentiles) if percentiles else milliseconds
    count = len(options.get("quantiles") or ())
    return [milliseconds] * max(count, 1) if count > 1 or options.get("return_mode") == "all" else milliseconds
