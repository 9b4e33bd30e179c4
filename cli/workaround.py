"""`triton-compat workaround` finds the cheapest change that makes a failing case work, or a slower one fast again."""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from triton_compat.cli.streams import say
from triton_compat.core.causes import CAUSES, advice_after
from triton_compat.core.causes.evidence import COMPILER_STAGES
from triton_compat.core.errors import COMPLETE, GATE_NOT_MET, CompatError, UsageError
from triton_compat.core.model import Result
from triton_compat.core.ordering import describe
from triton_compat.core.wording import counted, first_line, listed
from triton_compat.matrix.config.keys import convert
from triton_compat.matrix.execution.limits import usable_cores
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.rerun import environment_of
from triton_compat.matrix.workarounds import costs, subject, switches
from triton_compat.matrix.workarounds.costs import Reference, seconds_in
from triton_compat.matrix.workarounds.edits import edits, in_words
from triton_compat.matrix.workarounds.faster import Faster
from triton_compat.matrix.workarounds.search import MOST_TRIALS, Search, cures, holds, suspects
from triton_compat.matrix.workarounds.trials import Request, Trial, Trials, blamed, culprit
from triton_compat.reports.analysis import speed
from triton_compat.reports.analysis.speed import slower_kernels
from triton_compat.reports.folder import load
from triton_compat.reports.render.speed import duration

MOST_AT_ONCE = 4  # each holds torch in memory
MOST_OTHER_CASES = 12
MOST_ALTERNATIVES = 3


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="read the case from this results folder")
    parser.add_argument("case", metavar="CASE", help="name the case by its node id or kernel, or by a part of that")
    parser.add_argument(
        "--triton", required=True, metavar="V", help="name the version or column on which it fails or is slower"
    )
    parser.add_argument("--arch", metavar="ARCH", help="choose the target, if the case fails on several")
    parser.epilog = (
        "Use it in the folder where you used `run` or `check`. It edits no file. Without a GPU, the answer is only"
        " known to compile and fit."
    )


def main(arguments: argparse.Namespace) -> int:
    arch = arguments.arch and convert("arch", arguments.arch, "--arch", None)[0]
    results = load(arguments.folder)
    cell, *others = subject.find_cells(results, arguments.case, arguments.triton, arch)
    environment = environment_of(cell, results)
    say(f"{cell.case} on {describe(environment)}, {cell.target}: {_outcome(cell)}")
    gpu = subject.choose_gpu(cell, results)
    request = subject.request_for([cell], results, arguments.folder, gpu)

    with tempfile.TemporaryDirectory(prefix="triton-compat-", ignore_cleanup_errors=True) as scratch:
        trials = Trials(Path(scratch), min(MOST_AT_ONCE, usable_cores()))
        try:
            (unchanged,) = trials.run(request)
        except UsageError as error:
            raise UsageError(f"{error} Use this command in the folder where `run` was used.") from None
        if cell.standing == "holds":
            return _win_back(trials, request, unchanged, gpu)
        if unchanged.result.standing != "fails" or unchanged.result.failure is None:
            raise CompatError(f"the case did not fail when it was run again unchanged: {_outcome(unchanged.result)}")
        if cell.failure and unchanged.result.failure.group != cell.failure.group:
            say(f"It now fails in another way: {_outcome(unchanged.result)}")
        holding = subject.nearest_holding(cell, results)
        good = Reference(f"on {describe(environment_of(holding, results))}", holding) if holding else None
        search = Search(trials, request, unchanged, lambda trial: say(_tried(trial, unchanged)), good)
        if not (found := search.run()):
            failure = unchanged.result.failure
            if good is None and CAUSES[failure.cause].tunable and failure.stage in COMPILER_STAGES:
                good = _first_good(trials, subject.on_other_releases(request, cell, results, gpu))
            say("", *_what_is_left(search, unchanged, good))
            return GATE_NOT_MET
        cured = found[0]
        failed = {it.kernel for each in search.references if (it := culprit(each.result)) and it.kernel}
        changed = {each.kernel for each in cured.changes} & {each.name for each in cured.result.kernels}
        kernels = suspects(cured.changes, unchanged) | changed | failed
        say("", *_answer(cured), "", *_checked(cured, gpu, request), *_signs(cured, kernels, search.references))
        if gpu:
            ran = holding is not None and holding.mode == "gpu"
            rival = subject.request_for([holding], results, arguments.folder, gpu) if holding and ran else None
            say(_time(trials, cured, kernels, unchanged, rival))
        say(*_alternatives(cured, found[1:], search))
        if others := others[:MOST_OTHER_CASES]:
            rest = subject.request_for(others, results, arguments.folder, gpu)
            (again,) = trials.run(replace(rest, changes=cured.changes))
            say(*_elsewhere(again.results, others))
    return COMPLETE


