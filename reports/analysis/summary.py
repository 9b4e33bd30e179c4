"""Gathers what every report tells beside the table: the failures by cause, and the cautions."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from triton_compat.core.model import Environment, Failure, Result, Results, Verdict, worst
from triton_compat.core.ordering import age, describe, environments_in_order
from triton_compat.core.wording import counted, first_line, listed
from triton_compat.reports.analysis.completeness import is_lone_shard
from triton_compat.reports.analysis.selection import matching, no_match
from triton_compat.reports.merge import disagreements

MOST_JUMPS = 5
_MOST_POSSIBLE_FAILURES = 5


@dataclass(frozen=True)
class FailureGroup:
    """A group holds the cells that one bug fails."""

    key: str
    failure: Failure  # that of its first cell
    verdict: Verdict
    results: list[Result]
    cases: list[str]
    environments: list[Environment]  # oldest first
    last_good: Environment | None  # the newest before the first, where these cases held
    fixed_in: Environment | None  # the oldest after the last, where they hold again

    @property
    def since(self) -> Environment:
        return self.environments[0]


def group_key(result: Result) -> str:
    failure = result.failure
    return result.verdict if failure is None else failure.group or f"{failure.cause}: {failure.message}"


def failure_groups(results: Results) -> list[FailureGroup]:
    """Group the failing cells by their bug. The group with the most cells comes first."""
    members: dict[str, list[Result]] = defaultdict(list)
    held: dict[str, set[tuple[str, str, str]]] = defaultdict(set)
    for result in results.results:
        if result.standing == "fails":
            members[group_key(result)].append(result)
        elif result.standing == "holds":
            held[result.environment].add((result.case, result.target, result.mode))
    in_order = environments_in_order(results)

    def holding_beside(edge: Environment, failed: list[Result]) -> list[Environment]:
        rows = {(result.case, result.target, result.mode) for result in failed if result.environment == edge.id}
        return [each for each in in_order if each.series == edge.series and rows <= held[each.id]]

    def group(key: str, failed: list[Result]) -> FailureGroup:
        ids = {result.environment for result in failed}
        environments = [each for each in in_order if each.id in ids]
        first, last = environments[0], environments[-1]
        verdict = worst(result.verdict for result in failed)
        return FailureGroup(
            key=key,
            failure=failed[0].failure or Failure("unknown", "test", verdict),
            verdict=verdict,
            results=failed,
            cases=list(dict.fromkeys(result.case for result in failed)),
            environments=environments,
            last_good=next((each for each in reversed(holding_beside(first, failed)) if _precedes(each, first)), None),
            fixed_in=next((each for each in holding_beside(last, failed) if _precedes(last, each)), None),
        )

    return sorted((group(*item) for item in members.items()), key=lambda each: (-len(each.results), each.key))


def _precedes(one: Environment, other: Environment) -> bool:
    """Tell whether one build comes before another in upstream's history, where forks and local wheels have no place."""
    return {one.kind, other.kind} <= {"release", "nightly"} and age(one) < age(other)


def unreached(results: Results) -> list[str]:
    """Return the project's kernels that no run reached. One shard may reach what another did not."""
    observing = {result.run for result in results.results if result.kernels}
    runs = [run for run in results.runs if run.id in observing] or results.runs
    return sorted(set.intersection(*(set(run.unreached) for run in runs))) if runs else []


def cases_left_out(results: Results) -> int:
    return max((run.cases_left_out for run in results.runs), default=0)


def possible_failures(results: Results) -> list[str]:
    """Describe the failures that `partial` cells keep as warnings, with a line for each message."""
    names = {each.id: describe(each) for each in results.environments}
    cells: dict[str, list[Result]] = defaultdict(list)
    for result in results.results:
        if result.suspect and result.failure:
            cells[first_line(result.failure.message)].append(result)
    lines = [
        f"{listed(dict.fromkeys(each.case for each in own), 1)} may fail"
        f" on {listed(dict.fromkeys(names[each.environment] for each in own), 4)}: {message}"
        for message, own in list(cells.items())[:_MOST_POSSIBLE_FAILURES]
    ]
    if not lines:
        return []
    return [
        *lines,
        f"In {counted(sum(map(len, cells.values())), 'partial cell')}, a kernel failed after the test steered by a"
        " value that only a GPU can give. To be sure, run the test on a GPU.",
    ]


def cautions(results: Results) -> list[str]:
    """Return what a reader must know beside the table, though it decides no exit code."""
    lines = [*dict.fromkeys(line for run in results.runs for line in run.cautions), *possible_failures(results)]
    if is_lone_shard(results):
        lines.append(f"This is shard {results.runs[0].shard} alone; `triton-compat report` merges it with the others.")
    if len({tuple(run.releases) for run in results.runs if run.shard and run.releases}) > 1:
        lines.append("The shards saw different lists of releases, so they may have split the work differently.")
    if disputed := disagreements(results):
        lines.append(f"Merged runs disagree on {counted(len(disputed), 'cell')}; the worse verdict stands.")
    if left_out := cases_left_out(results):
        lines.append(f"This is a sample: --cases left out {counted(left_out, 'case')}.")
    if sampled := sum(result.sampled for result in results.results):
        lines.append(f"This is a sample: --configs left out autotune configurations in {counted(sampled, 'cell')}.")
    if results.allow_unknown and not is_lone_shard(results):
        cases = {result.case for result in results.results}
        lines += [
            f"--allow-unknown: {no_match(name, cases)}" for name in results.allow_unknown if not matching(name, cases)
        ]
    if stopped := sorted({result.case for result in results.results if result.stopped}):
        lines.append(f"--stop-after stopped {listed(stopped)}: a kernel that comes later was not tested.")
    if kernels := unreached(results):
        lines.append(f"No test reached {counted(len(kernels), 'kernel')}: {listed(kernels, 2)}.")
    return lines


def largest_jumps(results: Results) -> list[str]:
    lines = results.jumps[:MOST_JUMPS]
    if len(results.jumps) > MOST_JUMPS:
        lines.append(f"The cells' notes have {counted(len(results.jumps) - MOST_JUMPS, 'more such jump')}.")
    return lines
