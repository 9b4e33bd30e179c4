"""Fills in what the results of earlier releases did not record, from what they did."""

from __future__ import annotations

from triton_compat.core.model import NO_SUCH_TEST, Result, Results


def migrate(results: Results) -> None:
    for result in results.results:
        if result.idle is None:
            result.idle = _was_idle(result)


def _was_idle(result: Result) -> bool:
    """Any further note may have been a limit of compile mode, which leaves it open what the test does on a GPU."""
    if result.verdict == "skipped":
        quiet = len(result.notes) <= 1 and NO_SUCH_TEST not in result.notes and not result.kernel_failed
        return quiet and not (result.failure and result.kernels)
    return result.verdict == "untested" and result.notes == ["The test launched no Triton kernel"]
