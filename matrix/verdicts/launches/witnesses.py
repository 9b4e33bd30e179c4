"""The cells whose launches may be compared with each other, and what each two say of one launch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from triton_compat.core.model import Environment, Result, Results, Verdict
from triton_compat.core.ordering import describe, environments_in_order
from triton_compat.harness.protocol.events import Replay
from triton_compat.matrix.verdicts.launches import gaps, saving
from triton_compat.matrix.verdicts.launches.gaps import Gap
from triton_compat.reports.analysis.drift import IN_BASELINE


@dataclass(eq=False)
class Witness:
    result: Result
    environment: Environment
    in_baseline: bool
    own: dict[str, Replay] = field(default_factory=dict)  # by key, in the order of their launches
    shared: dict[str, Replay] = field(default_factory=dict)  # those that were made again on shared inputs

    @property
    def id(self) -> str:
        return self.environment.id + IN_BASELINE * self.in_baseline

    @property
    def name(self) -> str:
        return describe(self.environment) + IN_BASELINE * self.in_baseline

    @property
    def verdict(self) -> Verdict:
        """As the test alone has it."""
        return self.result.own_verdict

    def best(self, key: str) -> Replay:
        return self.shared.get(key) or self.own[key]

    def opinions(self, key: str) -> list[Replay]:
        """The same launch on the same inputs, with other warps or stages."""
        replay = self.best(key)
        siblings = [
            other
            for other in (self.own.values() if replay.family else ())
            if other.family == replay.family and other.key != key and gaps.same_inputs(replay, other)
        ]
        return [gaps.as_replay(replay, variant) for variant in replay.variants] + siblings


def groups(results: Results, folder: Path, earlier: Results | None, baseline: Path | None) -> Iterator[list[Witness]]:
    """For each case, the oldest release first. One case's replays are in memory at a time."""
    then = _by_case(earlier, in_baseline=True) if earlier else {}
    for place, cells in _by_case(results, in_baseline=False).items():
        group = [*cells, *then.get(place, ())]
        witnesses = [Witness(*cell) for cell in group]
        for each in witnesses:
            assert each.result.launches is not None
            for replay in saving.load(
                baseline if each.in_baseline and baseline else folder, each.result.launches.saved
            ):
                (each.shared if replay.shared else each.own).setdefault(replay.key, replay)
        yield witnesses


def gap(one: Witness, other: Witness, key: str) -> Gap:
    found = _plain_gap(one, other, key)
    if found.kind == "none":
        return found
    if all(each.own[key].referenced and each.verdict == "passed" for each in (one, other)):
        return found.unknown("it differs, and the reference accepts both results")
    if found.kind != "unknown":
        readers = [
            reader
            for reader, replay in one.own.items()
            if [key, found.argument] in replay.sources and reader in other.own
        ]
        if readers and all(_is_unmoved(one.own[reader], other.own[reader]) for reader in readers):
            return found.unknown("it differs, but the launches that read its output give the same results")
    return found


def _is_unmoved(one: Replay, other: Replay) -> bool:
    return bool(one.outputs) and gaps.between(one, other).kind == "none"


def _plain_gap(one: Witness, other: Witness, key: str) -> Gap:
    first = gaps.between(one.own[key], other.own[key])
    ours, theirs = one.shared.get(key), other.shared.get(key)
    if first.kind == "none" or not (ours and theirs and gaps.same_inputs(ours, theirs)):
        return first
    second = gaps.between(ours, theirs)
    if first.kind == "large" and second.agrees and gaps.same_inputs(one.own[key], other.own[key]):
        return first.unknown("it differed once, and not when the case was run again")
    return second


def _by_case(results: Results, *, in_baseline: bool) -> dict[object, list[tuple[Result, Environment, bool]]]:
    """An `untested` cell's numbers mean nothing, as where the interpreter met bf16."""
    ordered = {each.id: (place, each) for place, each in enumerate(environments_in_order(results))}
    found: dict[object, list[tuple[Result, Environment, bool]]] = defaultdict(list)
    of_commands = {run.id for run in results.runs if run.command is not None}  # judged as their launches were made
    for result in sorted(results.results, key=lambda each: ordered[each.environment][0]):
        if result.launches and result.verdict != "untested" and result.run not in of_commands:
            cell = result, ordered[result.environment][1], in_baseline
            found[result.case, result.mode, result.target, result.gpu].append(cell)
    return dict(found)
