"""Finds how each cell has changed since an earlier run, for `--baseline`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from triton_compat.core.model import (
    STANDING,
    Cell,
    Change,
    Comparison,
    Difference,
    Environment,
    Mode,
    Result,
    Results,
    config_text,
)
from triton_compat.core.ordering import age, describe, environments_in_order
from triton_compat.core.wording import counted
from triton_compat.reports.merge import spread

CHANGES: tuple[Change, ...] = get_args(Change)
OTHER_MODE: dict[Mode, Mode] = {"gpu": "compile", "compile": "gpu"}


def classify(old: Result | None, new: Result | None) -> Change | None:
    """Return how a cell has changed, or None if there is nothing to tell. A result of None is an absent cell."""
    before = old.verdict if old else None
    if new is None:
        return None if before in (None, "skipped", "untested") else "missing"
    after = new.verdict
    if after == "flaky":  # a flake may be the machine's, but numbers that are wrong in some repeats are wrong
        if not _is_wrong(new):
            return "flaky"
        return "still-failing" if old and _is_wrong(old) else "regressed"
    by_file = old is not None and any(kernel.file for kernel in old.kernels)  # earlier releases recorded no file
    if _failures(new, by_file) - (_failures(old, by_file) if old and before != "flaky" else set()):
        return "regressed"
    if before is None or before == "untested":
        return None if after == before else "new"
    match STANDING[before], STANDING[after]:
        case "holds", "holds":
            return "regressed" if after == "compiled" and before != "compiled" else None
        case ("holds", _) | ("unknown", "fails"):
            return "regressed"
        case _, "holds":
            return "fixed"
        case "fails", "fails":
            return "still-failing"
        case "fails", "unknown":
            return "missing"
        case _:
            return "missing" if before == "partial" and after != "partial" else None


def _failures(result: Result, by_file: bool) -> set[tuple[str, ...]]:
    """Return what was seen to fail, from the whole case down to a configuration, even if the verdict is unknown."""
    if result.standing == "holds":
        return set()
    failure, fails = result.failure, result.standing == "fails"
    found: set[tuple[str, ...]] = set()
    if fails or result.kernel_failed or (result.verdict == "partial" and failure):
        found.add(("case",))
    if result.kernel_failed or (fails and result.verdict != "error"):
        found.add(("some kernel",))
    if failure and failure.kernel and result.verdict != "untested":
        found.add(("kernel", failure.kernel, failure.kernel_file * by_file))
    for kernel in result.failed_kernels:
        found.add(("kernel", kernel.name, kernel.file * by_file))
        if kernel.failure:  # which configuration gave wrong numbers depends on the autotuner's choice that night
            found.add(("configuration", kernel.name, kernel.file * by_file, config_text(kernel.config)))
    return found


def _is_wrong(result: Result) -> bool:
    outside = result.standing == "fails" and not all(output.within for output in result.outputs)
    return outside or "wrong" in (result.verdict, result.sometimes)


def compare(results: Results, baseline: Results, *, whole: bool = True) -> Comparison:
    """Compare each cell with the baseline's.

    One shard, which is not the `whole`, cannot tell a missing cell from one that another shard has.
    """
    names = {environment.id: describe(environment) for environment in baseline.environments}
    differences, unchanged, shared, elsewhere = [], 0, 0, 0
    for cell, old, new in _pairs(results, baseline):
        before, after = old.verdict if old else None, new.verdict if new else None
        shared += bool(old and new)
        if new is None and not whole:
            elsewhere += 1
        elif change := classify(old, new):
            differences.append(Difference(change, *cell, before, after, names[old.environment] if old else None))
        elif new is not None:
            unchanged += 1
    differences.sort(key=lambda difference: CHANGES.index(difference.change))
    changes = {difference.change for difference in differences}
    notes = []
    if elsewhere:
        notes.append(
            f"The baseline has {counted(elsewhere, 'cell')} outside this shard; the merged report judges them."
        )
    if unrelated := "missing" in changes and not shared:
        notes.append(
            "No cell of the baseline is in these results, so nothing was compared, and every failure counts as new."
            " Give both runs the same cases, targets, --torch, --python, --env and --with."
        )
    if baseline.incomplete:
        notes.append("The baseline was incomplete: a failure that it did not observe counts as a regression.")
    started = max((run.started for run in baseline.runs), default="")
    return Comparison("regressed" not in changes and not unrelated, started, differences, unchanged, notes)


def regressed_cells(results: Results, baseline: Results) -> list[Cell]:
    """Return the results' own cells that have regressed, which are worth running again."""
    own = {result.cell for result in results.results}
    differences = compare(results, baseline).differences
    return [each.cell for each in differences if each.change == "regressed" and each.cell in own]


