"""Limits the time, memory and output of one case. The defaults follow the container's quotas."""

from __future__ import annotations

import functools
import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_compat.harness.protocol import events, processes
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.verdicts.facts import LOG_END_BYTES, EventReader, Stop

TICK = 0.25  # seconds between checks of the limits
_LOG_BYTES = 32 << 20  # a longer log loses its middle, so that a flood of output does not fill the disk
# Importing torch from a cold network disk takes minutes, whatever a case is allowed.
_START_SECONDS = 300.0


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_gib: float

    @classmethod
    def of(cls, settings: Settings) -> Limits:
        return cls(settings.timeout, settings.memory or round(usable_memory() / 2**30 / 2, 1))


def usable_cores(root: Path = Path("/")) -> int:
    quotas = [*_quotas(root, "", "cpu.max"), *_quotas(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([len(os.sched_getaffinity(0)), *(math.ceil(time / period) for time, period in quotas)])


def usable_memory(root: Path = Path("/")) -> int:
    quotas = [*_quotas(root, "", "memory.max"), *_quotas(root, "memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(size for (size,) in quotas)])


def _quotas(root: Path, controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in these files, for each of our control groups that sets them. Version 2's controller is ""."""
    with suppress(OSError):
        for _, names, own in (line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()):
            for group in (Path(own[1:]), *Path(own[1:]).parents) if controller in names.split(",") else ():
                with suppress(OSError):
                    folder = root / "sys/fs/cgroup" / controller / group
                    words = [word for file in files for word in (folder / file).read_text().split()]
                    if all(map(str.isdigit, words)):  # no quota is `max`, or -1
                        yield list(map(int, words))


class Watch:
    """Holds one case, or one worker's start, to the limits."""

    def __init__(self, limits: Limits, reader: EventReader, *, starting: bool = False) -> None:
        self._limits = limits
        self._reader = reader
        self._allowed = max(limits.seconds, _START_SECONDS) if starting else limits.seconds
        self._progress = (events.Collecting,) if starting else (events.Kernel, events.Capture)
        self._since = self._checked = time.monotonic()

    def check(self, pid: int | None, new: list[events.Event]) -> Stop | None:
        """Return the limit that the process has passed, if any.

        The time starts again with each compile, since a case may have many configurations. It stands still while the
        case waits for the GPU or for the tries of a launch.
        """
        if any(isinstance(event, self._progress) for event in new):
            self._since, self._allowed = time.monotonic(), self._limits.seconds
        elif any(isinstance(event, events.Waiting) for event in (*new, *self._reader.facts.events[-1:])):
            self._since += time.monotonic() - self._checked
        self._checked = time.monotonic()
        self._cut_log()
        if time.monotonic() - self._since > self._allowed:
            return Stop("time", f"did not finish within {self._allowed:g} seconds (--timeout)")
        family = processes.family(pid, _snapshot(int(time.monotonic() / TICK))) if pid else []
        if any(process.resident_bytes > self._limits.memory_gib * 2**30 for process in family):
            return Stop("memory", f"used more than {self._limits.memory_gib:g} GiB of memory (--memory)")
        return None

    def _cut_log(self) -> None:
        """Cut the middle out of a long log. Writers append, so that can be done while they run."""
        path = self._reader.facts.folder / "log"
        if path.stat().st_size > _LOG_BYTES:
            with open(path, "r+b") as log:
                log.seek(-LOG_END_BYTES, os.SEEK_END)
                tail = log.read(LOG_END_BYTES)
                log.seek(LOG_END_BYTES)
                log.write(b"\n[...]\n" + tail)
                log.truncate()


@functools.lru_cache(maxsize=1)
def _snapshot(tick: int) -> list[processes.Process]:
    return processes.snapshot()
