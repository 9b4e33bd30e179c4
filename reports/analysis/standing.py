"""Applies the one rule behind `--require`, `pin` and the standing that a report shows.

A release holds only if every case that may launch a kernel holds on it, for every target. So a cell that is unknown or
absent leaves its release without an answer. There are two ways round that: the user accepts the case by name, or the
case is idle on every release, as a test of plain Python is. The built-in suite accepts its cases of `torch.compile`.
"""

from __future__ import annotations

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

from packaging.version import Version

from triton_compat.core.model import Environment, Result, Results, Standing, Verdict
from triton_compat.core.ordering import environments_in_order, release_of
from triton_compat.core.wording import counted, first_line, listed
from triton_compat.reports.analysis import completeness
from triton_compat.reports.analysis.selection import matching
from triton_compat.reports.merge import spread

MOST_OFFERED = 20
_BUILT_IN_COMPILES = re.compile(r"::test_\w*torch_compile\b")


class TargetRow(NamedTuple):
    case: str
    target: str

    def __str__(self) -> str:
        return f"{self.case} on {self.target}"


def rows_of(results: Iterable[Result]) -> set[TargetRow]:
    return {TargetRow(result.case, result.target) for result in results}


@dataclass(frozen=True)
class Assessment:
    """An assessment sorts the cells of one environment, or of all those of one release, by what they show."""

    environments: list[Environment]
    holding: list[Result]
    failing: list[Result]
    unanswered: list[Result]
    accepted: list[Result]  # unknown, and named by --allow-unknown
    idle: list[Result]  # skipped or without a kernel, here and on every release
    absent: set[TargetRow]
    accepted_cases: set[str]  # of the accepted cells, and of absent ones that --allow-unknown names
    bare: set[str]  # the targets on which no case holds
    unfinished: bool  # the results may lack whole cases, which no row stands for

    @property
    def standing(self) -> Standing:
        if self.failing:
            return "fails"
        lacking = self.unanswered or self.absent or self.bare or self.unfinished or self.error
        return "holds" if self.holding and not lacking else "unknown"

    @property
    def error(self) -> str | None:
        return next((each.error for each in self.environments if each.error), None)

    @property
    def cells(self) -> list[Result]:
        return [*self.holding, *self.failing, *self.unanswered, *self.accepted, *self.idle]

    @property
    def verdicts(self) -> Counter[Verdict]:
        return Counter(cell.verdict for cell in self.cells)

    @cached_property
    def held(self) -> set[TargetRow]:
        """Return the rows of which every cell holds."""
        return rows_of(self.holding) - rows_of([*self.failing, *self.unanswered]) - self.absent

    def add(self, other: Assessment) -> None:
        for name in ("holding", "failing", "unanswered", "accepted", "idle"):
            getattr(self, name).extend(getattr(other, name))
        for name in ("absent", "accepted_cases", "bare"):
            getattr(self, name).update(getattr(other, name))

    def why_not_holding(self, name: object) -> list[str]:
        """Say why the release `name` does not hold, leaving aside that the results may be unfinished."""
        if self.failing:
            return [f"{name} fails {listed(sorted(rows_of(self.failing)), 3)}."]
        if self.error:
            return [f"{name} could not be tested: {first_line(self.error)}"]
        broken = rows_of(cell for cell in self.unanswered if cell.kernel_failed)
        unknown = (rows_of(self.unanswered) | self.absent) - broken
        found: list[tuple[set[TargetRow] | set[str], str]] = [
            (broken, "may fail {}, where a kernel was seen to fail"),
            (unknown, "has no answer for {}"),
            (self.bare, "has no case that holds on {}"),
        ]
        return [f"{name} {text.format(listed(sorted(items), 3))}." for items, text in found if items]


@dataclass(frozen=True)
class Standings:
    columns: list[Assessment]  # of each environment, in order
    releases: dict[Version, Assessment]  # oldest first

    @property
    def holding(self) -> dict[Version, Assessment]:
        return {version: each for version, each in self.releases.items() if each.standing == "holds"}


