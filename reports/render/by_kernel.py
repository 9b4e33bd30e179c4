"""Sorts the results by kernel: whether it compiles and agrees in each column, and what time it takes.

A kernel is shown as holding only if all its launches were seen. A case that stopped early may have had more of them,
unless it made every launch of that kernel which it makes on a release where it runs to its end.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field

from triton_compat.core.model import (
    STANDING,
    Kernel,
    LaunchOutcome,
    LaunchSummary,
    LaunchTime,
    Result,
    Results,
    Verdict,
    worst,
)
from triton_compat.reports.analysis import speed
from triton_compat.reports.render.grid import Grid, Row


@dataclass
class Part:
    """A part is what one cell has of one kernel."""

    cell: Result
    binaries: list[Kernel] = field(default_factory=list)
    launches: list[LaunchSummary] = field(default_factory=list)
    times: list[LaunchTime] = field(default_factory=list)
    failures: list[Verdict] = field(default_factory=list)

    @property
    def seen(self) -> set[object]:
        return {*map(speed.kernel_key, self.binaries), *((each.site, each.arguments) for each in self.launches)}


@dataclass
class KernelCell:
    parts: list[Part] = field(default_factory=list)
    lacking: int = 0  # cases that reach the kernel on some release, and may have launches of it that were not seen here

    @property
    def failure(self) -> Verdict | None:
        failing = [part for part in self.parts if part.failures and part.cell.standing == "fails"]
        verdicts = ("flaky" if part.cell.verdict == "flaky" else worst(part.failures) for part in failing)
        return worst(verdicts) if failing else None

    @property
    def may_fail(self) -> bool:
        """Tell whether it failed at all, even where the test expected that or on a path that a GPU may never take."""
        return any(part.failures for part in self.parts)

    def unexplained(self, *verdicts: Verdict) -> int:
        """Count its cells that have one of these verdicts from a check of the test, with no kernel to blame."""
        cells = (part.cell for part in self.parts if part.cell.verdict in verdicts and not part.cell.failed_kernels)
        return sum(not any(each.outcome in verdicts for each in cell.launch_list) for cell in cells)

    @property
    def outcomes(self) -> Counter[LaunchOutcome]:
        return Counter(each.outcome for part in self.parts for each in part.launches)

    @property
    def times(self) -> list[LaunchTime]:
        return [each for part in self.parts for each in part.times]


@dataclass
class KernelRow:
    name: str
    file: str  # empty in results that did not record it
    cells: list[KernelCell]  # one for each column
    cases: list[int] = field(default_factory=list)  # the rows of the grid that reach it


def kernel_rows(results: Results, grid: Grid) -> list[KernelRow]:
    commands = results.command_runs
    found: dict[tuple[str, str], KernelRow] = {}
    for number, row in enumerate(grid.rows):
        for (name, file), parts in _parts(row, commands).items():
            if (name, file) not in found:
                found[name, file] = KernelRow(name, file, [KernelCell() for _ in grid.columns])
            found[name, file].cases.append(number)
            for platform in {grid.columns[at].platform for at in parts}:
                alike = [at for at, column in enumerate(grid.columns) if column.platform == platform]
                whole = [parts[at].seen for at in alike if at in parts and ran_to_its_end(parts[at].cell)]
                for at in alike:
                    own = found[name, file].cells[at]
                    own.parts += [parts[at]] if at in parts else []
                    own.lacking += not _saw_all(row.cells[at], parts.get(at), whole, commands)
    return list(found.values())


def ran_to_its_end(cell: Result) -> bool:
    return STANDING[cell.own_verdict] == "holds" or bool(cell.launches and cell.launches.case_passed)


def unexplained(results: Results, grid: Grid) -> list[list[Result]]:
    """Return, for each column, the cells that fail or have no answer for a reason that no kernel's row shows."""
    commands = results.command_runs

    def is_open(cell: Result) -> bool:
        explained = cell.idle or ran_to_its_end(cell) or (cell.run in commands and cell.launch_list)
        return not (explained or any(failures(cell, commands)))

    columns = zip(*(row.cells for row in grid.rows), strict=True) if grid.rows else [() for _ in grid.columns]
    return [[cell for cell in cells if cell and is_open(cell)] for cells in columns]


def judged(cells: Iterable[Result]) -> Counter[LaunchOutcome]:
    """Count launches by their outcome. A launch counts once in each cell."""
    found: Counter[LaunchOutcome] = Counter()
    for cell in cells:
        if cell.launch_list:
            found.update(each.outcome for each in cell.launch_list)
        elif own := cell.launches:
            found["agrees"] += own.compared - own.drifted - own.wrong
            found.update({"drifted": own.drifted, "wrong": own.wrong, "unjudged": own.seen - own.compared})
    return found


def compared(outcomes: Counter[LaunchOutcome]) -> int:
    return outcomes["agrees"] + outcomes["drifted"] + outcomes["wrong"]


def _parts(row: Row, commands: set[str]) -> dict[tuple[str, str], dict[int, Part]]:
    """Split a row's cells by the kernel's name and file, and then by the column.

    The launches know the files best, since Inductor compiles a copy of a user's kernel.
    """
    found: dict[tuple[str, str], dict[int, Part]] = defaultdict(dict)
    files: dict[str, set[str]] = defaultdict(set)
    for launch in (each for cell in row.cells if cell for each in cell.launch_list):
        files[launch.kernel].add(launch.file)

    def parts(at: int, cell: Result, name: str, file: str) -> list[Part]:
        possible = [file] if file in files[name] or not files[name] else sorted(files[name])
        return [found[name, each].setdefault(at, Part(cell)) for each in possible]

    for at, cell in enumerate(row.cells):
        if cell is None:
            continue
        for kernel in cell.kernels:
            for part in parts(at, cell, kernel.name, kernel.file):
                part.binaries.append(kernel)
        for launch in cell.launch_list:
            parts(at, cell, launch.kernel, launch.file)[0].launches.append(launch)
        for time in cell.times:
            parts(at, cell, time.kernel, time.file)[0].times.append(time)
        for name, file, verdict in failures(cell, commands):
            for part in parts(at, cell, name, file):
                part.failures.append(verdict)
    return found


def failures(cell: Result, commands: Container[str] = ()) -> Iterator[tuple[str, str, Verdict]]:
    """Yield the name and file of each kernel that was seen to fail, with how. In `commands`, a case is a kernel."""
    yield from ((each.name, each.file, each.verdict) for each in cell.failed_kernels)
    yield from ((each.kernel, each.file, "wrong") for each in cell.launch_list if each.outcome == "wrong")
    if cell.standing == "fails":
        if cell.run in commands:
            yield from ((each.kernel, each.file, cell.verdict) for each in cell.launch_list)
        if cell.failure and cell.failure.kernel:
            yield cell.failure.kernel, cell.failure.kernel_file, cell.verdict


def _saw_all(cell: Result | None, part: Part | None, whole: list[set[object]], commands: set[str]) -> bool:
    """Tell whether a cell shows all of a kernel. `whole` has what it shows wherever its case runs to the end."""
    if cell is None or ran_to_its_end(cell):
        return cell is not None
    if part is None or cell.run in commands or cell.verdict == "untested":
        return False
    is_built = cell.mode == "interpret" or all(each.verdict != "untested" for each in part.binaries)
    return is_built and any(each <= part.seen for each in whole)
