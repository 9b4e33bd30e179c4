"""A command that writes a report ends with the gates, the summary, and the reasons for its exit code."""

from __future__ import annotations

import sys
from pathlib import Path

from rich.console import Console

from triton_compat.core.model import Results
from triton_compat.matrix.settings import Settings
from triton_compat.reports import folder
from triton_compat.reports.analysis import require
from triton_compat.reports.publish import Published, earlier_results, publish
from triton_compat.reports.render.terminal import print_summary


def check_early(settings: Settings) -> Results | None:
    """Find the mistakes that `judge` would find, before anything is installed, and return the baseline."""
    folder.check_writable(settings.out)
    if settings.require is not None:
        require.parse(settings.require)
    return earlier_results(settings.baseline, settings.out)


def judge(results: Results, settings: Settings) -> Published:
    return publish(
        results,
        settings.out,
        baseline=settings.baseline,
        require=settings.require,
        max_slowdown=settings.max_slowdown,
        allow_unknown=settings.allow_unknown,
    )


def conclude(published: Published, out: Path) -> int:
    """Print the summary and the reasons for the exit code, and return that code."""
    report, reasons = f"Report: {out / 'index.html'}", [f"triton-compat: {reason}" for reason in published.reasons]
    print_summary(published.results, Console(), following=[report, *reasons])
    print(report, flush=True)
    for reason in reasons:
        print(reason, file=sys.stderr)
    return published.exit_code
