"""Times a kernel's forward and backward passes, with the card to itself."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from triton_compat.harness import recorder
from triton_compat.harness.adapters.capture import watcher
from triton_compat.harness.adapters.stopwatch import Stopwatch
from triton_compat.harness.numbers import calls
from triton_compat.harness.protocol import events

_BUDGET = 0.025  # seconds of timing, at the least; every other worker on the card waits meanwhile
_FEWEST_SAMPLES = 5  # without the host's time in them, for a median and its quartiles
_MOST_RUNS_OVER_BUDGET = 12  # a callable that waits for the GPU never gives such a sample


@watcher.trials()
@recorder.using_gpu("alone")
def measure(
    kernel: Callable[..., Any], inputs: Sequence[Any], upstream: calls.Upstream, suffix: str
) -> list[events.Timing]:
    """Time the forward pass, and the backward pass if there is one. The kernels must be compiled and tuned by now."""
    differentiable = any(gradient is not None for gradient in upstream)
    watches = {name: Stopwatch() for name in (["forward", "backward"] if differentiable else ["forward"])}
    deadline = time.perf_counter() + _BUDGET
    for runs in itertools.count(1):
        call = watches["forward"].time(partial(calls.call, kernel, calls.fresh(inputs)))
        if differentiable:
            watches["backward"].time(call.backward(upstream))
        enough = runs >= _MOST_RUNS_OVER_BUDGET or all(
            len(watch.hidden) >= _FEWEST_SAMPLES for watch in watches.values()
        )
        if enough and time.perf_counter() > deadline:
            break
    return [_timing(name + suffix, watch.seconds()) for name, watch in watches.items()]


def _timing(name: str, seconds: list[float]) -> events.Timing:
    lower, median, upper = statistics.quantiles(seconds, n=4, method="inclusive")
    return events.Timing(name, median, upper - lower)