def weigh(results: Results, cases: Collection[str] | None = None, targets: Collection[str] | None = None) -> Standings:
    """Return how each environment and each release stands on the given cases and targets, or by default on all."""
    environments = environments_in_order(results)
    every_cell = spread(results.results)
    known = {cell.case for cell in every_cell}
    allowed = {case for name in results.allow_unknown for case in matching(name, known)}
    built_in = {run.id for run in results.runs if run.root is None and run.command is None}
    allowed |= {cell.case for cell in every_cell if cell.run in built_in and _BUILT_IN_COMPILES.search(cell.case)}
    unfinished = bool(completeness.doubts(results))
    chosen = [
        cell
        for cell in every_cell
        if (cases is None or cell.case in cases) and (targets is None or cell.target in targets)
    ]
    # The interpreter says nothing of a release's compiler, so its cells are a table of their own.
    compiled, interpreted = (
        _Table([cell for cell in chosen if (cell.mode == "interpret") is side], environments, allowed, unfinished)
        for side in (False, True)
    )
    only_interpreted = {cell.environment for cell in every_cell if cell.mode == "interpret"}
    only_interpreted -= {cell.environment for cell in every_cell if cell.mode != "interpret"}
    of_release: dict[Version, list[Environment]] = defaultdict(list)
    for environment in environments:
        if environment.id not in only_interpreted and (version := release_of(environment)):
            of_release[version].append(environment)

    def column(environment: Environment) -> Assessment:
        tables = [table for table in (compiled, interpreted) if table.has(environment)] or [compiled]
        first, *others = (table.assess([environment]) for table in tables)
        for other in others:
            first.add(other)
        return first

    releases = {version: compiled.assess(each) for version, each in of_release.items()}
    return Standings(list(map(column, environments)), releases)


def advice_on_unknown(releases: Iterable[Assessment]) -> list[str]:
    """Say what the user can do about the releases that have no answer."""
    open_ones = [each for each in releases if each.standing == "unknown" and not (each.error or each.unfinished)]
    cells = [cell for each in open_ones for cell in each.unanswered]
    broken = {cell.case for cell in cells if cell.kernel_failed}
    cases = {cell.case for cell in cells if _may_be_accepted(cell)}
    cases = cases.union(row.case for each in open_ones for row in each.absent) - broken
    lines = []
    if foreign := sorted({cell.case for cell in cells if cell.foreign_torch}):
        lines.append(
            f"torch.compile speaks for a release only with the torch that ships it, or one that you name. For"
            f" {listed(foreign, 3)}, add --torch paired or --torch VERSION."
        )
    if cases:
        options = [f"--allow-unknown {shlex.quote(case)}" for case in sorted(cases)[:MOST_OFFERED]]
        rest = len(cases) - len(options)
        more = f", and likewise for {rest:,} more; a name may also be that of a function or a file" if rest else ""
        lines.append(f"To go on without an answer for {counted(len(cases), 'case')}, add {' '.join(options)}{more}")
    if broken:
        lines.append(
            f"--allow-unknown does not accept {listed(sorted(broken), 3)}, where a kernel was seen to fail."
            " If a test is meant to fail, leave it out of the run with pytest's --deselect."
        )
    return lines


def left_out(releases: Iterable[Assessment]) -> list[str]:
    """Say which cases the standing of these releases does not rest on."""
    releases = list(releases)
    accepted = sorted({case for each in releases for case in each.accepted_cases})
    idle = sorted({cell.case for each in releases for cell in each.idle})
    reasons = [(accepted, "Accepted without an answer"), (idle, "Not counted, as skipped or without a kernel")]
    return [f"{reason} ({counted(len(cases), 'case')}): {listed(cases)}." for cases, reason in reasons if cases]


