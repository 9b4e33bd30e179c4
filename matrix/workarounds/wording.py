"""Says what a search has tried and found, what was checked, and what the change costs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from triton_compat.core.causes import advice_after
from triton_compat.core.wording import counted, listed
from triton_compat.harness.protocol.changes import TRACED, LaunchSite
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.workarounds import costs, switches
from triton_compat.matrix.workarounds.candidates import SMALLEST_BLOCK, constants_of
from triton_compat.matrix.workarounds.costs import CostReference, seconds_in
from triton_compat.matrix.workarounds.edits import edits, in_words, place
from triton_compat.matrix.workarounds.harm import Harm
from triton_compat.matrix.workarounds.search import MOST_TRIALS, Search
from triton_compat.matrix.workarounds.trials import Trial, TrialRequest, outcome, suspected_launches

_MOST_ALTERNATIVES = 3


def nothing_found(search: Search, refused: Sequence[str], good: CostReference | None) -> Iterator[str]:
    """Yield what is left to do when no change has worked. The advice leaves out what was tried."""
    failure = search.furthest.result.failure
    assert failure is not None
    none_held = f"None of {counted(len(search.tried), 'change')} made the case hold"
    none_held += " and was seen to do no harm." if refused else "."
    yield f"No workaround was found. {none_held if search.tried else 'There was no change to try for this failure.'}"
    yield from refused
    yield from _limit(search)
    if good:
        yield f"Another release works: {good.where}, the verdict is `{good.result.verdict}` with no change."
    names = {change.name for changes in search.tried for change in changes}
    yield f"Try: {advice_after(failure, names)}"
    constants = constants_of(suspected_launches(search.furthest))
    if (failure.kernel or search.tried) and (rest := sorted(constants.keys() - names)):
        rule = f"The search flips flags. Where a size may matter, it halves powers of two, down to {SMALLEST_BLOCK}."
        yield f"Not tried: another value of {listed(rest)}.{'' if search.is_cut_short else f' {rule}'}"


def objections(harm: Harm, known: Sequence[LaunchSite]) -> Iterator[str]:
    """Yield each change that helped and is not recommended, with the reason."""
    for changes, review in harm.reviews.items():
        if objection := review.objection:
            title = "Harmful" if objection.is_seen else "Unverified"
            yield f"{title}: {', and '.join(in_words(changes, known))}. It helps, but {objection.reason.rstrip('.')}."


def _limit(search: Search) -> list[str]:
    return [f"The search ended at its limit of {MOST_TRIALS} changes."] if search.is_cut_short else []


def tried(trial: Trial, unchanged: Trial, known: Sequence[LaunchSite]) -> str:
    launches = [*trial.launches, *known]
    is_same = trial.result.failure is not None and outcome(trial.result) == outcome(unchanged.result)
    seen = "it fails as before" if is_same else outcome(trial.result)
    return f"  Tried to {', and '.join(in_words(trial.changes, launches))}: {seen}"


def answer(working: Trial) -> Iterator[str]:
    """Yield the change as sentences and, where possible, as a diff."""
    yield "Workaround:"
    for edit in edits(working.changes, working.launches):
        where = f"{place(edit.file, edit.line)}: " if edit.file else ""
        yield f"  {where}{', and '.join(edit.sentences)}."
        yield from (f"    {line.expandtabs(4)}" for line in edit.diff)
    for effect in dict.fromkeys(switches.effect(each) for each in working.changes if each.kind == "switch"):
        yield f"    Set it before the program starts. {effect}"


def checked(working: Trial, gpu: Gpu | None, request: TrialRequest) -> Iterator[str]:
    """Yield what was observed with the change, and what was not."""
    result = working.result
    if gpu is None:
        yield (
            f"Checked: with this change, the case's kernels compile for {result.target} and fit. "
            "Nothing ran on a GPU, so neither its numbers nor its time there were checked."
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
    reduced = {name: list(_reductions(working, name, references)) for name in sorted(kernels)}
    for name, own in reduced.items():
        yield from (f"Cost: {name} has {each}, which may be slower." for each in own)
    told: set[str] = set()
    for reference in references:
        lost = costs.losses(working.result, [reference.result])
        for name in (each for each in lost if each not in told and (lost[each] or each in kernels)):
            none = f"no {'other ' if reduced.get(name) else ''}sign of being slower"
            has = ", ".join(each.text for each in lost[name]) or none
            yield f"Cost: against its binary {reference.where}, {name} has {has}."
        told |= lost.keys()
    for name, kernel in {each.name: each for each in working.result.kernels if not each.failure}.items():
        if name in kernels and name not in told and (code := kernel.code):
            facts = [f"{code.tensor_cores} instructions"] if code.tensor_cores else []
            facts += [f"loads of {code.load_bits} bits"] if code.load_bits else []
            facts += [] if kernel.spills is None else [f"{4 * kernel.spills:,} bytes of spills"]
            shown = f" With it: {listed(facts)}." if facts else ""
            yield f"Cost: {name} has no binary without the change, so nothing was compared.{shown}"


def _reductions(working: Trial, kernel: str, references: Sequence[CostReference]) -> Iterator[str]:
    """Yield the stages and sizes that the change lowers, against the first reference that has the kernel."""
    before = next((it.result for it in references if any(each.name == kernel for each in it.result.kernels)), None)
    for name, (was, now) in costs.reductions(working.result, before, kernel).items() if before else ():
        what = "a shallower pipeline" if name == "num_stages" else "smaller tiles"
        yield f"{what}, with {name}={now} in place of {was}"


def alternatives(working: Trial, others: Sequence[Trial], search: Search) -> Iterator[str]:
    """Yield the other changes that work, each with what it loses against the answer."""
    for other in others[:_MOST_ALTERNATIVES]:
        seconds, best = seconds_in(other.result), seconds_in(working.result)
        lost = [each.text for own in costs.losses(other.result, [working.result]).values() for each in own]
        lost[:0] = [f"{seconds / best:.2f} times the time"] if seconds and best else []
        words = ", and ".join(in_words(other.changes, other.launches))
        yield f"Also works: {words}{', with ' + ', '.join(lost) if lost else ''}."
    yield from _limit(search)


def harmless(working: Trial, harm: Harm) -> Iterator[str]:
    """Yield what shows that the change does no harm, and where it was not tried."""
    review = harm.reviews[working.changes]
    if review.interpreter:
        yield (
            f"Checked: in the interpreter of {review.interpreter}, each launch whose constants change gave the same"
            " results as before, on the case's data and on random data. Other shapes may differ."
        )
    if tried := [now for _, now in review.others if TRACED not in now.notes]:
        rest = [each for each in tried if each.standing != "holds"]
        yield (
            f"Checked: the change was tried on {counted(len(tried), 'other case')} that it may reach on this release"
            f" and card, and broke none.{' These hold neither with it nor without it:' if rest else ''}"
        )
        yield from (f"  {result.case}: {outcome(result)}" for result in rest)
    if traced := [each.case for each in (working.result, *(now for _, now in review.others)) if TRACED in each.notes]:
        yield (
            f"Not checked: torch.compile launches the kernel in {listed(traced)}, where the change could not be made."
            " Run those again after the edit."
        )
    if elsewhere := harm.reach.elsewhere(working.changes):
        yield (
            f"Not checked: it may also reach {counted(len(elsewhere), 'cell')} of other releases, cards or commands."
            " Run those again after the edit."
        )
