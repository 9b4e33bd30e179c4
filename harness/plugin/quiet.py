"""Tells when a program has launched only known kernels for the time of `--stop-after`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from triton_compat.harness import adapters, recorder
from triton_compat.harness.protocol import events

_LAUNCHES_BEFORE_A_STOP = 10  # at the least, however far apart they are


class Quiet:
    """Calls `stop` at each launch from then on, until there is a new kernel or the program is said to be `Stopped`."""

    def __init__(self, seconds: float, stop: Callable[[], None]) -> None:
        self._seconds = seconds
        self._stop = stop
        self._quiet = 0.0  # seconds of launches since the last new kernel
        self._launched = time.monotonic()
        recorder.listeners.append(self._on_event)
        adapters.on_launch(self._count)

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, (events.Kernel, events.Tuning, events.Stopped)):
            self._quiet = 0.0

    def _count(self, *launch: Any) -> None:
        """Add the time since the last launch. A long pause counts for little, as a hang or a slow start is no loop."""
        pause, self._launched = time.monotonic() - self._launched, time.monotonic()
        self._quiet += min(pause, self._seconds / _LAUNCHES_BEFORE_A_STOP)
        if self._quiet > self._seconds:
            self._stop()
