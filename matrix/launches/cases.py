"""Has each launch of `run`'s cases on one platform tried on every release, while the case that offers it waits.

The first release to reach a launch has it tried on all, with its data. The others then go on at once, unless their
record of it differs. In that case it is tried again, and each release makes its own record.

A launch that a reference checks is tried by each release as it comes to it, beside the first that did. So no server has
to compile it.
"""

from __future__ import annotations

import asyncio
import functools
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from triton_compat.core.model import SEVERITY, LaunchTime, Result
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.protocol.launches import Launch, Offer
from triton_compat.matrix.launches import case_cell, cells, connection, findings, pairing, times
from triton_compat.matrix.launches.comparing import LaunchComparison
from triton_compat.matrix.launches.connection import Connection
from triton_compat.matrix.launches.judging import Trust
from triton_compat.matrix.launches.measures import Measures, Side
from triton_compat.matrix.launches.teams import Teams
from triton_compat.matrix.verdicts.facts import Facts
from triton_compat.matrix.verdicts.recorded import with_short_paths
from triton_compat.matrix.verdicts.writer import shorten

_Judge = Callable[[Measures], dict[str, Result]]  # gives the result of a launch on each side


@dataclass
class _SharedLaunch:
    """This is one launch of a case, on all releases."""

    records: dict[str, Launch] = field(default_factory=dict)  # by each environment that has offered it
    measures: list[Measures] = field(default_factory=list)
    referenced: bool = False
    trying: asyncio.Lock = field(default_factory=asyncio.Lock)

    def measures_of(self, environment: str) -> list[Measures]:
        """Return the measures in which `environment` made its own record, as did each side that has offered by now."""
        return [
            each
            for each in self.measures
            if environment in each.sides and environment in self.records
            if all(side.launch.id == self.records.get(name, side.launch).id for name, side in each.sides.items())
        ]


@dataclass
class _Case:
    launches: list[_SharedLaunch] = field(default_factory=list)
    ended: dict[str, case_cell.Ended] = field(default_factory=dict)  # by environment
    varied: set[object] = field(default_factory=set)  # each variant is a compile, so a binary gets them once
    tuned: dict[object, list[Measures]] = field(default_factory=dict)  # of the configurations of each autotuner's call


