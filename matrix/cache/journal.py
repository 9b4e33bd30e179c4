"""Keeps the cells of a run that has not ended yet. If it never does, the same command goes on from them.

A run that ends deletes its journal, so no verdict outlives the run that observed it.
"""

from __future__ import annotations

import json
import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from triton_compat.core.model import Result
from triton_compat.matrix.cache import snapshot
from triton_compat.matrix.environments import home
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.suite import Suite
from triton_compat.reports.attachments import copy_attachments

_log = logging.getLogger(__name__)
_SNAPSHOT = "snapshot.json"


class JournalEntry(msgspec.Struct):
    result: Result
    reached: list[tuple[str, str]]  # the file and name of each @jit function
    loaded: list[str]  # see `Facts.source_files`
    order: tuple[str, str] | None  # of its function's parameters, in the worker that ran it


class Journal:
    """One command has one journal. The lock on its results folder keeps a second run of it away."""

    def __init__(self, settings: Settings, suites: Sequence[Suite], out: Path) -> None:
        self._folder = _journals() / snapshot.digest(os.getcwd(), replace(settings, jobs=None, fresh=False))
        self._out = out
        self._earlier: dict[str, dict[str, JournalEntry]] = {}
        self._now = snapshot.take(settings, suites)
        try:
            before = json.loads((self._folder / _SNAPSHOT).read_bytes())
        except (OSError, ValueError):
            self.delete()
            return
        if reason := "--fresh was given" if settings.fresh else snapshot.difference(before, self._now):
            _log.warning("The interrupted run starts again, because %s.", reason)
            self.delete()
        else:
            _log.warning("This run goes on from an interrupted one, as the project is unchanged. --fresh starts again.")

    def entries(self, peers: Sequence[str], batch: str) -> dict[str, JournalEntry]:
        """Return the batch's entries for the cases that ended in all of `peers`, and put their attachments back."""
        for name in (batch, *peers):
            if name not in self._earlier:
                self._earlier[name] = self._read(name)
        return {
            case: it for case, it in self._earlier[batch].items() if all(case in self._earlier[name] for name in peers)
        }

    def _read(self, batch: str) -> dict[str, JournalEntry]:
        found = {}
        with suppress(OSError), open(self._folder / batch, "rb") as lines:
            for line in lines:
                with suppress(msgspec.DecodeError, FileNotFoundError):  # cut short by a kill or a full disk
                    entry = msgspec.json.decode(line, type=JournalEntry)
                    copy_attachments([entry.result], self._folder, self._out)
                    found[entry.result.case] = entry
        return found

    def add(self, batch: str, entry: JournalEntry) -> None:
        """Append an entry. If it cannot be written, the case is only run once more."""
        with suppress(OSError):
            if not self._folder.exists():
                self._folder.mkdir(parents=True)
                (self._folder / _SNAPSHOT).write_text(json.dumps(self._now))
            copy_attachments([entry.result], self._out, self._folder)
            with open(self._folder / batch, "ab", buffering=0) as lines:
                lines.write(b"\n" + msgspec.json.encode(entry))

    def delete(self) -> None:
        _delete(self._folder)


def prune(cutoff: float) -> None:
    """Delete the journals that were begun before that time."""
    for folder in _journals().glob("*"):
        with suppress(FileNotFoundError):
            if folder.stat().st_mtime < cutoff:
                _delete(folder)


def _journals() -> Path:
    return home() / "journals"


def _delete(folder: Path) -> None:
    """Delete a journal. The snapshot goes first, since without it nothing that is left is ever read."""
    (folder / _SNAPSHOT).unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)
