"""Decides `--max-slowdown`, by which no environment's total time in kernels may rise by more than a percentage."""

from __future__ import annotations

from collections.abc import Iterator

from triton_compat.core.model import Results, Speed, SpeedGate, Standing, Total
from triton_compat.core.wording import counted, listed
from triton_compat.reports.analysis import speed
from triton_compat.reports.analysis.selection import matching
from triton_compat.reports.analysis.standing import Assessment, weigh

_NOTHING = "No time was compared. That takes a GPU, and a second release, a baseline with another release or --against."


def standing(times: Total, percent: float) -> Standing:
    """Return whether a total keeps to the limit, which is `unknown` if the limit lies within its margin."""
    allowed = times.before * percent / 100
    if not times.before:
        return "unknown"
    if times.rise - times.margin > allowed:
        return "fails"
    return "holds" if times.rise + times.margin <= allowed else "unknown"


def check(results: Results, percent: float, *, whole: bool = True) -> SpeedGate:
    """Decide the gate from `results.speeds`. One shard, which is not the `whole`, has only a part of each total."""
    if not whole:
        return SpeedGate(percent, None, ["The merged report decides."])
    called = speed.names(results)
    over = [
        f"{called[each.environment]} takes {speed.change(each)} more time in kernels than"
        f" {speed.where(each.against[0], called)}."
        for each in results.speeds
        if standing(each, percent) == "fails"
    ]
    if over:
        return SpeedGate(percent, False, over)
    bases = {name for each in results.speeds for name in each.against}
    doubts: list[str] = []
    for column in weigh(results).columns:
        environment = column.environments[0].id
        own = [each for each in results.speeds if each.environment == environment]
        if own or environment not in bases:
            doubts += [f"{called[environment]} {doubt}." for doubt in _doubts(column, own, percent, results)]
    notes = doubts if results.speeds else [_NOTHING]
    return SpeedGate(percent, not notes, notes, no_answer=bool(notes))


def _doubts(column: Assessment, totals: list[Speed], percent: float, results: Results) -> Iterator[str]:
    """Say why an environment's total does not decide the gate.

    A case that does not hold may have kernels that it did not reach, and those could take any time.
    """
    if not totals:
        yield "has no time that could be compared"
    if cases := sorted({cell.case for cell in (*column.failing, *column.unanswered) if cell.mode == "gpu"}):
        yield f"fails or has no answer for {listed(cases, 3)}, so its total is not whole"
    allowed = {case for name in results.allow_unknown for case in matching(name, {it.case for it in column.holding})}
    untimed = [
        (cell.case, each)
        for cell in column.holding
        for each in cell.times
        if each.against and each.before is None and cell.case not in allowed
    ]
    for case, first in untimed[:1]:
        launches = counted(len(untimed), "launch")
        yield f"has {launches} with no time, such as {first.kernel} in {case}, because {first.unclear}"
    for each in (each for each in totals if each.before and standing(each, percent) == "unknown"):
        why = f", because {next(iter(each.unclear))}" if each.unclear else ""
        yield f"may be on either side of the limit at {speed.change(each)}{why}"
