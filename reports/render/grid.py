"""Lays out the table that the page and the terminal both draw: cases by environments by targets."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple, get_args

from triton_compat.core.model import Environment, Mode, Result, Results
from triton_compat.core.ordering import environments_in_order, targets_in_order
from triton_compat.reports.analysis import completeness, summary


class Platform(NamedTuple):
    """A platform is a target in a mode. Only cells that share one show how a case changes between releases."""

    target: str
    mode: Mode


@dataclass(frozen=True)
class GridColumn:
    environment: Environment
    platform: Platform
    observed: bool  # whether any of its cells says anything


@dataclass(frozen=True)
class Row:
    case: str
    cells: list[Result | None]  # one for each column; None where there is no result


@dataclass(frozen=True)
class Grid:
    environments: list[Environment]
    platforms: list[Platform]
    columns: list[GridColumn]
    rows: list[Row]
    unfinished: bool

    def differs(self, row: Row) -> bool:
        """Tell whether a row's cells disagree. An environment that could not be built does not count."""
        return len({outcome(cell) for cell, column in zip(row.cells, self.columns, strict=True) if column.observed}) > 1


def outcome(cell: Result | None) -> str:
    """Return what two cells must share to agree. `passed` and `compiled` differ by their mode alone."""
    if cell is None:
        return ""
    return summary.group_key(cell) if cell.standing == "fails" else cell.verdict.replace("compiled", "passed")


def lay_out(results: Results) -> Grid:
    """Lay out the results. They keep no plan, so if they are unfinished, each environment gets every platform.

    A case that only the baseline observed keeps its row.
    """
    cells: dict[tuple[str, str, Mode], dict[str, Result]] = defaultdict(dict)
    for result in results.results:
        cells[result.environment, result.target, result.mode][result.case] = result
    environments, targets = environments_in_order(results), targets_in_order(results)
    used = {Platform(target, mode) for _, target, mode in cells}
    every_platform = (Platform(target, mode) for mode in get_args(Mode) for target in targets)
    platforms = [platform for platform in every_platform if platform in used]
    unfinished = completeness.is_unfinished(results)
    columns, contents = [], []
    for environment in environments:
        own = [platform for platform in platforms if (environment.id, *platform) in cells]
        for platform in own if own and not unfinished else platforms:
            found = cells.get((environment.id, *platform), {})
            columns.append(
                GridColumn(environment, platform, any(each.verdict != "untested" for each in found.values()))
            )
            contents.append(found)
    lost = {each.case for each in (results.comparison.differences if results.comparison else []) if not each.after}
    cases = sorted({result.case for result in results.results} | lost, key=_in_reading_order)
    rows = [Row(case, [each.get(case) for each in contents]) for case in cases]
    return Grid(environments, platforms, columns, rows, unfinished)


def split_case(case: str) -> tuple[str, str, str]:
    """Split a node id into file, function and parameters. A file that was not collected has only the first."""
    file, _, test = case.partition("::")
    function, bracket, parameters = test.partition("[")
    return file, function, bracket + parameters


def _in_reading_order(case: str) -> tuple[list[list[str | int]], str]:
    """Return a key by which `n33` comes before `n129`."""
    parts = (re.split(r"([0-9]{1,18})", part) for part in split_case(case))
    return [[int(piece) if index % 2 else piece for index, piece in enumerate(part)] for part in parts], case
