"""Keeps a record of one folder of Triton's cache: the checksums of its files, or else the last try to fill it."""

from __future__ import annotations

import builtins
import fcntl
import hashlib
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

from triton_compat.harness import recorder
from triton_compat.harness.adapters.cache import locations
from triton_compat.harness.protocol.processes import resource_limits


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


class CacheEntry:
    """A locked folder. A second process waits for the lock, which dies with its holder, and then finds the binary."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder.parent / "records" / folder.name
        self.failure_file: str | None = None  # set once this process has begun to fill the folder

    def __enter__(self) -> CacheEntry:
        self._path.parent.mkdir(exist_ok=True)
        self._file = open(self._path, "a")
        fcntl.lockf(self._file, fcntl.LOCK_EX)
        self._record = _read(self._path.with_suffix(".json"))
        files = self._record.get("files")
        if not files or not files.items() <= self._checksums().items():  # unfinished, or damaged since
            for name in self._checksums():
                (self._folder / name).unlink()
        return self

    def __exit__(self, *raised: object) -> None:
        self._file.close()

    def begin(self, ir: str) -> None:
        self._write({"locations": locations.spelt(ir)})
        self.failure_file = self._failure_file()

    def seal(self) -> None:
        if self.failure_file is not None:
            self._write({"files": self._checksums()})

    def replay_failure(self, ir: str) -> None:
        """Fail as the last try did, if the run found that to be the compiler's doing (`matrix/cache/failures.py`)."""
        failure = _read(Path(self._failure_file()))
        if not failure or not locations.can_move(failure["stderr"], self._record["locations"]):
            return
        stderr, message = (
            locations.move(failure[text], self._record["locations"], locations.spelt(ir))
            for text in ("stderr", "message")
        )
        print("triton-compat: the same IR failed before, as follows. --fresh compiles it again.", file=sys.__stderr__)
        with recorder.stage(failure["stage"]):
            os.write(2, stderr.encode())
            if failure["status"] is None:
                raise getattr(builtins, failure["exception"])(message)
            if failure["status"] < 0:
                signal.raise_signal(-failure["status"])
            os._exit(failure["status"])

    def _failure_file(self) -> str:
        """Name the file after the limits of `ulimit` too, since a failure under other limits says nothing of these."""
        return f"{self._path}.{digest((self._record, resource_limits()))}.failure"

    def _checksums(self) -> dict[str, str]:
        files = (path for path in self._folder.iterdir() if path.is_file())
        return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}

    def _write(self, record: dict[str, Any]) -> None:
        self._record = record
        self._path.with_suffix(".json").write_text(json.dumps(record))


def _read(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):  # it may have been cut short
        return {}
