"""Makes the cell of a case of `run`, from what its process saw and from the results of its launches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from triton_compat.core.model import Failure, Kernel, Launches, LaunchSummary, Result, Tensors
from triton_compat.core.wording import counted, listed
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix.launches import cells
from triton_compat.matrix.launches.judging import Trust
from triton_compat.matrix.verdicts import summaries, verdict
from triton_compat.matrix.verdicts.facts import Facts
from triton_compat.matrix.verdicts.recorded import launches_in
from triton_compat.matrix.verdicts.writer import shorten

_MOST_NOTES = 5
_TORCH = (
    "Every launch gives the same result on the other releases, so this points at torch.compile and not at Triton."
    " Run the case without torch.compile, and with another `--torch`."
)
_EVERYWHERE = "It is wrong on every release that ran it, so suspect the kernels' logic or the test before the compiler."
_PERHAPS_TORCH = " If it passes without torch.compile, suspect torch, and try another `--torch`."
_SAME_BUT_WRONG = "Its tries agree on the data of its first call, but the test's check fails"
_OVERRULED = ("passed", "compiled", "partial")  # any other verdict says more than that a kernel gave another result


@dataclass(frozen=True)
class Ended:
    """This is a case on one release, as its own process saw it."""

    result: Result
    launches: dict[str, Launch]  # by id, with the counts of their calls
    covered: set[str]  # the ids of the launches whose output the test has checked
    made: dict[str, str]  # the kernel of each launch that ran to its end

    @classmethod
    def of(cls, result: Result, facts: Facts, root: str) -> Ended:
        launches = {each.id: each for each in launches_in(facts, lambda file: shorten(file, root))}
        made = {key: each.name for key, each in launches.items() if not (each.failed or each.ahead)}
        ran = [each.kernel.name for each in verdict.kernels_of(facts) if each.reached == "launched"]
        is_referenced = any(each.reference_error is not None for each in result.outputs)
        unrecorded = [] if launches or is_referenced else ran
        return cls(
            result,
            launches,
            {launch for event in facts.all(events.Covered) for launch in event.launches},
            made | {name: name for name in unrecorded},
        )


class OfLaunch(NamedTuple):
    launch: Launch
    result: Result | None  # None if its process ended before it was tried
    referenced: bool


def cell(ended: Ended, launches: Sequence[OfLaunch], *, compares: bool, trust: Trust) -> Result:
    """Return the case's cell, with what its launches showed.

    `compares` says that there are other releases. A launch that was not judged then costs the answer, unless the test
    has checked its output.
    """
    own = _with_children(ended.result, launches)
    if own.verdict == "untested" or not (launches or ended.made):
        return own
    results = [_beside_the_test(own, each) for each in launches]
    ids = [each.launch.id for each in launches]
    offered = set(ids)
    unseen = {key: name for key, name in ended.made.items() if key not in offered}
    results += [_unjudged(own, name, f"A launch of {name} could not be followed") for name in unseen.values()]
    covered = [each.referenced or key in ended.covered for key, each in zip(ids, launches, strict=True)]
    covered += [key in ended.covered for key in unseen]
    open_ones = [
        each for each, is_covered in zip(results, covered, strict=True) if each.standing == "unknown" and not is_covered
    ]
    wrong = [each for each in results if each.verdict == "wrong"]
    overrun = next((each for each in wrong if not each.found("wrong")), None)
    counts = cells.counts(results)
    result = replace(own, launches=counts, kernels=[_marked(each, results, own) for each in own.kernels])
    is_doubted = own.verdict in ("wrong", "flaky") and not (wrong and trust.passed)
    result.launch_list = _listed(ended, launches, results, is_doubted)
    if first := overrun or (wrong[0] if wrong and own.verdict in _OVERRULED else None):
        counts.overruled = None if overrun else own.verdict
        result.verdict, result.failure = "wrong", first.failure
    elif own.verdict == "passed" and open_ones and (compares or ended.result.idle):
        result.verdict, counts.case_passed = "partial", True
    elif own.verdict == "passed" and counts.drifted:
        result.verdict = "drifted"
    elif own.failure and own.verdict == "wrong" and wrong:
        result.failure = _traced(own.failure, wrong)
    elif own.failure and own.verdict == "wrong" and _only_torch_differs(launches, counts, compares):
        result.failure = replace(own.failure, advice=_TORCH)
    elif own.failure and own.verdict == "wrong" and not trust.passed and len(trust.failed) > 1:
        is_compiled = any(each.launch.generated for each in launches)
        result.failure = replace(own.failure, advice=_EVERYWHERE + _PERHAPS_TORCH * is_compiled)
    told = [each.message for each in counts.findings if not (result.failure and each.message == result.failure.message)]
    reasons = list(dict.fromkeys(each.notes[0] for each in (*open_ones, *results) if each.standing == "unknown"))
    if len(reasons) > _MOST_NOTES:
        reasons[_MOST_NOTES:] = [
            f"{counted(len(reasons) - _MOST_NOTES, 'more reason')} kept a launch from being judged"
        ]
    others = sum(each.other_calls for each in ended.launches.values())
    sampled = [f"Its launches are a sample: {cells.other_calls(others)}"] if others else []
    first_notes = reasons if result.verdict != own.verdict else []
    result.notes = list(dict.fromkeys([*first_notes, *own.notes, *told, *reasons, *sampled]))
    return result


def _listed(
    ended: Ended, launches: Sequence[OfLaunch], results: Sequence[Result], is_doubted: bool
) -> list[LaunchSummary]:
    """Sum up every launch. `results` begins with those of `launches`, and the case's other launches were not tried.

    A launch that agrees may be wrong on every release, or on the data of a later call. So a failed check outranks that
    agreement, unless another launch accounts for the failure.
    """
    found = {key: summaries.as_observed(launch, ended.result.mode) for key, launch in ended.launches.items()}
    wrong = [each for each in ended.result.kernels if each.verdict == "wrong"]
    for tried, result in zip(launches, results, strict=False):
        launch = ended.launches.get(key := tried.launch.id, tried.launch)
        if launch.failed and result.verdict != "wrong":
            continue
        found[key] = summary = summaries.as_tried(launch, result)
        is_blamed = any(_is_try_of(each, kernel, ended.result) for each in result.kernels for kernel in wrong)
        if result.verdict != "wrong" and is_blamed:
            found[key] = replace(summary, outcome="wrong", text="The test's check fails with this configuration")
        elif is_doubted and summary.outcome == "agrees":
            found[key] = replace(summary, outcome="unjudged", text=_SAME_BUT_WRONG)
    return list(found.values())


def _traced(failure: Failure, wrong: Sequence[Result]) -> Failure:
    """Trace a failed check to the launches that are wrong. Of several kernels, none is named for the check."""
    found = [each.failure for each in wrong if each.failure]
    kernels = dict.fromkeys((each.kernel, each.kernel_file) for each in found)
    names = dict.fromkeys(name for name, _ in kernels)
    advice = (
        f"The comparison of launches finds wrong results in {listed(names)}. `triton-compat workaround` searches for"
        " launch options that avoid them, and `triton-compat reproduce` writes a file that shows the first."
    )
    if len(kernels) > 1:
        return replace(failure, kernel=None, kernel_file="", config=None, advice=advice)
    first = found[0]
    return replace(failure, kernel=first.kernel, kernel_file=first.kernel_file, config=first.config, advice=advice)


def _only_torch_differs(launches: Sequence[OfLaunch], counts: Launches, compares: bool) -> bool:
    agree = compares and counts.compared == counts.seen and not (counts.wrong or counts.drifted)
    return agree and any(each.launch.generated for each in launches)


def _with_children(own: Result, launches: Sequence[OfLaunch]) -> Result:
    """Add the kernels of the processes that the case has started, which are known from their tries alone."""
    names = {kernel.name for kernel in own.kernels}
    theirs = [each.result for each in launches if each.result and each.launch.name not in names]
    if launches and own.idle and own.verdict == "untested":
        own = replace(own, verdict="passed", notes=[], idle=False)
    return replace(own, kernels=[*own.kernels, *cells.kernels([each for each in theirs if each.kernels])])


def _beside_the_test(own: Result, tried: OfLaunch) -> Result:
    """Return a launch's result in the light of the test.

    The case has made this launch itself, so a try that fails otherwise than by its numbers says nothing.
    """
    name, result = tried.launch.name, tried.result
    if result is None or (result.standing != "holds" and result.verdict != "wrong" and not _was_run(result)):
        detail = result and (result.failure.message if result.failure else next(iter(result.notes), None))
        why = f"{name} could not be tried on copies of its data: {detail or 'its process ended first'}"
        return _unjudged(own, name, why, result.launches.tensors if result and result.launches else [])
    if result.launches and result.standing == "unknown":
        return replace(result, launches=replace(result.launches, unjudged=[name]))
    is_sound = result.standing == "holds" or (result.failure and result.failure.cause == "miscompiled")
    if tried.referenced and own.verdict == "passed" and is_sound:  # the reference has judged it
        kernels = [replace(each, verdict="passed") for each in result.kernels]
        return replace(result, verdict="passed", failure=None, kernels=kernels, launches=Launches(1, None, compared=1))
    return result


def _was_run(result: Result) -> bool:
    return result.launches is not None and result.standing != "fails"


def _unjudged(own: Result, name: str, why: str, tensors: Sequence[Tensors] = ()) -> Result:
    launches = Launches(1, None, unjudged=[name], tensors=list(tensors))
    return replace(own, verdict="partial", kernels=[], notes=[why], launches=launches)


def _is_try_of(tried: Kernel, kernel: Kernel, own: Result) -> bool:
    """Tell whether a try's binary is this one of the case. Only a namesake in the case makes the file matter."""
    if (tried.name, tried.config) != (kernel.name, kernel.config):
        return False
    return tried.file == kernel.file or all(
        each.file == kernel.file for each in own.kernels if each.name == kernel.name
    )


def _marked(kernel: Kernel, results: Sequence[Result], own: Result) -> Kernel:
    """Return the kernel as `wrong` if a try found it so, and with the compile time of a try that compiled it first."""
    tried = [each for result in results for each in result.kernels if _is_try_of(each, kernel, own)]
    is_wrong = any(each.verdict == "wrong" for each in tried)
    seconds = kernel.compile_seconds or next(filter(None, (each.compile_seconds for each in tried)), None)
    return replace(kernel, verdict="wrong" if is_wrong else kernel.verdict, compile_seconds=seconds)
