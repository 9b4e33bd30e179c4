"""Writes the commands that a cell offers, quoted for a POSIX shell."""

from __future__ import annotations

import os
import posixpath
import shlex
from collections.abc import Container
from itertools import chain
from pathlib import Path

from triton_compat.core.causes import CAUSES
from triton_compat.core.model import Environment, Result, Results
from triton_compat.reports.analysis import speed
from triton_compat.reports.analysis.judgement import is_bad_end
from triton_compat.reports.render.grid import Grid, GridColumn, Row

_BESIDE_THE_REPORT = ("--fresh", "--out", "compat-report/again")  # one cell's report must not replace the whole
_OF_LAUNCHES = ("--triton", "--torch", "--env", "--nightly-index")  # `check` takes the rest from the program


class Commands:
    def __init__(self, results: Results, grid: Grid, folder: Path) -> None:
        self.folder = _as_argument(os.path.relpath(folder))
        self._runs = {run.id: run for run in results.runs}
        self._columns = grid.columns
        self._environments = {each.id: each for each in results.environments}

    def of(self, row: Row, index: int) -> dict[str, str]:
        """Return a cell's commands by name. Paths start where the report was written, unless the page is on disk."""
        cell, column = row.cells[index], self._columns[index]
        assert cell is not None
        run = self._runs[cell.run]
        for_pytest = ["--", *run.pytest_args] if run.pytest_args and cell.case not in run.scripts else []
        settings = [*_aim(cell), *run.options, *for_pytest]
        commands = self._again(row, cell, settings)
        failures = [cell.failure] if cell.failure else [kernel.failure for kernel in cell.kernels if kernel.skipped]
        where = [self.folder, _as_argument(cell.case), "--triton", column.environment.column, "--arch", cell.target]
        if any(failure and failure.launch for failure in failures):
            commands["reproduce"] = [*where, "--out", "reproducer.py"]
        cause = CAUSES.get(cell.failure.cause) if cell.failure else None
        is_slower = cell.standing == "holds" and bool(speed.slower_kernels(cell))
        if is_slower or (cause and cause.tunable and cell.standing == "fails" and cell.mode != "interpret"):
            commands["workaround"] = where
        if run.command is not None:  # its cases are kernels, which have no test to run again
            return _spelt_out(commands)
        if is_bad_end(cell) and (good := self._nearest_good(row, index)):
            bad, others = _split_triton(column.environment)
            ends = ["--good", _split_triton(good.environment)[0], "--bad", bad]
            commands["bisect"] = [*self._node(cell), *ends, *others, *settings]
        return _spelt_out(commands)

    def _again(self, row: Row, cell: Result, settings: list[str]) -> dict[str, list[str]]:
        """Return the command that gives the cell's verdict again, with the releases that it was compared with."""
        run, own = self._runs[cell.run], self._environments[cell.environment]
        if run.command is None and not (run.comparing or _rests_on_others(cell)):
            return {"run": [*self._node(cell), *own.options, *_BESIDE_THE_REPORT, *settings]}
        cells = [each for each in row.cells if each and each.run == cell.run]
        environments = [*(self._environments[each.environment] for each in cells), *run.beside]
        if run.command is None:
            columns = _selecting(environments)
            return {"run": [*self._node(cell), *columns, *run.comparing, *_BESIDE_THE_REPORT, *settings]}
        words = [*_selecting(environments, _OF_LAUNCHES), *run.comparing, *run.options, *_BESIDE_THE_REPORT[1:]]
        first, *rest = shlex.split(run.command)
        return {"replay": [*rest, *words]} if first == "replay" else {"check": [*words, "--", first, *rest]}

    def _node(self, cell: Result) -> list[str]:
        run = self._runs[cell.run]
        if cell.case in run.scripts:
            return ["--script", _as_argument(run.scripts[cell.case])]
        return [_as_argument(posixpath.join(run.root or "", cell.case).removeprefix("./"))]

    def _nearest_good(self, row: Row, index: int) -> GridColumn | None:
        """Find the newest earlier release on which the case holds, or else the oldest later one."""
        own = self._columns[index]
        if own.environment.kind != "release":
            return None
        for other in chain(reversed(range(index)), range(index + 1, len(row.cells))):
            cell, column = row.cells[other], self._columns[other]
            alike = (column.environment.kind, column.environment.series) == ("release", own.environment.series)
            if cell and cell.verdict in ("passed", "compiled") and column.platform == own.platform and alike:
                return column
        return None


def _spelt_out(commands: dict[str, list[str]]) -> dict[str, str]:
    return {name: shlex.join(["triton-compat", name, *words]) for name, words in commands.items()}


def _rests_on_others(cell: Result) -> bool:
    """Tell whether the verdict may have come of a comparison with another environment."""
    lacks_package = cell.failure is not None and cell.failure.cause == "missing-package"
    return lacks_package or cell.verdict != cell.own_verdict or (cell.verdict == "partial" and bool(cell.launches))


def _selecting(environments: list[Environment], among: Container[str] | None = None) -> list[str]:
    """Return the options that select all these environments. Where some set variables, so does an empty --env."""
    every = [list(zip(each.options[::2], each.options[1::2], strict=True)) for each in environments]
    pairs = dict.fromkeys(pair for own in every for pair in own if among is None or pair[0] in among)
    if len({"--env" in dict(own) for own in every}) > 1:
        pairs["--env", ""] = None
    return [word for pair in pairs for word in pair]


def _aim(cell: Result) -> list[str]:
    """Return the options for a cell's platform. In gpu mode, `--arch` would add a column beside the card."""
    return ["--mode", cell.mode] if cell.mode == "gpu" else ["--mode", cell.mode, "--arch", cell.target]


def _split_triton(environment: Environment) -> tuple[str, list[str]]:
    """Return an environment's version of Triton, and the options that select the rest of it."""
    options = environment.options
    at = options.index("--triton") if "--triton" in options else len(options)
    return environment.triton or environment.column, options[:at] + options[at + 2 :]


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path