def _win_back(trials: Trials, request: Request, unchanged: Trial, gpu: Gpu | None) -> int:
    if not (slower := slower_kernels(unchanged.result)) or unchanged.result.standing != "holds":
        raise CompatError(f"no kernel was clearly slower when the case was run again: {_outcome(unchanged.result)}")
    assert request.trusted is not None
    say(*(f"{each.kernel} takes {speed.ratio(each)} as on {request.trusted.label}." for each in slower))

    def tell(trial: Trial, kernel: str) -> None:
        seconds = seconds_in(trial.result, [kernel])
        say(_tried(trial, unchanged) + (f", {duration(seconds)}" if seconds else ""))

    search = Faster(trials, request, unchanged, tell)
    if (best := search.run()) is None:
        say("", f"No workaround was found. None of {counted(search.count, 'change')} made the case faster.")
        say(*(f"{each.kernel} has {', '.join(each.changes)}." for each in slower if each.changes))
        return GATE_NOT_MET
    changed = [each for each in slower if each.kernel in {change.kernel for change in best.changes}]
    names, was = [each.kernel for each in changed], sum(each.seconds for each in changed)
    now, loss = seconds_in(best.result, names) or was, sum(each.rise for each in slower)
    say("", *_answer(best), "", *_checked(best, gpu, request))
    say(
        f"Time: {listed(names)} took {duration(now)} with the change, {duration(was)} without it, and"
        f" {duration(sum(each.before for each in changed))} on {request.trusted.label}."
        f" That wins back {'all' if was - now >= loss else f'{(was - now) / loss:.0%}'} of the loss."
    )
    return COMPLETE


def _first_good(trials: Trials, requests: Sequence[Request]) -> Reference | None:
    """One at a time, since each may have to be installed."""
    for request in requests:
        label = describe(request.column.record())
        try:
            result = trials.run(request)[0].result
        except CompatError as error:
            say(f"  Could not try {label}: {error}")
            continue
        say(f"  Tried {label} with no change: {_outcome(result)}")
        if holds(result) and not result.foreign_torch:
            return Reference(f"on {label}", result)
    return None


def _what_is_left(search: Search, unchanged: Trial, good: Reference | None) -> Iterator[str]:
    failure = unchanged.result.failure
    assert failure is not None
    tried = f"None of {counted(len(search.tried), 'change')} made the case hold."
    yield f"No workaround was found. {tried if search.tried else 'No launch option bears on this failure.'}"
    yield from _limit(search)
    if good:
        yield f"Another release works: {good.where}, the verdict is `{good.result.verdict}` with no change."
    names = {change.name for changes in search.tried for change in changes}
    yield f"Try: {advice_after(failure, names)}"
    fixed = {name for launch in blamed(unchanged) for name in (*launch.passed, *chain(*launch.configurations))}
    if CAUSES[failure.cause].tunable and (sizes := sorted(it for it in fixed - names if "BLOCK" in it.upper())):
        yield f"Not tried: a smaller {listed(sizes)}. A block is halved only if the grid then grows, and not below 16."


def _limit(search: Search) -> list[str]:
    return [f"The search ended at its limit of {MOST_TRIALS} changes."] if search.is_cut_short else []


def _outcome(result: Result) -> str:
    detail = result.failure.message if result.failure else result.notes[0] if result.standing == "unknown" else ""
    return f"{result.verdict} ({first_line(detail, 120)})" if detail else result.verdict


