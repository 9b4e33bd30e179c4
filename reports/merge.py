"""Merges shards, or runs from different machines, into one set of results."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from triton_compat.core.model import SEVERITY, Cell, Environment, Result, Results, Run
from triton_compat.reports.attachments import copy_attachments
from triton_compat.reports.folder import load

DISAGREEMENT = "Merged runs disagree, and the worse verdict stands"


def gather(sources: Sequence[Path], destination: Path) -> list[Results]:
    """Load the folders and, once all have proved readable, bring their attachments into `destination`."""
    parts = [load(source) for source in sources]
    for source, part in zip(sources, parts, strict=True):
        copy_attachments(part.results, source, destination)
    return parts


def merge(parts: Sequence[Results]) -> Results:
    """Return every run, environment and cell once, in whatever order the parts come. Gates' outcomes are dropped."""
    runs: dict[str, Run] = {}
    environments: dict[str, Environment] = {}
    for part in sorted(parts, key=lambda part: [(run.started, run.id, run.complete) for run in part.runs]):
        runs.update((run.id, run) for run in part.runs)
        for environment in part.environments:
            environments[environment.id] = _combine(environments.get(environment.id, environment), environment)
    results = [result for part in parts for result in part.results]
    of_cell: dict[Cell, list[Result]] = defaultdict(list)
    scripts = {case for run in runs.values() for case in run.scripts}
    for result in spread(sorted(results, key=lambda result: (runs[result.run].started, result.run)), (), scripts):
        of_cell[result.cell].append(result)
    return Results(
        runs=sorted(runs.values(), key=lambda run: (run.started, run.id)),
        environments=list(environments.values()),
        results=[_settle(each) for each in of_cell.values()],
        allow_unknown=sorted({name for part in parts for name in part.allow_unknown}),
    )


def spread(results: Sequence[Result], also_known: Iterable[str] = (), scripts: Container[str] = ()) -> list[Result]:
    """Turn the result of a whole file, which could not be collected, into one for each case known to be in it."""
    cases = dict.fromkeys([*(result.case for result in results), *also_known])
    inside: dict[str, list[str]] = defaultdict(list)
    for case in cases:
        for separator in re.finditer("::|/", re.sub(r"(::[^[]*)\[.*", r"\1", case, count=1, flags=re.DOTALL)):
            if (whole := case[: separator.start()]) in cases and whole not in scripts:
                inside[whole].append(case)
    spread_out = []
    for result in results:
        if result.case in inside:
            spread_out += [replace(result, case=case) for case in inside[result.case] if case not in inside]
        else:
            spread_out.append(result)
    return spread_out


def disagreements(results: Results) -> list[Result]:
    return [result for result in results.results if _is_disputed(result)]


def _is_disputed(result: Result) -> bool:
    return "disagreement" in result.remarks


def _combine(older: Environment, newer: Environment) -> Environment:
    """Return what was found inside an environment, with the error of any machine that could not build it."""
    found = newer if newer.error is None else older
    return replace(found, error=newer.error or older.error)


def _weight(result: Result) -> tuple[int, ...]:
    """Rank a result by how bad it is. Among unknown cells, the worst is the one that the gates excuse least."""
    if result.standing != "unknown":
        return (2 * (result.standing == "fails"), SEVERITY[result.verdict])
    excused = result.idle or (result.sampled and result.verdict == "partial")
    return 1, result.kernel_failed, not excused, SEVERITY[result.verdict]


def _settle(oldest_first: list[Result]) -> Result:
    """Return the worst of several results for one cell, with a note if their verdicts differ."""
    standing = max(reversed(oldest_first), key=lambda result: (*_weight(result), _is_disputed(result)))
    # Drift is measured again after the merge.
    if len({"passed" if each.verdict == "drifted" else each.verdict for each in oldest_first}) == 1:
        return standing
    verdicts = dict.fromkeys(
        f"{each.verdict} in run {each.run}" + (f" on {each.gpu}" if each.gpu else "") for each in oldest_first
    )
    settled = replace(standing)
    settled.forget("disagreement")
    settled.remark("disagreement", f"{DISAGREEMENT}: {'; '.join(verdicts)}.")
    return settled
