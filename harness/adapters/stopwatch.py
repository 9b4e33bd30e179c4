"""Measures the GPU time of a callable, without the time that Python takes to launch it.

A small kernel is done before the next is launched, so events around it would time the host. The GPU is therefore kept
spinning while the launches queue up behind it. Unlike a CUDA graph, that works for any callable.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from triton_compat.harness.adapters import gpu

_LONGEST_SPIN = 0.01  # seconds
_CYCLES_A_SECOND = 2e9  # a slower clock only spins for longer


class Stopwatch:
    def __init__(self, spin: float = 5e-4) -> None:
        self.hidden: list[tuple[Any, Any]] = []  # the events of runs that were wholly queued before the spin ended
        self._exposed: list[tuple[Any, Any]] = []
        self._spin = spin  # in seconds

    def time(self, action: Callable[[], Any]) -> Any:
        gpu.await_device()
        return self.queue(action)

    def queue(self, action: Callable[[], Any]) -> Any:
        """Time the action without waiting for the runs before it."""
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(int(self._spin * _CYCLES_A_SECOND))
        start.record()
        result = action()
        end.record()
        if start.query():
            self._exposed.append((start, end))
            self._spin = min(2 * self._spin, _LONGEST_SPIN)
        else:
            self.hidden.append((start, end))
        return result

    def seconds(self) -> list[float]:
        """Return the time of each run. If the callable waits for the GPU, that includes the host's time."""
        gpu.await_device()
        marks = self.hidden if len(self.hidden) > 2 else self.hidden + self._exposed
        return [start.elapsed_time(end) / 1000 for start, end in marks]
