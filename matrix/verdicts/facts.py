"""Reads what a worker left in a folder: its events, its log, and how it ended."""

from __future__ import annotations

import json
import typing
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.events import Stage, StageName

E = TypeVar("E")
_KINDS = {kind.__name__: kind for kind in typing.get_args(events.Event)}
LOG_END_BYTES = 32_000


@dataclass(frozen=True)
class Stop:
    """The run ended the process, for passing a limit."""

    limit: Literal["time", "memory"]
    message: str


@dataclass
class Facts:
    folder: Path
    events: list[events.Event]
    status: int | None = None  # as `Popen.returncode`
    stop: Stop | None = None
    seconds: float = 0.0

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def last(self, kind: type[E]) -> E | None:
        return next((event for event in reversed(self.events) if isinstance(event, kind)), None)

    def last_stage(self, first: StageName = "setup") -> Stage:
        """Return the stage in which the process was last seen, or `first` if it announced none."""
        return self.last(Stage) or Stage(first, 0)

    def source_files(self) -> set[str]:
        """Return the files that the process is known to have run. A failure may leave only its frames or kernels."""
        ended: list[events.Outcome | events.Uncollected] = [*self.all(events.Outcome), *self.all(events.Uncollected)]
        # What comes before a worker has started is ours, such as the kernel with which it tries the GPU.
        own = takewhile(lambda event: not isinstance(event, events.Started), reversed(self.events))
        kernels = [event.kernel for event in own if isinstance(event, Stage) and event.kernel]
        return {
            *(file for imported in self.all(events.Imported) for file in imported.files),
            *(collecting.path for collecting in self.all(events.Collecting)),
            *(frame.file for each in ended if each.raised for frame in each.raised.frames),
            *(kernel.source.file for kernel in kernels if kernel.source),
        }

    def log(self, offset: int = 0) -> str:
        """Return the log from `offset` on, without its middle if it is long."""
        with open(self.folder / "log", "rb") as log:
            size = log.seek(0, 2)
            log.seek(offset if offset <= size else 0)  # beyond the end: the log has been cut since
            head = log.read(LOG_END_BYTES)
            gap = b"\n[...]\n" if size - log.tell() > LOG_END_BYTES else b""
            log.seek(max(log.tell(), size - LOG_END_BYTES))
            return (head + gap + log.read()).decode(errors="replace")


class EventReader:
    """Follows a folder's events while they are written."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for name in ("events", "log"):
            (folder / name).touch()
        self.facts = Facts(folder, [])
        self._offset = 0

    def read(self) -> list[events.Event]:
        """Return the events since the last call. A line that is still being written waits for the next."""
        with open(self.facts.folder / "events", "rb") as file:
            file.seek(self._offset)
            whole, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(whole) + len(newline)
        lines = map(json.loads, whole.splitlines())
        new = [msgspec.convert(fields, _KINDS[name]) for name, fields in lines]
        self.facts.events += new
        return new
