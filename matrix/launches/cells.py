"""Makes the cell of each kernel of `check` or `replay`, from the results of its launches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from triton_compat.core.causes.evidence import COMPILER_STAGES
from triton_compat.core.model import SEVERITY, Kernel, Launches, Mode, Result
from triton_compat.core.wording import counted
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix.verdicts import summaries

BatchKey = tuple[str, str, Mode]  # an environment, a target and a mode
Tries = Mapping[BatchKey, Result]  # of one launch

_MOST_FINDINGS = 3  # of each outcome, in a cell
_MOST_NOTES = 8


def is_proven(launch: Launch, tries: Tries, place: BatchKey) -> bool:
    """Tell whether a failure in this place is the release's. The record may be at fault, unless it works somewhere."""
    failure = tries[place].failure
    if launch.failed or tries[place].verdict == "wrong":
        return True
    if failure is not None and failure.stage in (*COMPILER_STAGES, "load"):
        return any(kernel.verdict in ("passed", "compiled") for result in tries.values() for kernel in result.kernels)
    return any(result.standing == "holds" for other, result in tries.items() if other[2] == place[2])


def unless_in_doubt(launch: Launch, tries: Tries, place: BatchKey, recorded: BatchKey | None) -> Result:
    """Return the launch's result in `place`, or an unknown one if its failure may not be the release's.

    `recorded` is where the program itself made the launch.
    """
    result = tries[place]
    if result.standing != "fails" or result.failure is None:
        return result
    if launch.guessed:
        note = f"On a path that a GPU may never take, it failed: {result.failure.message}"
        return replace(result, verdict="partial", notes=[note])
    worked_here = place == recorded and not launch.failed and result.verdict != "wrong"
    if worked_here or not is_proven(launch, tries, place):
        note = f"The program's own launch worked, so our record of it may be why it fails: {result.failure.message}"
        return replace(result, verdict="untested", failure=None, kernels=[], notes=[note])
    return result


def cell(case: str, launches: Sequence[tuple[Launch, Result]]) -> Result:
    """Return the worst of a kernel's launches in one place, with what all of them showed."""
    launched = {_scalars(launch) for launch, _ in launches if not launch.ahead}
    launches = [(launch, result) for launch, result in launches if not launch.ahead or _scalars(launch) not in launched]
    groups: dict[str | None, list[Result]] = defaultdict(list)
    for launch, result in launches:
        groups[launch.tuning].append(result)
    listing = [summaries.as_tried(launch, result) for launch, result in launches]
    results = [_as_tuned(result, groups[launch.tuning]) if launch.tuning else result for launch, result in launches]
    worst = max(results, key=lambda each: (SEVERITY[each.verdict] * (each.standing != "holds"), _depth(each)))
    notes = list(dict.fromkeys([*worst.notes, *(note for result in results for note in result.notes)]))
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [f"Its other launches have {counted(len(notes) - _MOST_NOTES, 'more note')}"]
    calls, others = (sum(getattr(launch, name) for launch, _ in launches) for name in ("calls", "other_calls"))
    notes.append(f"Distinct launches: {len(launches):,}, from {counted(calls, 'call')}")
    if others:
        notes.append(other_calls(others))
    counted_launches = replace(counts(results), overruled=worst.launches.overruled if worst.launches else None)
    return replace(
        worst,
        case=case,
        kernels=kernels(results),
        notes=notes,
        seconds=round(sum(result.seconds for result in results), 3),
        launches=None if worst.mode == "compile" else counted_launches,
        launch_list=listing,
        idle=False,
    )


def other_calls(count: int) -> str:
    return f"{counted(count, 'more call')} differed from these only in the values of scalars"


def _depth(result: Result) -> int:
    """Rank the launches that hold. One that ran says more than a configuration that was passed over."""
    return ("compiled", "passed", "drifted").index(result.verdict) if result.standing == "holds" else 0


def _scalars(launch: Launch) -> object:
    """Return the values of a launch's arguments and options, without its tensors."""
    return tuple(value for value in (*launch.arguments, *launch.keywords.values()) if "make_tensor(" not in value)


def _as_tuned(result: Result, group: Sequence[Result]) -> Result:
    """Excuse a failure that the autotuner would skip.

    `group` has the configurations that it tried for the same call.
    """
    skippable = result.standing == "fails" and any(kernel.skipped for kernel in result.kernels)
    skipped = skippable and (len(group) == 1 or not all(each.standing == "fails" for each in group))
    result = replace(result, kernels=[replace(kernel, tuned=True, skipped=skipped) for kernel in result.kernels])
    if not skipped or result.failure is None:
        return result
    if len(group) > 1:
        return replace(result, verdict="compiled", failure=None, notes=["The autotuner skips configurations that fail"])
    why = "An autotuner chose this configuration, and here it would have to choose another, which only `run` can try"
    return replace(result, verdict="partial", failure=None, notes=[f"{why}: {result.failure.message}"])


def kernels(results: Sequence[Result]) -> list[Kernel]:
    found: dict[object, Kernel] = {}
    for kernel in (kernel for result in results for kernel in result.kernels):
        key = kernel.name, kernel.file, kernel.signature, repr(kernel.config)
        found[key] = max(found.get(key, kernel), kernel, key=lambda each: SEVERITY[each.verdict])
    return list(found.values())


def counts(results: Sequence[Result]) -> Launches:
    """Add up what the launches showed. One that stores outside a tensor counts as compared, and as wrong."""
    overruns = sum(result.verdict == "wrong" and not result.launches for result in results)
    parts = [result.launches for result in results if result.launches]
    findings = [
        finding
        for outcome in ("wrong", "drifted", "warning")
        for finding in [each for part in parts for each in part.findings if each.outcome == outcome][:_MOST_FINDINGS]
    ]
    return Launches(
        len(results),
        None,
        compared=sum(part.compared for part in parts) + overruns,
        drifted=sum(part.drifted for part in parts),
        wrong=sum(part.wrong for part in parts) + overruns,
        findings=findings,
        unjudged=list(dict.fromkeys(name for part in parts for name in part.unjudged)),
        tensors=[each for part in parts for each in part.tensors][:_MOST_FINDINGS],
    )
