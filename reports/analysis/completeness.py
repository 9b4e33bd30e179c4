"""Finds what the results lack of what was asked for. These are the reasons for exit code 3."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations, takewhile
from operator import eq

from triton_compat.core.causes import CAUSES
from triton_compat.core.model import Result, Results, Run
from triton_compat.core.ordering import describe, environments_in_order
from triton_compat.core.wording import counted, first_line, listed


def is_lone_shard(results: Results) -> bool:
    return len({run.shard for run in results.runs}) == 1 and bool(missing_shards(results))


def is_unfinished(results: Results) -> bool:
    """Tell whether a run stopped or a shard is missing, so that there may be cases which no result names."""
    return not all(run.complete for run in results.runs) or bool(missing_shards(results))


def missing_shards(results: Results) -> list[str]:
    """Name the shards that are missing.

    Each GPU model has a set of its own, since no other card can stand in for it.
    """
    present: dict[tuple[int, str], set[int]] = defaultdict(set)
    for run in results.runs:
        if run.shard is not None:
            index, count = map(int, run.shard.split("/"))
            present[count, run.gpu or ""].add(index)
    return [
        f"{index}/{count}" + (f" on {gpu}" if gpu else "")
        for (count, gpu), indexes in sorted(present.items())
        for index in range(1, count + 1)
        if index not in indexes
    ]


def gaps(results: Results, *, whole: bool = True) -> list[str]:
    """Say why the results are incomplete. One shard, which is not the `whole`, answers only for its own part."""
    reasons = doubts(results, whole=whole)
    reasons += [
        f"The environment {describe(environment)} could not be used: {first_line(environment.error)}"
        for environment in environments_in_order(results)
        if environment.error is not None
    ]
    reasons += machine_faults(results.results)
    if whole and (unfound := _unfound(results)):
        reasons.append(f"No environment has a selected test named {listed(unfound)}.")
    if whole and not any(map(_saw_triton, results.results)):
        reasons.append(f"Nothing was observed: {_why_nothing(results)}")
    return reasons


def _why_nothing(results: Results) -> str:
    if all(run.command for run in results.runs):
        why = next((f" {note}." for result in results.results for note in result.notes), "")
        return f"the command launched no Triton kernel that could be tried.{why}"
    causes = {result.failure.cause for result in results.results if result.failure}
    hint = next((f" {CAUSES[cause].advice}" for cause in ("missing-package", "import-error") if cause in causes), "")
    return f"no case launched a kernel.{hint}{_about_scripts(results)}"


def _about_scripts(results: Results) -> str:
    scripts = {case for run in results.runs for case in run.scripts}
    cells = [result for result in results.results if result.case in scripts]
    if any(result.failure for result in cells):
        return " A script takes its arguments as in --script 'train.py --width 64'."
    if not any(result.seconds for result in cells):
        return ""
    return f" A file with no tests runs as a script, and there was no launch in {listed(sorted(scripts))}."


def doubts(results: Results, *, whole: bool = True) -> list[str]:
    """Say why there may be cases that no cell shows, or cells that are not about the same code.

    Then no release holds.
    """
    finished = Counter(result.run for result in results.results if result.verdict != "untested")
    reasons = [reason for run in results.runs for reason in run.unfinished]
    reasons += [
        f"Run {run.id} stopped with {finished[run.id]:,} of its {counted(run.planned, 'cell')} observed."
        for run in results.runs
        if not run.complete
    ]
    reasons += [
        f"Run {run.id} had {counted(run.planned, 'cell')}, and these results hold only {len(results.results):,}."
        for run in results.runs
        if run.complete and run.planned > len(results.results)
    ]
    if whole and (shards := missing_shards(results)):
        reasons.append(f"Missing shard{'s' if len(shards) > 1 else ''}: {listed(shards, 50)}.")
    return reasons + shuffled(results) + _unlike_shards(results) + _unlike_code(results)


def machine_faults(cells: Sequence[Result]) -> list[str]:
    """Say which faults of the machine have kept cells from being observed."""
    cases: dict[str, list[str]] = defaultdict(list)
    for result in cells:
        if result.machine_fault is not None:
            cases[first_line(result.machine_fault)].append(result.case)
    return [
        f"The machine kept {counted(len(each), 'cell')} from being observed ({listed(dict.fromkeys(each), 3)}): {fault}"
        for fault, each in list(cases.items())[:5]
    ]


def _unlike_shards(results: Results) -> list[str]:
    """Say which shards were asked for different work. Each took a part of another whole, so their parts leave gaps."""
    first: dict[tuple[str, str | None], Run] = {}
    reasons = []
    for run in results.runs:
        if run.shard is not None:
            other = first.setdefault((run.shard.partition("/")[2], run.gpu), run)
            # Runs of the first release did not record `asked`.
            asked = (other.asked, run.asked) if other.asked and run.asked else ([], [])
            if differences := _apart(other.pytest_args, run.pytest_args) or _apart(*asked):
                reasons.append(
                    f"Shards {other.shard} and {run.shard} were not asked for the same work ({differences}),"
                    " so some cases may be in neither. Give every shard the same arguments."
                )
    return reasons


def _unlike_code(results: Results) -> list[str]:
    """Say which runs have tested different code.

    Runs of other tests may be of another project, and a run that recorded no digest can only be trusted.
    """
    if len({run.code for run in results.runs}) < 2:
        return []
    files: dict[str, set[str]] = defaultdict(set)
    for result in results.results:
        files[result.run].add(result.case.partition("::")[0])
    for one, other in combinations(results.runs, 2):
        same_tests = not files[one.id].isdisjoint(files[other.id])
        one_job = one.shard and other.shard and (same_tests or one.asked == other.asked)
        if one.code != other.code and (one_job or (same_tests and one.code and other.code)):
            names = [f"shard {run.shard} of {run.started}" if run.shard else f"run {run.id}" for run in (one, other)]
            return [f"The results are of different code: {' and '.join(names)}. Run all parts on the same checkout."]
    return []


def _apart(one: list[str], other: list[str]) -> str:
    """Quote two lists of arguments from where they begin to differ, or return an empty string if they are equal."""
    start = len(list(takewhile(bool, map(eq, one, other))))
    return "" if one == other else " against ".join(listed(each[start:], 4) or "nothing" for each in (one, other))


def shuffled(results: Results) -> list[str]:
    """Say which tests get their parameters in another order in each process.

    Where `test_x[dtype0]` meant two things, one row holds both, and a parameter may have had no cell at all.
    """
    orders = Counter(order[:2] for order in {order for run in results.runs for order in run.orders})
    functions = sorted({function for (function, _), count in orders.items() if count > 1})
    return [
        f"The parameters of {function} come in another order in each process, as a set's do: sort them."
        for function in functions
    ]


def _unfound(results: Results) -> list[str]:
    """Return the node ids that were asked for, and that no environment has."""
    found = {result.case for result in results.results if not result.not_found}
    return sorted({result.case for result in results.results} - found)


def _saw_triton(result: Result) -> bool:
    return bool(result.kernels) or (result.standing != "unknown" and result.verdict != "error")
