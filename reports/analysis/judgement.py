"""Decides whether a build is good, shows the failure that is being followed, or says nothing about it."""

from typing import Literal

from triton_compat.core.causes import CAUSES
from triton_compat.core.model import Finding, Result
from triton_compat.reports.analysis import speed
from triton_compat.reports.analysis.max_slowdown import standing

Judgement = Literal["good", "bad", "untestable"]
_OF_STANDING: dict[str, Judgement] = {"holds": "good", "fails": "bad", "unknown": "untestable"}


def is_bad_end(result: Result, max_slowdown: float | None = None) -> bool:
    """Tell whether a cell has something to follow.

    A flaky verdict has not, since it would send the search either way.
    """
    fails = result.standing == "fails" and result.verdict != "flaky"
    return fails or result.verdict == "drifted" or judge_time(result, max_slowdown) == "bad"


def judge_time(result: Result, percent: float | None) -> Judgement:
    """Judge a cell's total time in kernels against the build that it was compared with."""
    if percent is None or result.standing != "holds" or any(each.before is None for each in result.times):
        return "untestable"
    return _OF_STANDING[standing(speed.total(result.times), percent)]


def judge(result: Result, bad: Result, max_slowdown: float | None = None) -> Judgement:
    """Judge a build's cell by whether it shows what is wrong with the cell `bad`."""
    if judge_time(bad, max_slowdown) == "bad":
        is_anchor = any(each.against == result.environment for each in bad.times) and result.standing == "holds"
        return "good" if is_anchor else judge_time(result, max_slowdown)
    if bad.verdict == "wrong" != bad.own_verdict:
        return _judge_launch(result, bad.found("wrong")[0])
    if bad.verdict == "drifted":
        launches = [] if _drifted(bad) else bad.found("drifted")
        return _judge_launch(result, launches[0]) if launches else _judge_drift(result, bad)
    if result.standing == "holds" or _compiled_the_kernel(result, bad):
        return "good"
    return "bad" if is_bad_end(result) and same_failure(result, bad) else "untestable"


def same_failure(one: Result, other: Result) -> bool:
    first, second = one.failure, other.failure
    if first is None or second is None:
        return False
    same_line = first.source is not None and first.source == second.source
    if "wrong" in (one.verdict, other.verdict):
        # One fault gives NaN on one run and a wrong number on the next, so the text says little.
        outside = _outside(one), _outside(other)
        return one.verdict == other.verdict and same_line and (not any(outside) or bool(outside[0] & outside[1]))
    if first.kernel != second.kernel or first.cause != second.cause:
        return False
    cause = CAUSES[first.cause]
    return first.group == second.group or cause.compiler_bug or (same_line and not cause.catch_all)


def _judge_launch(result: Result, followed: Finding) -> Judgement:
    """Judge a build by one kernel's launches. A build whose launch could not be judged holds, and yet says nothing."""
    if any(each.kernel == followed.kernel for each in result.found(followed.outcome)):
        return "bad"
    if result.environment == followed.against:
        return "good"
    launched = any(kernel.name == followed.kernel for kernel in result.kernels)
    compared = launched and result.launches is not None and followed.kernel not in result.launches.unjudged
    return "good" if compared and result.standing == "holds" else "untestable"


def _judge_drift(result: Result, bad: Result) -> Judgement:
    followed = _drifted(bad)
    measured = {output.name for output in result.outputs if output.drift is not None}
    if result.standing != "holds":
        return "untestable"
    if followed & _drifted(result):
        return "bad"
    is_anchor = any(output.anchor == result.environment for output in bad.outputs)
    return "good" if is_anchor or followed <= measured else "untestable"


def _drifted(result: Result) -> set[str]:
    return {output.name for output in result.outputs if output.has_drifted}


def _outside(result: Result) -> set[str]:
    return {output.name for output in result.outputs if not output.within}


def _compiled_the_kernel(result: Result, bad: Result) -> bool:
    """Tell whether the kernel that failed to compile now does.

    Even a case that compile mode cannot finish shows that.
    """
    failure = bad.failure
    if result.verdict != "partial" or failure is None or bad.verdict not in ("compile-error", "crash"):
        return False
    verdicts = {kernel.verdict for kernel in result.kernels if kernel.name == failure.kernel}
    return verdicts == {"compiled"}
