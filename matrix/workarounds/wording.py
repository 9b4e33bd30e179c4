"""Says what a search has tried and found, what was checked, and what the change costs."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path

from triton_compat.core.causes import CAUSES, advice_after
from triton_compat.core.model import Result
from triton_compat.core.wording import counted, first_line, listed
from triton_compat.harness.protocol.changes import LaunchSite
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.workarounds import costs, switches
from triton_compat.matrix.workarounds.costs import CostReference, seconds_in
from triton_compat.matrix.workarounds.edits import edits, in_words
from triton_compat.matrix.workarounds.search import MOST_TRIALS, Search, is_fixed
from triton_compat.matrix.workarounds.trials import Trial, TrialRequest, suspected_launches

_MOST_ALTERNATIVES = 3


def nothing_found(search: Search, unchanged: Trial, good: CostReference | None) -> Iterator[str]:
    """Yield what is left to do when no change has worked. The advice leaves out what was tried."""
    failure = unchanged.result.failure
    assert failure is not None
    none_held = f"None of {counted(len(search.tried), 'change')} made the case hold."
    yield f"No workaround was found. {none_held if search.tried else 'No launch option bears on this failure.'}"
    yield from _limit(search)
    if good:
        yield f"Another release works: {good.where}, the verdict is `{good.result.verdict}` with no change."
    names = {change.name for changes in search.tried for change in changes}
    yield f"Try: {advice_after(failure, names)}"
    fixed = {
        name for launch in suspected_launches(unchanged) for name in (*launch.passed, *chain(*launch.configurations))
    }
    if CAUSES[failure.cause].tunable and (sizes := sorted(it for it in fixed - names if "BLOCK" in it.upper())):
        yield f"Not tried: a smaller {listed(sizes)}. A block is halved only if the grid then grows, and not below 16."


def _limit(search: Search) -> list[str]:
    return [f"The search ended at its limit of {MOST_TRIALS} changes."] if search.is_cut_short else []


def outcome(result: Result) -> str:
    detail = result.failure.message if result.failure else result.notes[0] if result.standing == "unknown" else ""
    return f"{result.verdict} ({first_line(detail, 120)})" if detail else result.verdict


def tried(trial: Trial, unchanged: Trial, known: Sequence[LaunchSite]) -> str:
    launches = [*trial.launches, *known]
    is_same = trial.result.failure is not None and outcome(trial.result) == outcome(unchanged.result)
    seen = "it fails as before" if is_same else outcome(trial.result)
    return f"  Tried to {', and '.join(in_words(trial.changes, launches))}: {seen}"


def answer(working: Trial) -> Iterator[str]:
    """Yield the change as sentences and, where possible, as a diff."""
    yield "Workaround:"
    for edit in edits(working.changes, working.launches):
        place = f"{_near(edit.file)}:{edit.line}: " if edit.file else ""
        yield f"  {place}{', and '.join(edit.sentences)}."
        yield from (f"    {line.expandtabs(4)}" for line in edit.diff)
    for effect in dict.fromkeys(switches.effect(each) for each in working.changes if each.kind == "switch"):
        yield f"    Set it before the program starts. {effect}"


def _near(file: str) -> str:
    return os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file


def checked(working: Trial, gpu: Gpu | None, request: TrialRequest) -> Iterator[str]:
    """Yield what was observed with the change, and what was not."""
    result = working.result
    if gpu is None:
        yield (
            f"Checked: with this change, the case's kernels compile for {result.target} and fit. "
            "Nothing ran on a GPU, so neither the numbers nor the time were checked."
        )
        if result.verdict == "partial":
            yield f"The case is partial, so there may be kernels that it did not reach: {listed(result.notes, 1)}"
    elif request.trusted:
        yield (
            f"Checked: with this change, the case passed twice on {gpu.name}, "
            f"and its launches gave the results that {request.trusted.label} gives."
        )
    elif request.stored:
        yield f"Checked: with this change, its launches ran twice on {gpu.name}. No other release has checked them."
    elif result.outputs:
        outputs = counted(len(result.outputs), "output")
        yield f"Checked: with this change, the case passed twice on {gpu.name}, with its {outputs} within tolerance."
    else:
        yield (
            f"Checked: with this change, the case passed twice on {gpu.name}. "
            "The numbers were checked only as far as the test's own assertions go."
        )


def signs(working: Trial, kernels: Collection[str], references: Sequence[CostReference]) -> Iterator[str]:
    """Yield the signs that these kernels have become slower, and those of any other kernel that has one.

    Each kernel is compared with the first reference that has a binary of it.
    """
    told: set[str] = set()
    for reference in references:
        lost = costs.losses(working.result, [reference.result])
        for name in (each for each in lost if each not in told and (lost[each] or each in kernels)):
            has = ", ".join(each.text for each in lost[name]) or "no sign of being slower"
            yield f"Cost: against its binary {reference.where}, {name} has {has}."
        told |= lost.keys()
    for name, kernel in {each.name: each for each in working.result.kernels if not each.failure}.items():
        if name in kernels and name not in told and (code := kernel.code):
            facts = [f"{code.tensor_cores} instructions"] if code.tensor_cores else []
            facts += [f"loads of {code.load_bits} bits"] if code.load_bits else []
            facts += [] if kernel.spills is None else [f"{4 * kernel.spills:,} bytes of spills"]
            shown = f" With it: {listed(facts)}." if facts else ""
            yield f"Cost: {name} has no binary without the change, so nothing was compared.{shown}"


def alternatives(working: Trial, others: Sequence[Trial], search: Search) -> Iterator[str]:
    """Yield the other changes that work, each with what it loses against the answer."""
    for other in others[:_MOST_ALTERNATIVES]:
        seconds, best = seconds_in(other.result), seconds_in(working.result)
        lost = [each.text for own in costs.losses(other.result, [working.result]).values() for each in own]
        lost[:0] = [f"{seconds / best:.2f} times the time"] if seconds and best else []
        words = ", and ".join(in_words(other.changes, other.launches))
        yield f"Also works: {words}{', with ' + ', '.join(lost) if lost else ''}."
    yield from _limit(search)


def other_cases(now: Sequence[Result], before: Sequence[Result]) -> Iterator[str]:
    """Yield how the other matching cases do with the change, since an edit reaches all that launch the kernel."""
    rest = [new for new, old in zip(now, before, strict=True) if not is_fixed(new, old)]
    yield f"With this change, {len(now) - len(rest)} of {counted(len(now), 'other matching case')} hold too."
    for result in rest:
        yield f"  {result.case}: {outcome(result)}"
