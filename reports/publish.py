"""Works out the gates and writes the folder, as the last step of a command that makes a report."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_compat.core.errors import COMPLETE, GATE_NOT_MET, INCOMPLETE
from triton_compat.core.model import Results
from triton_compat.core.secrets import SECRETS
from triton_compat.core.secrets.stored import hide_in_results
from triton_compat.core.wording import counted, listed
from triton_compat.reports.analysis import completeness, jumps, slowdown, speed
from triton_compat.reports.analysis.baseline import by_change, compare, tally
from triton_compat.reports.analysis.max_slowdown import check as check_speed
from triton_compat.reports.analysis.require import check
from triton_compat.reports.folder import LAST_COMPLETE, baseline_for, baseline_in, load, write
from triton_compat.reports.render import junit, markdown, page


@dataclass(frozen=True)
class Published:
    results: Results
    exit_code: int
    reasons: list[str]  # for an exit code other than 0, and the warnings that must not go unseen


def publish(
    results: Results,
    folder: Path,
    *,
    baseline: Path | None = None,
    require: str | None = None,
    max_slowdown: float | None = None,
    allow_unknown: Sequence[str] = (),
    merged: bool = False,
) -> Published:
    """Judge the results by the gates, and write the report into `folder`.

    `baseline` may be `folder` itself. Results that are `merged` must have all their shards, and a single run need not.
    """
    whole = merged or not completeness.is_lone_shard(results)
    results.allow_unknown = list(map(SECRETS.hide_case, allow_unknown)) or results.allow_unknown
    earlier, notices = earlier_results(baseline, folder), []
    if baseline is not None and earlier is None:
        notices.append("Nothing was compared, since --baseline has no results yet. These are the next run's baseline.")
        results.runs[-1].notes += notices
    slowdown.apply(results, earlier)
    speed.apply(results)
    jumps.apply(results)
    results.comparison = None if earlier is None else compare(results, earlier, whole=whole)
    results.required = None if require is None else check(results, require, whole=whole)
    results.max_slowdown = None if max_slowdown is None else check_speed(results, max_slowdown, whole=whole)
    published = _write_report(results, folder, whole, _unmet(results))
    no_answer = any(gate.no_answer for gate in results.gates)
    return Published(results, INCOMPLETE if no_answer else published.exit_code, notices + published.reasons)


def earlier_results(baseline: Path | None, folder: Path) -> Results | None:
    """Load what `publish` will compare with.

    A command that calls this first finds a mistake before it does any work.
    """
    return load(found) if (found := baseline_for(baseline, folder)) else None


def redraw(results: Results, folder: Path, allow_unknown: Sequence[str] = ()) -> Published:
    """Write the report again with the drift and the gates' outcomes that it has, which now decide no exit code."""
    if (names := list(map(SECRETS.hide_case, allow_unknown))) and names != results.allow_unknown:
        results.allow_unknown, whole = names, not completeness.is_lone_shard(results)
        if required := results.required:
            results.required = check(results, required.specifier, whole=whole)
        if gate := results.max_slowdown:
            results.max_slowdown = check_speed(results, gate.percent, whole=whole)
    return _write_report(results, folder, whole=True, unmet=[])


def _unmet(results: Results) -> list[str]:
    reasons = []
    if (comparison := results.comparison) and not comparison.met:
        reasons.append(" ".join([f"--baseline is not met: {tally(comparison)}.", *comparison.notes]))
    if (required := results.required) and required.met is False:
        reasons.append("\n  ".join([f"--require {required.specifier!r} {required.outcome}.", *required.notes]))
    if (gate := results.max_slowdown) and gate.met is False:
        reasons.append("\n  ".join([f"{gate.option} {gate.outcome}.", *gate.notes]))
    return reasons


def _missing(results: Results) -> list[str]:
    cells = by_change(results.comparison).get("missing") if results.comparison else None
    if not cells:
        return []
    cases = listed(dict.fromkeys(each.case for each in cells), 5)
    return [f"Missing: {counted(len(cells), 'cell')} that the baseline observed, of {cases}."]


def _write_report(results: Results, folder: Path, whole: bool, unmet: list[str]) -> Published:
    results = hide_in_results(results)  # every document is drawn from these
    results.incomplete = completeness.gaps(results, whole=whole)
    documents = {
        "index.html": page.render(results, folder),
        "junit.xml": junit.render(results),
        "summary.md": markdown.render(results),
    }
    write(folder, results, documents)
    if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(step_summary, "a", encoding="utf-8") as file:
            file.write(f"\n{documents['summary.md']}")
    kept = [f"The last complete report is kept in {folder / LAST_COMPLETE}."] if baseline_in(folder) != folder else []
    exit_code = INCOMPLETE if results.incomplete else GATE_NOT_MET if unmet else COMPLETE
    return Published(results, exit_code, results.incomplete + kept + _missing(results) + unmet)
