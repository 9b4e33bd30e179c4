"""The last step of `run` and `report`: judge the results, and write the folder."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from triton_compat.reports import drift, junit, markdown, page, slowdown, summary
from triton_compat.reports.baseline import compare, tally
from triton_compat.reports.errors import COMPLETE, GATE_NOT_MET, INCOMPLETE
from triton_compat.reports.folder import load, write
from triton_compat.reports.model import Results
from triton_compat.reports.require import check


@dataclass(frozen=True)
class Published:
    results: Results
    exit_code: int
    reasons: list[str]  # for an exit code other than 0


def publish(
    results: Results,
    folder: Path,
    *,
    baseline: Path | None = None,
    require: str | None = None,
    anchor: str | None = None,
    merged: bool = False,
) -> Published:
    """`baseline` may be `folder` itself. Results that are `merged` must have all their shards; a run need not."""
    whole = merged or not summary.is_lone_shard(results)
    _judge(results, folder, baseline, anchor, whole)
    results.required = None if require is None else check(results, require, whole=whole)
    results.incomplete = summary.gaps(results, whole=whole)
    text = markdown.render(results)
    write(
        folder,
        results,
        {"index.html": page.render(results, folder), "junit.xml": junit.render(results), "summary.md": text},
    )
    if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(step_summary, "a", encoding="utf-8") as file:
            file.write(f"\n{text}")
    unmet = _unmet(results)
    exit_code = INCOMPLETE if results.incomplete else GATE_NOT_MET if unmet else COMPLETE
    return Published(results, exit_code, results.incomplete + unmet)


def _judge(results: Results, folder: Path, baseline: Path | None, anchor: str | None, whole: bool) -> None:
    drift.apply(results, folder, anchor, baseline)
    earlier = None if baseline is None else load(baseline)
    slowdown.apply(results, earlier)
    results.comparison = None if earlier is None else compare(results, earlier, whole=whole)


def _unmet(results: Results) -> list[str]:
    reasons = []
    if (comparison := results.comparison) and not comparison.met:
        reasons.append(" ".join([f"--baseline is not met: {tally(comparison)}.", *comparison.notes]))
    if (required := results.required) and required.met is False:
        reasons.append(" ".join([f"--require {required.specifier!r} is not met.", *required.notes]))
    return reasons
