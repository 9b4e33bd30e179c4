"""Works out the PEP 440 requirement on Triton that the results support, and what it rests on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from triton_compat.core.errors import UsageError
from triton_compat.core.model import Results
from triton_compat.core.ordering import describe, release_of, targets_in_order
from triton_compat.core.wording import counted, listed
from triton_compat.reports.analysis import completeness, speed, summary
from triton_compat.reports.analysis.bounds import Bounds, bounds, untested
from triton_compat.reports.analysis.selection import select_cases
from triton_compat.reports.analysis.standing import Assessment, Standings, advice_on_unknown, left_out, rows_of, weigh


@dataclass(frozen=True)
class Pin:
    requirement: str | None  # None where no release holds
    notes: list[str]  # what it rests on, or why there is none
    caveats: list[str]  # the gist of those notes, in a few words, to show wherever the line is shown
    warning: str | None  # that the project's own requirement admits a failing release; not among the notes
    complete: bool  # whether all that was planned was observed, and either a release holds or every release fails
    advice: list[str]  # the last of the notes: what would let the line admit more


def pin(results: Results, cases: Sequence[str] = (), targets: Sequence[str] = ()) -> Pin:
    """Return the pin for the cases that `cases` name, on the given targets. By default it is for all of both."""
    standings = weigh(results, select_cases(results, cases), _select_targets(results, targets))
    limits, releases = bounds(standings, results), standings.releases.values()
    admitted = {version: standings.releases[version] for version in limits.admitted}
    lacking = completeness.doubts(results) + completeness.machine_faults([c for each in releases for c in each.cells])
    notes = list(_rests_on(admitted, limits, results) if admitted else _conflicts(standings))
    notes += [line for version, release in standings.releases.items() for line in release.why_not_holding(version)]
    notes += [*left_out(releases), *_not_covered(results), *lacking]
    advice = advice_on_unknown(releases)
    if admitted and (gaps := [each for each in untested(standings, results) if each > min(standings.releases)]):
        advice.append(
            f"Not tested, so not admitted: {listed(gaps, 20)}. Add --fill to test them, which shortens the line if they"
            " hold."
        )
    whole = not lacking and not any(release.error for release in releases)
    return Pin(
        requirement=limits.specifier and f"triton{limits.specifier}",
        notes=notes + advice,
        caveats=list(_caveats(standings, list(admitted.values()), results, whole)) if admitted else [],
        warning=_against_own_requirement(results, standings),
        complete=whole and (bool(admitted) or {release.standing for release in releases} == {"fails"}),
        advice=advice,
    )


def _select_targets(results: Results, names: Sequence[str]) -> set[str]:
    known = targets_in_order(results)
    for name in names:
        if name not in known:
            raise UsageError(f"these results have no cell for {name}; their targets: {listed(known) or 'none'}")
    return set(names or known)


def _rests_on(admitted: dict[Version, Assessment], limits: Bounds, results: Results) -> Iterator[str]:
    rows = {row for release in admitted.values() for row in release.held}
    targets = [target for target in targets_in_order(results) if any(row.target == target for row in rows)]
    yield f"Rests on {counted(len({row.case for row in rows}), 'case')} for {listed(targets)}."
    by_depth: dict[str, list[Version]] = defaultdict(list)
    for version, release in admitted.items():
        by_depth[_depth(release)].append(version)
    yield from (f"{depth}: {listed(versions)}." for depth, versions in by_depth.items())
    if sampled := _sampled(list(admitted.values()), results):
        yield f"Only a sample of the {sampled} was tried, and the others may fail."
    if limits.cut_off:
        yield (
            f"These hold too, and are left out: {listed(limits.cut_off)}. The index did not list every release, so a"
            " range might admit one that was not tested."
        )
    yield from (_torch_of(version, release) for version, release in admitted.items())


def _caveats(standings: Standings, admitted: list[Assessment], results: Results, whole: bool) -> Iterator[str]:
    if not whole:
        yield "from incomplete results"
    if any(_ran(release) != len(release.held) for release in admitted):
        yield "in part compiled only" if any(map(_ran, admitted)) else "compiled only"
    if sampled := _sampled(admitted, results):
        yield f"sampled {sampled}"
    if accepted := {case for release in admitted for case in release.accepted_cases}:
        yield f"accepts {counted(len(accepted), 'unknown case')}"
    slower = speed.markedly_slower(results, (cell for each in standings.releases.values() for cell in each.cells))
    yield from (slower[each.id] for release in admitted for each in release.environments if each.id in slower)
    if unknown := [version for version, release in standings.releases.items() if release.standing == "unknown"]:
        yield f"no answer for {listed(unknown, 4)}"


def _sampled(admitted: list[Assessment], results: Results) -> str:
    """Return what only a sample was taken of, such as "cases", or else an empty string."""
    configurations = any(cell.sampled for release in admitted for cell in release.holding)
    return " and ".join(["cases"] * bool(summary.cases_left_out(results)) + ["configurations"] * configurations)


def _ran(release: Assessment) -> int:
    """Count the rows that held on a GPU."""
    return len(rows_of(cell for cell in release.holding if cell.mode == "gpu"))


def _depth(release: Assessment) -> str:
    ran, held = _ran(release), len(release.held)
    if not ran:
        return "Compiled only, never run"
    if ran == held:
        return "Run on a GPU"
    return f"Run on a GPU for {ran:,} of {held:,} cases and targets, and compiled only for the rest"


def _torch_of(version: Version, release: Assessment) -> str:
    held_in = {cell.environment for cell in release.holding}
    tested = dict.fromkeys(
        f"{each.torch}{' (which does not declare it)' if each.declared is False else ''}"
        for each in release.environments
        if each.id in held_in
    )
    paired = next((each.paired_torch for each in release.environments if each.paired_torch), None)
    partner = f"goes with torch {paired}, and " if paired else ""
    return f"{version} {partner}was tested with torch {listed(tested)}."


def _conflicts(standings: Standings) -> Iterator[str]:
    """Say why no release holds. If all fail, name the cases that hold nowhere, and cases that share no release."""
    releases = standings.releases
    if not releases:
        yield "No release was tested."
        return
    if any(release.standing != "fails" for release in releases.values()):
        yield "No release is known to hold."
        return
    rows = sorted(rows_of(cell for each in releases.values() for cell in (*each.holding, *each.failing)))
    holds_on = {row: frozenset(version for version, each in releases.items() if row in each.held) for row in rows}
    if nowhere := [row for row, versions in holds_on.items() if not versions]:
        yield f"No release holds. These hold on none: {listed(nowhere)}."
    examples = {versions: row for row, versions in reversed(holds_on.items()) if versions}
    conflict = sorted(examples, key=len, reverse=True)
    if not conflict or frozenset.intersection(*conflict):
        return
    for versions in list(conflict):  # leaves a set from which no case can be spared
        others = [each for each in conflict if each != versions]
        if not frozenset.intersection(*others):
            conflict = others
    yield "No release holds for all of these cases, which conflict:"
    yield from (f"{examples[each]} holds only on {listed(sorted(each))}." for each in sorted(conflict, key=min))


def _not_covered(results: Results) -> Iterator[str]:
    yield from summary.possible_failures(results)
    if kernels := summary.unreached(results):
        yield f"No test reached {counted(len(kernels), 'kernel')}: {listed(kernels)}."
    if builds := [describe(each) for each in results.environments if release_of(each) is None]:
        yield f"Not releases, so not counted: {listed(builds)}."
    if any(result.mode == "interpret" for result in results.results):
        yield "Interpret mode says nothing of a release's compiler, so its cells are not counted."


def _against_own_requirement(results: Results, standings: Standings) -> str | None:
    """Return a warning if the project's own requirement on Triton admits a release that fails."""
    text = next((run.requirement for run in reversed(results.runs) if run.requirement), None)
    if text is None:
        return None
    try:
        specifier = Requirement(text if text[0].isalpha() else f"triton{text}").specifier
    except InvalidRequirement:
        return None
    failing = [version for version, release in standings.releases.items() if release.failing and version in specifier]
    if not failing:
        return None
    return (
        f"The project's own requirement, {text}, admits {counted(len(failing), 'failing release')}: {listed(failing)}."
    )
