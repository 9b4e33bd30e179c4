"""Runs one launch on every release, on the same data. Bits are compared first: only a difference costs more tries."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from triton_compat.core.model import Launches, Result, Timing
from triton_compat.harness.protocol.launches import Buffer, Distances, Launch, Outputs, Start, Tried, Try
from triton_compat.matrix.launches.findings import judged, without_answer
from triton_compat.matrix.launches.judging import OLD_VERSION, Judgement, Measures, judge
from triton_compat.matrix.launches.servers import Attempt, Server

_MOST_SAVED_BYTES = 32 << 20  # for a reproducer
_PATIENCE, _LEAST_SECONDS = 50, 20.0  # a try that takes this many times as long as the first, and this long, has hung


@dataclass(frozen=True)
class OldVersion:
    """The kernel that `--against` holds, set to use the new launch's storages."""

    server: Server
    launch: Launch
    inexact: str | None  # why it may rightly give another result


@dataclass
class Comparison:
    """`servers` have compiled the launch. The first that can run it says how its data are prepared."""

    launch: Launch
    data: list[Buffer]
    device: str | None
    folder: Path  # for outputs, where there is no GPU
    servers: Mapping[str, Server]  # by environment
    anchor: str | None
    old: OldVersion | None = None
    export: Path | None = None  # the file for a copy of the data
    _start: Start = field(default_factory=Start)
    _kept: dict[str, Outputs] = field(default_factory=dict)
    _attempts: dict[str, Attempt] = field(default_factory=dict)  # the first of each
    _seconds: float | None = None

    async def run(self) -> dict[str, Result]:
        """By environment."""
        try:
            measures = await self._run_each()
            if isinstance(measures, str):
                why = f"{self.launch.name} was not run, because {measures}"
                return {
                    name: without_answer(each.writer.blank("", "compiled"), why) for name, each in self.servers.items()
                }
            results = {name: self._attempts[name].result for name in self.servers}
            return results if measures is None else results | await self._judge(measures)
        finally:
            for server in {*self.servers.values(), *([self.old.server] if self.old else [])}:
                await server.let_go()

    async def _run_each(self) -> Measures | str | None:
        """Or why it must not be run. None if it ran nowhere."""
        self._start = Start(list(range(len(self.launch.storages))))
        old = self.old and (await self._try(OLD_VERSION, examine=True)).tried
        if old and not old.unfit:  # neither version may find poison in what it reads
            self._start = Start(old.start.poisoned)
        measures: Measures | None = None
        for name in [*self.servers, *([OLD_VERSION] if old and not old.unfit else [])]:
            began, export = time.monotonic(), str(self.export) if self.export and measures is None else None
            first = {"examine": measures is None, "export": export, "timed": bool(old and self.device)}
            attempt = self._attempts[name] = await self._try(
                name, keep=str(self.folder), compare=dict(self._kept), **first
            )
            if attempt.tried is not None and attempt.tried.unfit:
                return attempt.tried.unfit
            if attempt.tried is None or attempt.result.verdict != "passed":
                continue
            if measures is None:
                measures, self._start = Measures(self.launch, attempt.tried), attempt.tried.start
                self._seconds = max(_LEAST_SECONDS, _PATIENCE * (time.monotonic() - began))
            self._add(measures, name, attempt.tried)
        if measures and self.old and old:
            same_reads = old.start.poisoned == self._start.poisoned == measures.examined.unread
            measures.inexact = self.old.inexact or (None if same_reads else "the two versions read other tensors")
        return measures

    def _add(self, measures: Measures, name: str, tried: Tried) -> None:
        equal = next((group for group, distances in tried.apart.items() if set(distances) <= {None}), None)
        measures.groups.setdefault(equal or name, []).append(name)
        if equal is None and tried.outputs is not None:
            self._kept[name] = tried.outputs
            measures.apart |= {frozenset((name, group)): distances for group, distances in tried.apart.items()}

    async def _judge(self, measures: Measures) -> dict[str, Result]:
        """The results of those that ran."""
        await self._ask_why(measures)
        builds = {name: (each.environment.distribution, each.environment.triton) for name, each in self.servers.items()}
        judgements = judge(measures, self.anchor, builds)
        ran = [name for group in measures.groups.values() for name in group]
        results = {name: self._result(name, judgements.get(name), ran) for name in ran if name != OLD_VERSION}
        if measures.examined.blank:
            why = f"{self.launch.name} read nothing but integers that were zero, which shows little"
            results = {name: without_answer(result, why) for name, result in results.items()}
        if sum(storage.size for storage in self.launch.storages) <= _MOST_SAVED_BYTES:
            wrong = {name: each.against for name, each in judgements.items() if each.outcome == "wrong"}
            for name in {*wrong, *wrong.values()} - {OLD_VERSION}:
                await self._save_for_a_reproducer(name, results[name])
        return results

    async def _ask_why(self, measures: Measures) -> None:
        def kinds() -> set[str]:
            return {measures.between(*pair).kind for pair in combinations(measures.groups, 2)}

        async def from_itself(group: str, nudge: int = 0) -> Distances:
            tried = (await self._try(group, nudge=nudge, compare={group: self._kept[group]})).tried
            measures.unmeasured |= tried is None
            return tried.apart[group] if tried else [None] * len(self.launch.storages)

        if kinds() <= {"none"} or measures.examined.ambiguous:
            return
        measures.noise = {group: await from_itself(group) for group in measures.groups}
        # Both ways, so that an element which lies on a threshold or in a tie crosses it once.
        measures.rounding = [await from_itself(next(iter(measures.groups)), direction) for direction in (1, -1)]
        if "large" in kinds() and measures.examined.any_warps and "num_warps" not in self.launch.parameters:
            options = {"num_warps": 8 if self.launch.keywords.get("num_warps", "4") == "4" else 4}
            for group in measures.groups.keys() - {OLD_VERSION}:
                if tried := (await self._try(group, options=options, compare=dict(self._kept))).tried:
                    measures.variants[group] = tried.apart

    def _result(self, name: str, judgement: Judgement | None, ran: Sequence[str]) -> Result:
        own, old = self._attempts[name], self._attempts.get(OLD_VERSION)
        result = own.result
        result.launches = Launches(1, None, compared=int(len(ran) > 1))
        if own.tried and own.tried.seconds and old and old.tried and old.tried.seconds:
            result.timings = [
                Timing(self.launch.name, own.tried.seconds, 0.0),
                Timing(OLD_VERSION, old.tried.seconds, 0.0),
            ]
        if judgement is not None:
            other = self.servers.get(judgement.against)
            where = f"on {other.environment.triton}" if other else f"in its {OLD_VERSION}"
            return judged(result, self.launch, judgement, where)
        if self.old is not None and OLD_VERSION not in ran:
            return without_answer(result, f"The {OLD_VERSION} of {self.launch.name} could not be run on these data")
        if len(ran) == 1 and self.anchor != name and not self.launch.failed:
            return without_answer(
                result, f"{self.launch.name} ran on no other release, so nothing says that it is right"
            )
        return result

    async def _save_for_a_reproducer(self, name: str, result: Result) -> None:
        saved = (await self._try(name, save=True)).result.launches
        if saved is not None and result.launches is not None:
            result.launches.tensors = saved.tensors
            if result.failure is not None:
                result.failure.launch = saved.tensors[0].launch

    async def _try(self, name: str, **changes: Any) -> Attempt:
        old = self.old if name == OLD_VERSION else None
        request = replace(Try(old.launch if old else self.launch, self.data, self.device, self._start), **changes)
        compiles = "options" in changes or old is not None
        return await (old.server if old else self.servers[name]).ask(request, None if compiles else self._seconds)
