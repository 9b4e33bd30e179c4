"""The lock files with which processes share cores and GPUs. A lock dies with its holder, so a crash loses neither."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO, Literal


def borrow_core(folder: str | None) -> BinaryIO | None:
    """Lock an idle one of the run's `-j` cores until the file is closed. The run holds one for each running case."""
    for path in sorted(Path(folder).iterdir()) if folder else ():
        core = path.open("r+b")  # NFS grants an exclusive lock only to a writer
        try:
            fcntl.flock(core, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            core.close()
        else:
            return core
    return None


Use = Literal["none", "shared", "quiet", "alone"]
_PATIENCE_SECONDS, _POLL_SECONDS = 0.3, 0.005


class GpuLock:
    """Lets the workers on a card run side by side while it is `shared`. To measure something, one has it `alone`.

    `quiet` is `alone` with less patience. Every other worker pauses at its next stage, but one whose stage is long is
    not waited for, since most long stages use only the CPU.

    The cards of a run have one file, with two bytes for each: a gate, and the card itself. `cards` returns the numbers
    of those that this process uses. They are always taken in rising order, so two workers never wait for each other.
    """

    def __init__(
        self,
        path: str,
        on_wait: Callable[[], None],
        drained: Callable[[], bool],
        cards: Callable[[], Iterable[int]] = lambda: [0],
    ) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT)
        self._on_wait = on_wait
        self._drained = drained
        self._cards = cards
        self._pid = os.getpid()
        self._use: Use = "none"
        self._gates: list[int] = []  # of the cards that are held

    def hold(self, use: Use) -> None:
        """Hold the cards in this way from now on. If they are shared, first let in a worker that waits to be alone."""
        if os.getpid() != self._pid:  # a forked child has no CUDA context
            return
        gates = [] if use == "none" else sorted(2 * card for card in self._cards())
        if (use, gates) == (self._use, self._gates) and not (use == "shared" and any(map(self._is_shut, gates))):
            return
        if self._use != "none" and not self._drained():
            return
        fcntl.lockf(self._file, fcntl.LOCK_UN)
        self._use, self._gates = use, gates
        for gate in gates:
            self._enter(gate, card=gate + 1)

    def _enter(self, gate: int, card: int) -> None:
        self._take(gate, fcntl.LOCK_EX)  # whoever waits to be alone keeps this shut
        if self._use == "quiet":
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not self._try(card, fcntl.LOCK_EX) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            self._take(card, fcntl.LOCK_SH)
        else:
            self._take(card, fcntl.LOCK_EX if self._use == "alone" else fcntl.LOCK_SH)
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, gate)

    def _is_shut(self, gate: int) -> bool:
        is_open = self._try(gate, fcntl.LOCK_EX)
        fcntl.lockf(self._file, fcntl.LOCK_UN, 1, gate)
        return not is_open

    def _take(self, byte: int, kind: int) -> None:
        if not self._try(byte, kind):
            self._on_wait()
            fcntl.lockf(self._file, kind, 1, byte)

    def _try(self, byte: int, kind: int) -> bool:
        try:
            fcntl.lockf(self._file, kind | fcntl.LOCK_NB, 1, byte)
        except OSError:
            return False
        return True
