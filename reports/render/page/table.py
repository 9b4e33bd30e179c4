"""Describes the table for the scripts, which draw and filter it. This is read as the page opens, so it is small."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, get_args

from triton_compat.core.architectures import ARCHITECTURES
from triton_compat.core.causes import CAUSES
from triton_compat.core.model import Cell, Difference, Environment, LaunchOutcome, Result, Results
from triton_compat.core.ordering import describe
from triton_compat.reports.analysis.summary import FailureGroup, group_key
from triton_compat.reports.merge import disagreements
from triton_compat.reports.render import labels, targets
from triton_compat.reports.render.by_kernel import KernelRow, unexplained
from triton_compat.reports.render.grid import Grid, Row
from triton_compat.reports.render.measured import has_moved
from triton_compat.reports.render.page.highlights import highlights
from triton_compat.reports.render.page.kernels import describe_kernels, describe_unexplained

LONGEST_SEARCHED = 400  # characters of a failure's message
ALL_MESSAGES = 4_000_000


def describe_table(
    results: Results, grid: Grid, groups: Sequence[FailureGroup], kernel_rows: list[KernelRow]
) -> dict[str, Any]:
    names = labels.names(grid.environments)
    places = {environment.id: index for index, environment in enumerate(grid.environments)}
    open_cells = unexplained(results, grid)
    rows = _Rows(results, grid, groups, {cell.cell for own in open_cells for cell in own})
    described = [rows.describe(row) for row in grid.rows]
    longest = min(LONGEST_SEARCHED, ALL_MESSAGES // max(1, len(rows.messages)))
    return {
        "verdicts": {mark.letter: {"name": name, **mark._asdict()} for name, mark in labels.MARKS.items()},
        "outcomes": get_args(LaunchOutcome),
        "causes": {key: {"title": cause.title, "meaning": cause.meaning} for key, cause in CAUSES.items()},
        "groups": [
            {
                "key": group.key,
                "cause": group.failure.cause,
                "message": group.failure.message[:LONGEST_SEARCHED],
                "cells": len(group.results),
                "history": labels.history(group, names),
            }
            for group in groups
        ],
        "environments": [_environment(each, names[each.id]) for each in grid.environments],
        "columns": [
            {
                "key": column_key(column.environment.id, *column.platform),
                "environment": places[column.environment.id],
                "observed": column.observed,
                **column.platform._asdict(),
            }
            for column in grid.columns
        ],
        "limits": {name: architecture.shared_bytes for name, architecture in ARCHITECTURES.items()},
        "targets": targets.titles(results),
        "rows": described,
        "kernels": describe_kernels(kernel_rows, grid),
        "unexplained": list(map(describe_unexplained, open_cells)),
        "hasBaseline": results.comparison is not None,
        "messages": [message[:longest] for message in rows.messages],
        "highlights": highlights(grid),
    }


def column_key(environment: str, target: str, mode: str) -> str:
    """Name a column in the page's address."""
    return f"{environment}/{target}/{mode}"


def _environment(environment: Environment, name: labels.Name) -> dict[str, Any]:
    shown = ("id", "series", "triton", "torch", "python", "ptxas", "error")
    return {"name": name.triton, "rest": name.rest, "full": describe(environment)} | {
        "unofficial": labels.unofficial(environment),
        **{field: getattr(environment, field) for field in shown},
    }


class _Rows:
    def __init__(self, results: Results, grid: Grid, groups: Sequence[FailureGroup], unexplained: set[Cell]) -> None:
        self._unexplained = unexplained
        self._columns = [(column.environment.id, *column.platform) for column in grid.columns]
        self._groups = {group.key: index for index, group in enumerate(groups)}
        self.messages: dict[str, int] = {}  # each with its index
        self._disputed = {result.cell for result in disagreements(results)}
        differences = results.comparison.differences if results.comparison else []
        self._differences = {difference.cell: difference for difference in differences}

    def describe(self, row: Row) -> dict[str, Any]:
        """Describe a row. `verdicts` has a letter for each column, and the other tables are sparse."""
        present = {index: cell for index, cell in enumerate(row.cells) if cell is not None}
        cells = (Cell(row.case, *column) for column in self._columns) if self._differences else ()
        described = {
            "case": row.case,
            "kernels": " ".join({f"{it.file}::{it.name}": None for cell in present.values() for it in cell.kernels}),
            "verdicts": "".join(labels.MARKS[labels.verdict_of(cell)].letter for cell in row.cells),
            "groups": {at: self._groups[group_key(cell)] for at, cell in present.items() if cell.standing == "fails"},
            "messages": {
                at: self.messages.setdefault(message, len(self.messages))
                for at, cell in present.items()
                if (message := _message(cell))
            },
            "flags": {at: flags for at, cell in present.items() if (flags := self._flags(cell))},
            "changes": {
                at: _change(self._differences[cell]) for at, cell in enumerate(cells) if cell in self._differences
            },
        }
        return {name: value for name, value in described.items() if value}

    def _flags(self, cell: Result) -> str:
        """Return the cell's letters among `FLAGS` in data.js."""
        flags = {
            "r": cell.reused,
            "c": labels.skips_configurations(cell),
            "t": labels.is_slower(cell),
            "u": cell.cell in self._unexplained,
            "m": any(map(has_moved, cell.outputs)),
            "d": cell.cell in self._disputed,
        }
        return "".join(letter for letter, raised in flags.items() if raised)


def _message(cell: Result) -> str:
    """Return why the cell fails, or why it has no answer."""
    why = cell.notes[:1] if cell.standing == "unknown" else []
    return "\n".join([*why, *([cell.failure.message] if cell.failure else [])])


def _change(difference: Difference) -> list[str | None]:
    return [difference.change, difference.before, difference.against]