class CaseLaunches:
    """Takes the offers of the cases on one platform, and judges their cells.

    `anchor` is the id of an environment. `teams` may have more environments than run the cases.
    """

    def __init__(self, teams: Teams, scratch: Path, anchor: str | None, *, known_good: bool) -> None:
        self._teams, self._scratch, self._anchor, self._known_good = teams, scratch, anchor, known_good
        # A child cannot let go of its parent's lock on the GPU, for which the users of all other teams may be waiting.
        self._for_children = teams.spare()
        self._cases: dict[str, _Case] = defaultdict(_Case)
        self._roots: dict[str, str] = {}  # by case
        self._folders: dict[str, Path] = {}  # by environment
        self._listening: list[connection.Listening] = []
        self._hung: set[tuple[str, str]] = set()  # an environment, and a kernel that it does not finish compiling

    async def listen(self, environments: Sequence[str], workers: int) -> None:
        """Listen for the offers of these environments, and start enough teams for the `workers` that are to come."""
        platform = self._teams.platform
        for environment in environments:
            folder = self._folders[environment] = Path(tempfile.mkdtemp(dir=self._scratch))
            handle = functools.partial(self._take_offers, environment)
            self._listening.append(await connection.listen(folder, Job(platform.mode, platform.target), handle))
        if self._teams.unfit is None:
            self._teams.start_for(workers)

    async def close(self) -> None:
        for each in self._listening:
            await each.close()
        await self._teams.close()
        await self._for_children.close()

    def link(self, environment: str) -> str:
        return str(self._folders[environment])

    def expect(self, cases: Sequence[str], root: str) -> None:
        self._roots |= dict.fromkeys(cases, root)

    def observe(self, result: Result, facts: Facts) -> None:
        for each in self._listening:
            each.raise_faults()
        ended = case_cell.Ended.of(result, facts, self._roots[result.case])
        self._cases[result.case].ended[result.environment] = ended

    def was_crowded(self, case: str, environment: str) -> bool:
        """Tell whether a launch lacked the memory to be tried. It is then tried anew if it is offered again."""
        return any(it.crowded for each in self._cases[case].launches for it in each.measures_of(environment))

    async def make_room(self) -> None:
        await self._teams.shrink()

    def judged(self, case: str, environment: str) -> Result:
        """Return the cell, from all that is known so far."""
        state = self._cases[case]
        verdicts = {name: each.result.verdict for name, each in state.ended.items()}
        passed = [name for name, verdict in verdicts.items() if verdict == "passed"]
        failed = [name for name, verdict in verdicts.items() if verdict in ("wrong", "flaky")]
        trust, ended = Trust(self._anchor, self._known_good, passed, failed), state.ended[environment]
        judge = functools.cache(lambda measures: findings.results(measures, trust))
        others = [name for name in self._teams.usable() if name != environment]
        tried = [self._tried(each, environment, judge, ended) for each in state.launches if environment in each.records]
        cell = case_cell.cell(ended, tried, compares=bool(others), trust=trust)
        is_timed = self._teams.platform.mode == "gpu"
        return msgspec.structs.replace(cell, times=self._times(state, environment, judge)) if is_timed else cell

    def _times(self, state: _Case, environment: str, judge: _Judge) -> list[LaunchTime]:
        """Return the cell's times against the anchor, or else against the oldest release that can run each launch."""
        order, timed = list(self._teams.built), []
        for shared in state.launches:
            sides: dict[str, times.OnSide] = {}
            for measures in (*shared.measures, *shared.measures_of(environment)):  # later ones replace earlier ones
                found = times.on_each_side(measures, judge(measures))
                sides = found | sides if measures.unfit else sides | found
            launch = shared.records.get(environment)
            runs = state.ended[environment].launches.get(launch.id, launch).runs if launch else 0
            timed.append(times.Timed(launch or next(iter(shared.records.values())), runs, sides))
        failing = {name for name, each in state.ended.items() if each.result.standing == "fails"}
        earlier = [name for name in order[: order.index(environment)] if name in self._teams.usable()]
        return times.of_cell(timed, environment, earlier, failing)

    def _tried(
        self, shared: _SharedLaunch, environment: str, judge: _Judge, ended: case_cell.Ended
    ) -> case_cell.OfLaunch:
        launch, found = shared.records[environment], []
        every = shared.measures_of(environment)
        for measures in [each for each in every if not each.unfit] or every:
            results = judge(measures)
            own = findings.unless_blank(results[environment], measures, ended.launches.get(launch.id, Launch()).calls)
            if why := self._lacking_others(environment, results):
                own = findings.without_answer(own, f"{launch.name} could not be run on {why}")
            found.append(own)
        # The first release to come to a launch may have tried it alone, and again beside each later one.
        worst = max(found, key=lambda each: (SEVERITY[each.verdict], cells.counts([each]).compared), default=None)
        return case_cell.OfLaunch(launch, worst, shared.referenced)

    def _lacking_others(self, environment: str, results: Mapping[str, Result]) -> str | None:
        """Name the release that the launch should have been compared with, and say why it was not.

        A release on which the launch fails does not count as one.
        """
        usable = self._teams.usable()
        others = {name: each for name, each in results.items() if name != environment and name in usable}
        absent = {name: each for name, each in others.items() if each.launches is None or _has_faulted(each)}
        if self._known_good:
            absent = {name: each for name, each in absent.items() if name == self._anchor}
        elif environment == self._anchor or absent.keys() != others.keys():
            return None
        reasons = (
            f"{usable[name].triton}: {each.failure.message if each.failure else each.notes[0]}"
            for name, each in absent.items()
            if self._known_good or each.standing == "unknown"
        )
        return next(reasons, None)

    async def _take_offers(self, environment: str, process: Connection) -> None:
        async for offer in process.offers([]):
            python = self._teams.built[environment].python
            if offer.case in self._roots and Path(process.python).parent == python.parent and not offer.launch.ahead:
                await self._take(offer, process, environment)

    async def _take(self, offer: Offer, process: Connection, environment: str) -> None:
        state, root = self._cases[offer.case], self._roots[offer.case]
        launch = with_short_paths(offer.launch, lambda file: shorten(file, root))
        launch.definitions = list(map(sys.intern, launch.definitions))  # thousands of cases may launch one kernel
        place = pairing.counterpart(launch, environment, (each.records for each in state.launches))
        if place is None:
            state.launches.append(_SharedLaunch(referenced=offer.referenced))
        shared = state.launches[-1 if place is None else place]
        launch.calls = launch.other_calls = launch.trials = 0
        launch = shared.records.setdefault(environment, launch)
        if not offer.from_worker:  # a worker's own counts are among the facts of its case
            process.follow(launch)
        # A process that is capturing a graph cannot let go of the GPU, so it must not wait for a team.
        if unfit := offer.unfit or self._teams.unfit or next(iter(launch.gaps), None):
            side = Side(self._teams.built[environment].record, launch)
            shared.measures.append(
                Measures(launch, {environment: side}, {environment: self._teams.blank(environment)}, unfit)
            )
            return
        async with shared.trying:
            last = next(reversed([each for each in shared.measures_of(environment) if each.was_compiled]), None)
            if last is None or last.crowded or (offer.again and last.examined.zeros):
                last = await self._compare(
                    replace(offer, launch=launch), process, self._sides(environment, shared), state
                )
                shared.measures = [*(each for each in shared.measures if not each.crowded), last]
            process.blank = last.examined.zeros

    def _sides(self, environment: str, shared: _SharedLaunch) -> dict[str, Side]:
        """Return the sides for an offer.

        A release that has not come to the launch, or runs no case, makes it as offered.
        """
        launch, first = shared.records[environment], next(iter(shared.records))

        def takes_part(name: str) -> bool:
            if name in (first, environment):
                return True
            if shared.referenced and (name in self._folders or len(shared.records) > 1):
                return False  # it tries the launch when its own case comes to it, or else has done so beside the first
            return name in shared.records or (name, launch.name) not in self._hung

        usable = self._teams.usable()
        records = {name: shared.records.get(name, launch) for name in usable if takes_part(name)}
        return {name: Side(usable[name], own, pairing.why_inexact(launch, own)) for name, own in records.items()}

    async def _compare(self, offer: Offer, process: Connection, sides: Mapping[str, Side], state: _Case) -> Measures:
        launch, key = offer.launch, _compile_key(offer.launch)
        vary = not (offer.referenced or launch.generated or self._known_good or key in state.varied)
        state.varied |= {key} if vary else set()
        siblings = (
            state.tuned.setdefault((launch.name, launch.tuning, repr(launch.storages)), []) if launch.tuning else []
        )
        async with (self._teams if offer.from_worker else self._for_children).one() as servers:
            with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                comparison = LaunchComparison(offer, sides, servers, Path(folder), vary, siblings)
                comparison.interpreter = self._teams.interpreter
                comparison.take_the_card = process.take_the_card if offer.from_worker else None
                measures = await comparison.run(process.data)
        siblings.append(measures)
        self._hung |= {(name, launch.name) for name, each in measures.results.items() if each.verdict == "timeout"}
        return measures


def _has_faulted(result: Result) -> bool:
    return result.standing == "fails" and result.verdict != "wrong"


def _compile_key(launch: Launch) -> object:
    """Return a key that is the same for launches which are likely to have one binary."""
    given = launch.values
    compiled_in = (given.get(name) for name in (*launch.constants, "num_warps", "num_stages"))
    return launch.name, *compiled_in, *(each.dtype for each in launch.storages)
