"""The GPU time of a callable, without the time that Python takes to launch it.

A small kernel is done before the next is launched, so events around it would time the host. The GPU is therefore kept
spinning while the launches queue up behind it. Unlike a CUDA graph, that works for any callable.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from triton_compat.harness import events
from triton_compat.harness.numbers import calls

_BUDGET = 0.05  # seconds
_FEWEST_SAMPLES = 5
_LONGEST_SPIN = 0.02  # seconds
_CYCLES_A_SECOND = 2e9  # a slower clock only spins for longer


class _Stopwatch:
    def __init__(self) -> None:
        self._host_seconds: list[float] = []
        self._marks: list[tuple[Any, Any]] = []

    def time(self, action: Callable[[], Any]) -> Any:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        # The least, since a callable that waits for the GPU waits for the spin too, and would make it grow.
        spin = min(2 * min(self._host_seconds, default=0.0), _LONGEST_SPIN)
        torch.cuda.synchronize()
        began = time.perf_counter()
        torch.cuda._sleep(int(spin * _CYCLES_A_SECOND))
        start.record()
        result = action()
        end.record()
        self._host_seconds.append(time.perf_counter() - began)
        self._marks.append((start, end))
        return result

    def timing(self, name: str) -> events.Timing:
        torch.cuda.synchronize()
        # The first run had no spin to hide behind: it only told how long one must be.
        samples = [start.elapsed_time(end) / 1000 for start, end in self._marks[1:]]
        lower, median, upper = statistics.quantiles(samples, n=4, method="inclusive")
        return events.Timing(name, median, upper - lower)


def measure(
    kernel: Callable[..., Any], inputs: Sequence[Any], upstream: calls.Upstream, suffix: str
) -> list[events.Timing]:
    """The forward pass, and the backward pass if there is one. The kernels must be compiled and tuned by now."""
    forward, backward = _Stopwatch(), _Stopwatch()
    differentiable = any(gradient is not None for gradient in upstream)
    deadline, runs = time.perf_counter() + _BUDGET, 0
    while runs <= _FEWEST_SAMPLES or time.perf_counter() < deadline:
        call = forward.time(partial(calls.call, kernel, calls.fresh(inputs)))
        if differentiable:
            backward.time(call.backward(upstream))
        runs += 1
    timed = {"forward": forward, "backward": backward} if differentiable else {"forward": forward}
    return [stopwatch.timing(name + suffix) for name, stopwatch in timed.items()]