class _Table:
    """A table holds cells that are weighed against each other."""

    def __init__(self, cells: list[Result], environments: list[Environment], allowed: set[str], unfinished: bool):
        self._allowed, self._unfinished = allowed, unfinished
        self._cases, self._targets = {cell.case for cell in cells}, {cell.target for cell in cells}
        self._cells: dict[str, list[Result]] = defaultdict(list)
        for cell in cells:
            self._cells[cell.environment].append(cell)
        # The environments of one release answer for it together, as when one ran on a GPU and another compiled.
        covered: dict[object, set[TargetRow]] = defaultdict(set)
        for each in environments:
            covered[release_of(each) or each.id] |= rows_of(self._cells[each.id])
        self._covered = {each.id: covered[release_of(each) or each.id] for each in environments}
        self._holes = _holes(cells)
        usable = [each for each in environments if self.has(each) and each.error is None]
        self._counted: set[TargetRow] = set()
        for each in [each for each in usable if release_of(each)] or usable:
            self._counted |= rows_of(cell for cell in self._cells[each.id] if not (cell.idle or _not_imported(cell)))
            self._counted |= self._absent(each, {row.target for row in self._covered[each.id]})

    def has(self, environment: Environment) -> bool:
        return bool(self._cells[environment.id])

    def assess(self, environments: list[Environment]) -> Assessment:
        absent = {row for each in environments for row in self._absent(each, self._targets)}
        absent &= self._counted
        accepted = self._allowed.intersection(row.case for row in absent)
        absent = {row for row in absent if row.case not in accepted}
        found = Assessment(environments, [], [], [], [], [], absent, accepted, set(), self._unfinished)
        for environment in environments:
            cells = self._cells[environment.id]
            for cell in cells:
                self._list_for(cell, found).append(cell)
            found.bare.update({cell.target for cell in cells} - {cell.target for cell in cells if _holds(cell)})
            found.bare.update(self._targets - {row.target for row in self._covered[environment.id]})
        found.accepted_cases.update(cell.case for cell in found.accepted)
        return found

    def _absent(self, environment: Environment, targets: set[str]) -> set[TargetRow]:
        every_row = set(map(TargetRow._make, product(self._cases, targets)))
        return (every_row - self._covered[environment.id]) | self._holes[environment.id]

    def _list_for(self, cell: Result, found: Assessment) -> list[Result]:
        if _holds(cell):
            return found.holding
        if cell.standing == "fails" and not cell.foreign_torch:
            return found.failing
        if cell.idle and TargetRow(cell.case, cell.target) not in self._counted:
            return found.idle
        return found.accepted if cell.case in self._allowed and _may_be_accepted(cell) else found.unanswered


def _holes(cells: list[Result]) -> dict[str, set[TargetRow]]:
    """Return the rows that each environment lacks a cell for. A run tries all its cases wherever it tries any."""
    cases, places = defaultdict(set), defaultdict(set)
    present: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for cell in cells:
        place = (cell.environment, cell.target, cell.mode)
        cases[cell.run].add(cell.case)
        places[cell.run].add(place)
        present[place].add(cell.case)
    holes: dict[str, set[TargetRow]] = defaultdict(set)
    for run, own in places.items():
        for place in own:
            holes[place[0]].update(TargetRow(case, place[1]) for case in cases[run] - present[place])
    return holes


def _holds(cell: Result) -> bool:
    """Tell whether a cell counts for its release. A sample of the configurations does, since the user asked for it."""
    if cell.foreign_torch:
        return False
    return cell.standing == "holds" or (cell.verdict == "partial" and cell.sampled and not cell.kernel_failed)


def _may_be_accepted(cell: Result) -> bool:
    return not (cell.kernel_failed or cell.machine_fault)


def _not_imported(cell: Result) -> bool:
    """Tell whether a cell failed as its file was imported.

    Such a cell fails its own release. It does not show that the test, which never began, launches a kernel.
    """
    return cell.standing == "fails" and cell.failure is not None and cell.failure.stage == "import"
