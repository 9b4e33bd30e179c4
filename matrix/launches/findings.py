"""Turns what `judging.py` concludes about one launch into its result on each side."""

from __future__ import annotations

from msgspec.structs import replace

from triton_compat.core.model import OLD_VERSION, Finding, Launches, Result, config_text
from triton_compat.core.wording import percent
from triton_compat.matrix.launches.judging import Conclusion, Trust, judge
from triton_compat.matrix.launches.measures import Measures
from triton_compat.matrix.launches.places import source_of_kernel


def results(measures: Measures, trust: Trust) -> dict[str, Result]:
    """Return the result on each side, as if the launch were a case.

    One that holds and has `launches.compared` at 0 had nothing to be compared with.
    """
    conclusions = judge(measures, trust)
    found = {}
    for side, result in measures.results.items():
        if measures.unfit:
            found[side] = without_answer(result, f"{measures.launch.name} was not run, because {measures.unfit}")
        elif side in measures.ran:
            found[side] = _judged(_ran(measures, side), measures, side, conclusions.get(side))
        elif side in measures.tensors:  # the inputs of a fault
            found[side] = replace(result, launches=Launches(1, None, tensors=[measures.tensors[side]]))
        else:
            found[side] = result
    return found


def without_answer(result: Result, why: str) -> Result:
    """Make a result that holds `partial`, because it does not show what was asked."""
    if result.standing != "holds":
        return result
    launches = Launches(1, None, unjudged=[kernel.name for kernel in result.kernels[:1]])
    return replace(result, verdict="partial", notes=[why, *result.notes], launches=launches)


def unless_blank(result: Result, measures: Measures, calls: int) -> Result:
    """Take the answer from a launch that read only integer zeros, and was called once.

    If its later calls had nothing but zeros too, it has been tried on the data that the program really has.
    """
    if not measures.examined.blank or calls > 1:
        return result
    return without_answer(
        result, f"{measures.launch.name} read nothing but integers that were zero, which shows little"
    )


def _ran(measures: Measures, side: str) -> Result:
    group = next(group for group, sides in measures.groups.items() if side in sides)
    varied = any(measures.deviation(each.apart[group], group).agrees for each in measures.variants.get(group, ()))
    varied |= measures.as_its_sibling
    others = [
        other
        for other in measures.ran
        if other != side and not (measures.race(other) and other not in measures.groups[group])
    ]
    tensors = [measures.tensors[side]] if side in measures.tensors else []
    return replace(measures.results[side], launches=Launches(1, None, int(varied or bool(others)), tensors=tensors))


def _judged(result: Result, measures: Measures, side: str, conclusion: Conclusion | None) -> Result:
    if conclusion is None:
        return result
    assert result.launches is not None
    deviation, kernel, outcome = conclusion.deviation, result.kernels[0], conclusion.outcome
    against = None if conclusion.against == OLD_VERSION else conclusion.against
    distance, explained = (float(f"{figure:.2g}") for figure in (deviation.distance, deviation.explained))
    text = _in_words(conclusion, measures)
    finding = Finding(
        outcome, measures.launch.id, kernel.name, kernel.config, text, deviation.argument, against, distance, explained,
        conclusion.race,
    )  # fmt: skip
    if outcome == "unjudged":
        return without_answer(result, finding.message)
    counts = {"compared": 1, "drifted": int(outcome == "drifted"), "wrong": int(outcome == "wrong")}
    launches = replace(result.launches, findings=[finding], **counts)
    if outcome != "wrong":
        verdict = "drifted" if outcome == "drifted" else result.verdict
        return replace(result, verdict=verdict, notes=[finding.message], launches=launches)
    failure = finding.failure
    failure.kernel_file = kernel.file
    failure.source = source_of_kernel(measures.sides[side].launch)
    failure.launch = next((each.launch for each in launches.tensors), None)
    if conclusion.against == OLD_VERSION:
        failure.advice = "If it differs on the old release too, the edit has changed what the kernel computes."
    launches.overruled = "passed"
    return replace(
        result, verdict="wrong", failure=failure, kernels=[replace(kernel, verdict="wrong")], launches=launches
    )


def _in_words(conclusion: Conclusion, measures: Measures) -> str:
    """Return the words of a finding, which follow the names of the argument and the kernel."""
    deviation = conclusion.deviation
    if conclusion.race:
        other = "in other runs on the same data"
    elif conclusion.options:
        other = f"with {config_text(conclusion.options)}"
    elif conclusion.against == OLD_VERSION:
        other = f"in its {OLD_VERSION}"
    else:
        other = f"on {_name(measures, str(conclusion.against))}"
    text = f"gets other values than {other}: they differ by {percent(deviation.distance)}"
    if conclusion.outcome == "unjudged":
        return f"{text}, but {deviation.why}"
    text += (
        f", and rounding explains {percent(deviation.explained)}"
        if deviation.explained
        else ", and no rounding explains it"
    )
    if conclusion.outcome == "wrong" and not conclusion.race:
        return f"{text}. That result is trusted because {conclusion.reason}"
    return f"{text}. {conclusion.reason}" if conclusion.options else text


def _name(measures: Measures, side: str) -> str:
    """Name a side by its Triton, or by its column if another side has the same Triton."""
    own = measures.sides[side].environment
    shared = sum(each.environment.triton == own.triton for name, each in measures.sides.items() if name != OLD_VERSION)
    return own.column if shared > 1 else str(own.triton)