def _tried(trial: Trial, unchanged: Trial) -> str:
    launches = trial.launches + unchanged.launches
    is_same = trial.result.failure is not None and _outcome(trial.result) == _outcome(unchanged.result)
    outcome = "it fails as before" if is_same else _outcome(trial.result)
    return f"  Tried to {', and '.join(in_words(trial.changes, launches))}: {outcome}"


def _answer(cured: Trial) -> Iterator[str]:
    yield "Workaround:"
    for edit in edits(cured.changes, cured.launches):
        place = f"{_near(edit.file)}:{edit.line}: " if edit.file else ""
        yield f"  {place}{', and '.join(edit.sentences)}."
        yield from (f"    {line.expandtabs(4)}" for line in edit.diff)
    for effect in dict.fromkeys(switches.effect(each) for each in cured.changes if each.kind == "switch"):
        yield f"    Set it before the program starts. {effect}"


def _near(file: str) -> str:
    return os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file


def _checked(cured: Trial, gpu: Gpu | None, request: Request) -> Iterator[str]:
    result = cured.result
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


def _signs(cured: Trial, kernels: Collection[str], references: Sequence[Reference]) -> Iterator[str]:
    """Of the kernels that failed, and of any other that has lost something. The first reference that has one counts."""
    told: set[str] = set()
    for reference in references:
        lost = costs.losses(cured.result, [reference.result])
        for name in (each for each in lost if each not in told and (lost[each] or each in kernels)):
            signs = ", ".join(each.text for each in lost[name]) or "no sign of being slower"
            yield f"Cost: against its binary {reference.where}, {name} has {signs}."
        told |= lost.keys()
    for name, kernel in {each.name: each for each in cured.result.kernels if not each.failure}.items():
        if name in kernels and name not in told and (code := kernel.code):
            has = [code.tensor_cores and f"{code.tensor_cores} instructions"]
            has += [f"loads of {code.load_bits} bits"] if code.load_bits else []
            has += [] if kernel.spills is None else [f"{4 * kernel.spills:,} bytes of spills"]
            shown = f" With it: {listed(filter(None, has))}." if any(has) else ""
            yield f"Cost: {name} has no binary without the change, so nothing was compared.{shown}"


def _alternatives(cured: Trial, others: Sequence[Trial], search: Search) -> Iterator[str]:
    """Each with what it loses against the answer."""
    for other in others[:MOST_ALTERNATIVES]:
        seconds, best = seconds_in(other.result), seconds_in(cured.result)
        signs = [each.text for own in costs.losses(other.result, [cured.result]).values() for each in own]
        signs[:0] = [f"{seconds / best:.2f} times the time"] if seconds and best else []
        words = ", and ".join(in_words(other.changes, other.launches))
        yield f"Also works: {words}{', with ' + ', '.join(signs) if signs else ''}."
    yield from _limit(search)


def _time(trials: Trials, cured: Trial, kernels: Collection[str], unchanged: Trial, passing: Request | None) -> str:
    """Against the unchanged kernels: on this release if they run there, and otherwise on one where they do."""
    if (after := seconds_in(cured.result, kernels)) is None:
        return "Time: it could not be measured."
    text = f"Time: {listed(sorted(kernels))} took {duration(after)} with the change"
    before, where = seconds_in(unchanged.result, kernels), "this release"
    if passing and not (before and unchanged.result.verdict == "wrong"):
        before, where = seconds_in(trials.run(passing)[0].result, kernels), passing.column.label
    elif unchanged.result.verdict != "wrong":
        before = None
    if before is None:
        return f"{text}. It does not run without the change, so there is nothing to compare with."
    return f"{text}, and {duration(before)} unchanged on {where}: {after / before:.2f} times as long."


def _elsewhere(now: Sequence[Result], before: Sequence[Result]) -> Iterator[str]:
    """An edit reaches every case that launches the kernel."""
    rest = [new for new, old in zip(now, before, strict=True) if not cures(new, old)]
    yield f"With this change, {len(now) - len(rest)} of {counted(len(now), 'other matching case')} hold too."
    for result in rest:
        yield f"  {result.case}: {_outcome(result)}"
