"""Fills in what the results of earlier releases did not record, from what they did."""

from __future__ import annotations

from triton_compat.core.model import Result, Results, Topic

_NO_SUCH_TEST = "No selected test has this name"
_BEGINNINGS: dict[Topic, str] = {
    "drift": "Drift: ",
    "slowdown": "Slower: ",
    "jump": "Jump: ",
    "disagreement": "Merged runs disagree",
}


def migrate(results: Results) -> None:
    earlier = {run.id for run in results.runs if not run.records_launches}
    for result in results.results:
        if result.run in earlier:
            result.not_found = _NO_SUCH_TEST in result.notes
            remarks = {topic: [it for it in result.notes if it.startswith(text)] for topic, text in _BEGINNINGS.items()}
            result.remarks = {topic: notes for topic, notes in remarks.items() if notes}
        if result.idle is None:
            result.idle = _was_idle(result)


def _was_idle(result: Result) -> bool:
    """Tell whether an old cell was skipped or launched no kernel, for a reason that would hold on a GPU too.

    Any further note may have been a limit of compile mode, which leaves it open what the test does on a GPU.
    """
    if result.verdict == "skipped":
        quiet = len(result.notes) <= 1 and not result.not_found and not result.kernel_failed
        return quiet and not (result.failure and result.kernels)
    return result.verdict == "untested" and result.notes == ["The test launched no Triton kernel"]
