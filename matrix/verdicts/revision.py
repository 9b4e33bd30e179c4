"""The verdicts that take two results to tell: `flaky` from a repeat, `drifted` and `wrong` from other releases."""

from pathlib import Path

from triton_compat.core.model import SEVERITY, Result, Results
from triton_compat.matrix.verdicts.launches import judging
from triton_compat.matrix.verdicts.launches.sides import Trust
from triton_compat.reports.analysis import drift
from triton_compat.reports.folder import baseline_in, is_first_night


def after_repeat(first: Result, second: Result) -> Result:
    if first.verdict == second.verdict:
        return second
    worse = max(first, second, key=lambda result: SEVERITY[result.verdict])
    note = f"It was {first.verdict}, and {second.verdict} when run again"
    worse.notes.append(note)
    if {first.standing, second.standing} == {"holds", "fails"}:
        worse.verdict, worse.sometimes = "flaky", worse.sometimes or worse.verdict
    return worse


def apply_drift(
    results: Results, folder: Path, anchor: str | None = None, baseline: Path | None = None, *, known_good: bool = False
) -> None:
    """An anchor that is `known_good` is trusted against any evidence."""
    baseline = None if baseline is None or is_first_night(baseline, folder) else baseline_in(baseline)
    judging.judge(results, folder, Trust(anchor, known_good), baseline)
    moved = drift.measure(results, folder, anchor, baseline)
    moved |= {result.cell for result in results.results if result.launches and result.launches.drifted}
    for result in results.results:
        if result.verdict in drift.PASSING:
            result.verdict = "drifted" if result.cell in moved else "passed"