def by_change(comparison: Comparison) -> dict[Change, list[Difference]]:
    """Group the differences by their change, the worst first. A change that does not occur is left out."""
    groups: dict[Change, list[Difference]] = defaultdict(list)
    for difference in comparison.differences:
        groups[difference.change].append(difference)
    return dict(groups)


def tally(comparison: Comparison) -> str:
    """Count the changes in words, such as `0 regressed, 2 fixed, 40 unchanged`."""
    counts = {"regressed": 0} | {change.replace("-", " "): len(each) for change, each in by_change(comparison).items()}
    return ", ".join(f"{count:,} {name}" for name, count in [*counts.items(), ("unchanged", comparison.unchanged)])


class Dropped(NamedTuple):
    """This is a target, a release or a test that the baseline had, and these results lack."""

    kind: Literal["target", "release", "test"]
    name: str
    cases: list[str]
    cells: int

    @property
    def account(self) -> str:
        return f"has no result now, in place of {counted(self.cells, 'cell')}."


def noteworthy(comparison: Comparison) -> list[Difference]:
    """Return the changed cells that have a result, the worst first.

    A `new` cell is among them only if it fails, which is how earlier releases of triton-compat stored a new failure.
    """
    told = (each for each in comparison.differences if each.change != "still-failing")
    return [each for each in told if each.after and (each.change != "new" or STANDING[each.after] == "fails")]


def dropped(results: Results) -> list[Dropped]:
    """Return what the baseline had and the results lack. Each cell counts once, under the widest thing that is gone."""
    targets, environments = {each.target for each in results.results}, {each.id for each in results.environments}
    cases: dict[tuple[Literal["target", "release", "test"], str], list[str]] = defaultdict(list)
    for each in results.comparison.differences if results.comparison else ():
        if each.after is not None:
            continue
        if each.target not in targets:
            cases["target", each.target].append(each.case)
        elif each.environment not in environments:
            cases["release", each.against or each.environment].append(each.case)
        else:
            file, separator, name = each.case.partition("::")
            cases["test", file + separator + name.partition("[")[0]].append(each.case)
    found = [Dropped(*key, list(dict.fromkeys(own)), len(own)) for key, own in cases.items()]
    return sorted(found, key=lambda each: ("target", "release", "test").index(each.kind))


def counterparts(environment: Environment, baseline: Results) -> list[Environment]:
    """Return the baseline's environments to compare an environment with, the best first.

    They are those of its own column, however that has moved, or else the newest build of its series that is no newer.
    """
    newest_first = environments_in_order(baseline)[::-1]
    same = [each for each in newest_first if each.id == environment.id or each.column == environment.column]
    if same:
        return sorted(same, key=lambda each: each.id != environment.id)
    earlier = [each for each in newest_first if _line(each) == _line(environment) and age(each) <= age(environment)]
    if not earlier and environment.kind == "nightly":  # it is left out for as long as it is not ahead of a release
        earlier = [each for each in newest_first if _line(each) == (environment.series, "release", "triton")]
    return [each for each in earlier if age(each) == age(earlier[0])]


def _line(environment: Environment) -> tuple[str, str, str]:
    return environment.series, environment.kind, environment.distribution


def _with_its_triton(environment: Environment, baseline: Results) -> list[Environment]:
    same_kind = [each for each in baseline.environments if each.kind == environment.kind]
    return [each for each in same_kind if each.kind == "nightly" or age(each) == age(environment)]


def _pairs(results: Results, baseline: Results) -> Iterator[tuple[Cell, Result | None, Result | None]]:
    """Yield each cell with its result then and now. Cells that only the baseline has come last."""
    now = {each.cell: each for each in spread(results.results, (each.case for each in baseline.results))}
    then = {each.cell: each for each in spread(baseline.results, (each.case for each in results.results))}
    closest = {each.id: counterparts(each, baseline) for each in results.environments}
    matches = {cell: _first(then, cell, cell.mode, closest[cell.environment]) for cell in now}
    left = {cell: then[cell] for cell in then.keys() - {old.cell for old in matches.values() if old}}
    # A run that has lost its GPU, or gained one, still answers for the case and the target, though with another torch.
    alike = {each.id: closest[each.id] + _with_its_triton(each, baseline) for each in results.environments}
    for cell, old in matches.items():
        if old is None and cell.mode in OTHER_MODE:
            matches[cell] = _first(left, cell, OTHER_MODE[cell.mode], alike[cell.environment])
    compared = {old.cell for old in matches.values() if old}
    yield from ((cell, old, now[cell]) for cell, old in matches.items())
    yield from ((cell, old, None) for cell, old in then.items() if cell not in compared)


def _first(results: dict[Cell, Result], cell: Cell, mode: Mode, environments: list[Environment]) -> Result | None:
    cells = (Cell(cell.case, each.id, cell.target, mode) for each in environments)
    return next((results[each] for each in cells if each in results), None)
