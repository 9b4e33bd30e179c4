"""Finds the other cells of a results folder that an edit would reach."""

from __future__ import annotations

import os
from pathlib import Path

from triton_compat.core.model import Result, Results
from triton_compat.harness.protocol.changes import Change
from triton_compat.matrix.verdicts.recorded import load_launches
from triton_compat.matrix.workarounds.trials import TEMPLATE, Changes


class Reach:
    def __init__(self, cell: Result, results: Results, folder: Path) -> None:
        self._cell, self._folder, self._commands = cell, folder, results.command_runs
        self._others = [each for each in results.results if each is not cell and each.mode != "interpret"]

    def beside(self, changes: Changes) -> list[Result]:
        """Return those on the same release and card, whatever their verdict."""
        return [each for each in self._others if self._is_beside(each) and self._is_reached(each, changes)]

    def elsewhere(self, changes: Changes) -> list[Result]:
        return [each for each in self._others if not self._is_beside(each) and self._is_reached(each, changes)]

    def _is_beside(self, other: Result) -> bool:
        is_same_kind = (other.run in self._commands) == (self._cell.run in self._commands)
        return other.cell[1:] == self._cell.cell[1:] and is_same_kind

    def _is_reached(self, other: Result, changes: Changes) -> bool:
        return bool(other.kernels) and any(self._reaches(change, other) for change in changes)

    def _reaches(self, change: Change, other: Result) -> bool:
        """Return whether the change may bear on the cell. A hint may be in a function that its kernels only call."""
        names = {kernel.name for kernel in other.kernels}
        if change.kind == "flex":
            return any(name.startswith(TEMPLATE) for name in names)
        if change.kind == "switch" or change.kernel in names:
            return True
        if change.kind != "hint":
            return False
        launches = load_launches(self._folder, other.recorded)
        places = {(os.path.basename(it.file), it.line) for launch in launches for it in launch.places.values()}
        is_recorded = bool(launches) and not any(launch.gaps or launch.generated for launch in launches)
        return not is_recorded or (os.path.basename(change.file), change.line) in places
