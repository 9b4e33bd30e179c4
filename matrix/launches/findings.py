"""What a judgement makes of the result of one launch on one release. Pure functions."""

from __future__ import annotations

from msgspec.structs import replace

from triton_compat.core.model import Failure, Finding, Launches, Result
from triton_compat.core.wording import percent
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix.launches.judging import OLD_VERSION, Judgement
from triton_compat.matrix.launches.places import source_of_kernel


def judged(result: Result, launch: Launch, judgement: Judgement, other: str) -> Result:
    """`result` is of a run to the end, and `other` says in words where the result that it differs from was made."""
    gap, kernel = judgement.gap, result.kernels[0]
    against = None if judgement.against == OLD_VERSION else judgement.against
    figures = (float(f"{figure:.2g}") for figure in (gap.distance, gap.explained))
    text = _in_words(judgement, other)
    finding = Finding(judgement.outcome, launch.id, kernel.name, kernel.config, text, gap.argument, against, *figures)
    if judgement.outcome == "unjudged":
        return without_answer(result, finding.message)
    if judgement.outcome == "drifted":
        launches = Launches(1, None, compared=1, drifted=1, findings=[finding])
        return replace(result, verdict="drifted", notes=[finding.message], launches=launches)
    failure = Failure("miscompiled", "launch", finding.message, f"miscompiled-{kernel.name}")
    failure.kernel, failure.config, failure.source = kernel.name, kernel.config, source_of_kernel(launch)
    if against is None:
        failure.advice = "If it differs on the old release too, the edit has changed what the kernel computes."
    launches = Launches(1, None, compared=1, wrong=1, findings=[finding], overruled="passed")
    kernels = [replace(kernel, verdict="wrong")]
    return replace(result, verdict="wrong", failure=failure, kernels=kernels, launches=launches)


def without_answer(result: Result, why: str) -> Result:
    """What holds so far does not show what was asked."""
    if result.standing != "holds":
        return result
    launches = Launches(1, None, unjudged=[kernel.name for kernel in result.kernels[:1]])
    return replace(result, verdict="partial", notes=[why, *result.notes], launches=launches)


def _in_words(judgement: Judgement, other: str) -> str:
    """Follows the names of the argument and the kernel."""
    gap = judgement.gap
    text = f"gets other values than {other}: they differ by {percent(gap.distance)}"
    if judgement.outcome == "unjudged":
        return f"{text}, but {gap.why}"
    text += f", and rounding explains {percent(gap.explained)}" if gap.explained else ", and no rounding explains it"
    return f"{text}. That result is trusted because {judgement.reason}" if judgement.outcome == "wrong" else text
