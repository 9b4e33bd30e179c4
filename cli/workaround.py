"""`triton-compat workaround` finds the cheapest change that makes a failing case work, or a slower one fast again."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from triton_compat.cli.streams import say
from triton_compat.core.causes import CAUSES
from triton_compat.core.causes.evidence import COMPILER_STAGES
from triton_compat.core.errors import COMPLETE, GATE_NOT_MET, CompatError, UsageError
from triton_compat.core.ordering import describe
from triton_compat.core.wording import counted, listed
from triton_compat.matrix.config.keys import convert
from triton_compat.matrix.execution.limits import usable_cores
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.rerun import environment_of
from triton_compat.matrix.workarounds import requests, wording
from triton_compat.matrix.workarounds.costs import CostReference, seconds_in
from triton_compat.matrix.workarounds.faster import SpeedSearch
from triton_compat.matrix.workarounds.harm import Harm
from triton_compat.matrix.workarounds.search import Search, holds, suspected_kernels
from triton_compat.matrix.workarounds.trials import Trial, TrialRequest, Trials, kernel_failure, outcome
from triton_compat.reports.analysis import speed
from triton_compat.reports.analysis.speed import slower_kernels
from triton_compat.reports.folder import load
from triton_compat.reports.render.speed import duration

_MOST_AT_ONCE = 4  # trials, each of which holds torch in memory


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="read the case from this results folder")
    parser.add_argument("case", metavar="CASE", help="name the case by its node id or kernel, or by a part of that")
    parser.add_argument(
        "--triton", required=True, metavar="V", help="name the version or column on which it fails or is slower"
    )
    parser.add_argument("--arch", metavar="ARCH", help="choose the target, if the case fails on several")
    parser.epilog = (
        "Use it in the folder where you used `run` or `check`. It edits no file. It tries a change on the other"
        " cases that the edit would reach, and a changed constant in Triton's interpreter. Without a GPU, the answer's"
        " binary is only known to compile and fit."
    )


def main(arguments: argparse.Namespace) -> int:
    arch = arguments.arch and convert("arch", arguments.arch, "--arch", None)[0]
    results = load(arguments.folder)
    cell = requests.find_cell(results, arguments.case, arguments.triton, arch)
    environment = environment_of(cell, results)
    say(f"{cell.case} on {describe(environment)}, {cell.target}: {outcome(cell)}")
    gpu = requests.choose_gpu(cell, results)
    request = requests.request_for([cell], results, arguments.folder, gpu)

    with tempfile.TemporaryDirectory(prefix="triton-compat-", ignore_cleanup_errors=True) as scratch:
        trials = Trials(Path(scratch), min(_MOST_AT_ONCE, usable_cores()))
        try:
            (unchanged,) = trials.run(request)
        except UsageError as error:
            raise UsageError(f"{error} Use this command in the folder where `run` was used.") from None
        harm = Harm(trials, request, cell, results, arguments.folder)
        if cell.standing == "holds":
            return _win_back(trials, request, unchanged, gpu, harm)
        if unchanged.result.standing != "fails" or unchanged.result.failure is None:
            raise CompatError(f"the case did not fail when it was run again unchanged: {outcome(unchanged.result)}")
        if cell.failure and unchanged.result.failure.group != cell.failure.group:
            say(f"It now fails in another way: {outcome(unchanged.result)}")
        holding = requests.nearest_holding(cell, results)
        good = CostReference(f"on {describe(environment_of(holding, results))}", holding) if holding else None

        def tell(trial: Trial) -> None:
            say(wording.tried(trial, unchanged, trials.launches))

        search = Search(trials, request, unchanged, tell, good, harm.is_harmless)
        found, refused = search.run(), list(wording.objections(harm, trials.launches))
        if not found:
            failure = unchanged.result.failure
            if good is None and CAUSES[failure.cause].tunable and failure.stage in COMPILER_STAGES:
                good = _first_good(trials, requests.on_other_releases(request, cell, results, gpu))
            say("", *wording.nothing_found(search, refused, good))
            return GATE_NOT_MET
        working = found[0]
        failed = {it.kernel for each in search.references if (it := kernel_failure(each.result)) and it.kernel}
        changed = {each.kernel for each in working.changes} & {each.name for each in working.result.kernels}
        kernels = suspected_kernels(working.changes, unchanged) | changed | failed
        say(
            "",
            *wording.answer(working),
            "",
            *wording.checked(working, gpu, request),
            *wording.harmless(working, harm),
            *wording.signs(working, kernels, search.references),
        )
        if gpu:
            ran = holding is not None and holding.mode == "gpu"
            passing = requests.request_for([holding], results, arguments.folder, gpu) if holding and ran else None
            say(_time(trials, working, kernels, unchanged, passing))
        say(*wording.alternatives(working, found[1:], search), *refused)
    return COMPLETE


def _win_back(trials: Trials, request: TrialRequest, unchanged: Trial, gpu: Gpu | None, harm: Harm) -> int:
    """Search for a change that makes a slower case fast again, and return the exit code."""
    if not (slower := slower_kernels(unchanged.result)) or unchanged.result.standing != "holds":
        raise CompatError(f"no kernel was clearly slower when the case was run again: {outcome(unchanged.result)}")
    assert request.trusted is not None
    say(*(f"{each.kernel} takes {speed.ratio(each)} as on {request.trusted.label}." for each in slower))

    def tell(trial: Trial, kernel: str) -> None:
        seconds = seconds_in(trial.result, [kernel])
        say(wording.tried(trial, unchanged, trials.launches) + (f", {duration(seconds)}" if seconds else ""))

    search = SpeedSearch(trials, request, unchanged, tell, harm.is_harmless)
    best, refused = search.run(), list(wording.objections(harm, trials.launches))
    if best is None:
        gained = "made the case faster" + (" and was seen to do no harm" if refused else "")
        say("", f"No workaround was found. None of {counted(search.count, 'change')} {gained}.", *refused)
        say(*(f"{each.kernel} has {', '.join(each.changes)}." for each in slower if each.changes))
        return GATE_NOT_MET
    changed = [each for each in slower if each.kernel in {change.kernel for change in best.changes}]
    names, was = [each.kernel for each in changed], sum(each.seconds for each in changed)
    now, loss = seconds_in(best.result, names) or was, sum(each.rise for each in slower)
    say("", *wording.answer(best), "", *wording.checked(best, gpu, request), *wording.harmless(best, harm))
    say(
        f"Time: {listed(names)} took {duration(now)} with the change, {duration(was)} without it, and"
        f" {duration(sum(each.before for each in changed))} on {request.trusted.label}."
        f" That wins back {'all' if was - now >= loss else f'{(was - now) / loss:.0%}'} of the loss.",
        *refused,
    )
    return COMPLETE


def _first_good(trials: Trials, others: Sequence[TrialRequest]) -> CostReference | None:
    """Find a release on which the case holds. They are tried one at a time, since each may have to be installed."""
    for request in others:
        label = describe(request.column.record())
        try:
            result = trials.run(request)[0].result
        except CompatError as error:
            say(f"  Could not try {label}: {error}")
            continue
        say(f"  Tried {label} with no change: {outcome(result)}")
        if holds(result) and not result.foreign_torch:
            return CostReference(f"on {label}", result)
    return None


def _time(
    trials: Trials, working: Trial, kernels: Collection[str], unchanged: Trial, passing: TrialRequest | None
) -> str:
    """Compare the kernels' time with their unchanged time: on this release if they run there, or else in `passing`."""
    if (after := seconds_in(working.result, kernels)) is None:
        return "Time: it could not be measured."
    text = f"Time: {listed(sorted(kernels))} took {duration(after)} with the change"
    before = seconds_in(unchanged.result, kernels) if unchanged.result.verdict == "wrong" else None
    where = "this release"
    if passing and before is None:
        before, where = seconds_in(trials.run(passing)[0].result, kernels), passing.column.label
    if before is None:
        return f"{text}. It has no time without the change, so there is nothing to compare with."
    return f"{text}, and {duration(before)} unchanged on {where}: {after / before:.2f} times as long."
