"""Takes one turn at timing a launch: a few runs, queued behind each other so that the GPU never waits for Python.

Each run starts from the same data, with warm caches. Its time includes the 2 to 3 µs that the GPU takes to start it.
"""

from __future__ import annotations

import time
from collections.abc import Callable

import torch

from triton_compat.harness.adapters import gpu
from triton_compat.harness.adapters.stopwatch import Stopwatch
from triton_compat.harness.launches import buffers
from triton_compat.harness.protocol.launches import TimedRuns

_RUNS, _FEWEST_RUNS = 9, 3
_LONG_SECONDS = 0.005  # a kernel that takes longer gets the fewest runs
_MOST_BATCHES = 6  # Python may be too slow for the first, since other processes use the cores
_SPIN_SECONDS = 1.5e-4  # the GPU spins for this long while Python queues a run
# An idle GPU answers within some ten microseconds. A busy one first gives the other process a millisecond or two.
_PINGS, _PAUSE_SECONDS, _ANSWER_SECONDS = 4, 2e-4, 4e-4


def turn(run: Callable[[], object], restore: Callable[[], None]) -> TimedRuns | None:
    """Time a few runs, or return None if the GPU's own time could not be had.

    `restore` puts back what a run has changed of its inputs.
    """
    watch, busy, runs = Stopwatch(_SPIN_SECONDS), _is_busy(), _FEWEST_RUNS
    for _ in range(_MOST_BATCHES):
        for _ in range(runs):
            restore()
            watch.queue(run)
        seconds = watch.seconds() if len(watch.hidden) >= _FEWEST_RUNS else []
        if len(seconds) >= _RUNS or min(seconds, default=0) > _LONG_SECONDS:
            break
        runs = _RUNS - len(seconds) if seconds else _FEWEST_RUNS
    return TimedRuns(seconds, buffers.device_id(gpu.current_device()), busy) if seconds else None


def _is_busy() -> bool:
    """Tell whether another process keeps the card occupied."""
    gpu.await_device()
    for _ in range(_PINGS):
        began = time.perf_counter() + _PAUSE_SECONDS
        while time.perf_counter() < began:
            pass
        torch.cuda._sleep(1)
        gpu.await_device()
        if time.perf_counter() - began < _ANSWER_SECONDS:
            return False
    return True
