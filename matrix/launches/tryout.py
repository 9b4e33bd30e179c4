"""Tries a set of launches on every column and platform, and makes results of that. `check` and `replay` share it."""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from triton_compat.core.model import OLD_VERSION, SEVERITY, Environment, LaunchTime, Result, Results, Run
from triton_compat.core.ordering import age
from triton_compat.core.wording import counted
from triton_compat.harness.protocol.launches import Launch, Offer, Try, padded
from triton_compat.matrix.environments import BuildError, Built, Column, Store, home
from triton_compat.matrix.execution.concurrency import in_thread, together
from triton_compat.matrix.execution.limits import usable_cores
from triton_compat.matrix.launches import cells, findings, foreseen, times
from triton_compat.matrix.launches.comparing import Data, LaunchComparison
from triton_compat.matrix.launches.judging import Trust
from triton_compat.matrix.launches.measures import Measures, Side
from triton_compat.matrix.launches.places import case_of
from triton_compat.matrix.launches.servers import Server, Servers
from triton_compat.matrix.launches.stored import REST, spec_of
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.targets import Platform
from triton_compat.matrix.verdicts.recorded import save_launches
from triton_compat.matrix.verdicts.writer import Writer
from triton_compat.reports.analysis.drift import is_anchor
from triton_compat.reports.attachments import attach

MOST_KEPT_BYTES, MOST_KEPT_IN_ALL = 256 << 20, 4 << 30  # --keep-data keeps this much of one launch, and of all
Tell = Callable[[str], None]


@dataclasses.dataclass(frozen=True)
class OldVersion:
    """This is the kernel that `--against` holds, set to use the new launch's storages."""

    built: Built
    launch: Launch
    inexact: str | None  # why it may rightly give another result


class _Measured(NamedTuple):
    measures: Measures
    anchor: str | None
    old: OldVersion | str | None


class Tryout:
    def __init__(self, settings: Settings, platforms: Sequence[Platform], scratch: Path, tell: Tell) -> None:
        self.launches: dict[str, Launch] = {}  # by id, in the order in which they were first made
        self.built: list[Built] = []
        self.live = next((each for each in platforms if each.mode != "compile"), None)  # where kernels run
        self.program_failed = False
        self._settings, self._scratch, self._tell = settings, scratch, tell
        self._compiled = [each for each in platforms if each.mode == "compile"]
        self._started = datetime.now(timezone.utc)
        self._id = f"{self._started:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
        self._environments: list[Environment] = []
        self._servers: dict[cells.BatchKey, Server] = {}
        self._tries: dict[str, dict[cells.BatchKey, Result]] = defaultdict(dict)
        self._data: dict[str, str] = {}  # the files that --keep-data wrote
        self._kept_bytes = self._not_kept = 0
        self._in_use, self._running = ExitStack(), asyncio.Lock()
        self._cores = settings.jobs or usable_cores()
        self._factory = Servers(settings, self._id, settings.out, scratch)
        self._interpreter: Server | None = None
        self._foreseen = foreseen.Foreseen([], self._cores)
        self.foresees = self.live is not None and self.live.mode == "gpu" and self._cores >= foreseen.FEWEST_CORES
        self._measures: dict[str, list[_Measured]] = defaultdict(list)
        self._tuned: dict[object, list[Measures]] = defaultdict(list)  # of the configurations of each autotuner's call
        self._timed: dict[str, dict[str, times.OnSide]] = {}  # each launch, by side

    async def build(self, columns: Sequence[Column]) -> None:
        await self.close()
        self._environments, self.built = [], []
        for column in columns:
            try:
                self.built.append(await self.provide(column))
                self._environments.append(self.built[-1].record)
            except BuildError as error:
                self._environments.append(error.record)
        if self.live and self.foresees:
            helpers = [self._factory.helper(each, Platform("compile", self.live.target)) for each in self.built]
            self._foreseen = foreseen.Foreseen(helpers, self._cores)

    async def provide(self, column: Column) -> Built:
        store = Store(home())
        self._in_use.callback(store.stop)
        if not (column.choice.error or store.is_built(column)):
            self._tell(f"Building the environment for {column.label}.")
        return await in_thread(lambda: self._in_use.enter_context(store.provide(column)))

    async def warm_up(self) -> None:
        await together(self._server(each, self.live).warm_up() for each in self.built if self.live)
        await self._foreseen.warm_up()

    def foresee(self, launch: Launch) -> None:
        self._foreseen.add(launch)

    async def run(
        self, offer: Offer, data: Data | str, anchor: Built | None, old: OldVersion | str | None = None
    ) -> list[int]:
        """Compare a launch on the platform where kernels run, and return the numbers of its blank storages.

        `data` and `old` may each be the reason why there is none. If the launch is offered again, the worse of the two
        results stands.
        """
        assert self.live is not None
        launch, measured = self.launches[offer.launch.id], self._measures[offer.launch.id]
        if not measured or (not offer.unfit and (measured[-1].measures.unfit or offer.again)):
            builds = {each.record.id: each for each in sorted(self.built, key=lambda each: each is not anchor)}
            sides = {name: Side(each.record, launch) for name, each in builds.items()}
            if isinstance(old, OldVersion):
                builds[OLD_VERSION], sides[OLD_VERSION] = old.built, Side(old.built.record, old.launch, old.inexact)
            async with self._running:
                measures = await self._compare(offer, data, sides, builds)
            measured.append(_Measured(measures, anchor.record.id if anchor else None, old))
        return measured[-1].measures.examined.zeros

    def named_anchor(self) -> Built | None:
        """Return the build that `--anchor` names, if it was given."""
        wanted = self._settings.anchor
        return next((each for each in self.built if wanted and is_anchor(each.record, wanted)), None)

    def origin_of(self, launch: Launch) -> Built | None:
        """Return the release on which the program made the launch."""
        return next((each for each in self.built if spec_of(each.record) == launch.triton), None)

    async def compile_all(self) -> None:
        """Compile every launch for the targets that do not run. Each server holds torch, so few live at a time."""
        await together([self._foreseen.close(), *(server.close() for server in self._servers.values())])
        if self._compiled and self.launches:
            targets = ", ".join(each.target.name for each in self._compiled)
            self._tell(f"Compiling {counted(len(self.launches), 'distinct launch')} for {targets}.")
        workers, cores = asyncio.Semaphore(max(2, self._cores // 2)), asyncio.Semaphore(self._cores)

        async def on(built: Built, platform: Platform) -> None:
            async with workers:
                await self.compile(list(self.launches.values()), built, platform, cores)

        await together(on(built, platform) for built in self.built for platform in self._compiled)

    async def compile(
        self, launches: Sequence[Launch], built: Built, platform: Platform, cores: asyncio.Semaphore | None = None
    ) -> None:
        server, cores = self._server(built, platform), cores or asyncio.Semaphore(self._cores)

        async def one(launch: Launch) -> None:
            async with cores:
                result = server.untried(launch) if launch.gaps else (await server.ask(Try(launch))).result
            self._tries[launch.id][server.writer.place] = result

        await together(map(one, launches))
        await server.close()

    def unproven(self) -> list[Launch]:
        """Return the launches that fail, and have not shown anywhere that their record is sound."""
        for launch in self.launches.values():
            self._judge(launch)
        return [
            launch
            for launch, tries in ((each, self._tries[key]) for key, each in self.launches.items())
            if any(each.standing == "fails" and not cells.is_proven(launch, tries, at) for at, each in tries.items())
        ]

    async def close(self) -> None:
        servers = [*self._servers.values(), *filter(None, [self._interpreter])]
        await together([self._foreseen.close(), *(server.close() for server in servers)])
        self._servers.clear()
        self._interpreter = None
        self._in_use.close()

    def results(self, recorded: cells.BatchKey | None, unseen: Sequence[str], command: str, complete: bool) -> Results:
        """Return the results.

        `recorded` is where the program made the launches, and `unseen` why it may have others.
        """
        folder, platforms = self._settings.out, [*filter(None, [self.live]), *self._compiled]
        of_case: dict[str, list[Launch]] = defaultdict(list)
        for launch in self.launches.values():
            of_case[case_of(launch)].append(launch)
            self._judge(launch)
        saved = {case: save_launches(folder, launches) for case, launches in of_case.items()}
        found = []
        for environment, platform in itertools.product(self._environments, platforms):
            writer = self._factory.writer(environment, platform)
            why = "The environment could not be used" if environment.error else "The run was interrupted"
            for case, launches in of_case.items():
                tried = [(each, self._result_in(each, writer, recorded, why)) for each in launches]
                data = {each.id: self._data[each.id] for each in launches if each.id in self._data}
                timed = self._times(launches, environment.id) if platform.mode == "gpu" else []
                found.append(replace(cells.cell(case, tried), recorded=saved[case], data=data, times=timed))
                self._foreseen.add_compile_times(found[-1])
            if unseen:
                found.append(writer.blank(REST, "untested", *unseen))
        gpus = self.live.gpus if self.live else ()
        aim = [f"--mode={platforms[0].mode}", *(f"--arch={it.target.name}" for it in platforms if it.mode != "gpu")]
        run = Run(
            id=self._id,
            started=self._started.isoformat(timespec="seconds"),
            gpu=gpus[0].name if gpus else None,
            driver=gpus[0].driver if gpus else None,
            shard=None,
            planned=len(found),
            complete=complete,
            seconds=round(time.time() - self._started.timestamp(), 1),
            root=".",
            options=[*aim, *self._settings.cell_options],
            comparing=self._settings.comparing_options,
            command=command,
            records_launches=True,
        )
        if self.live and (others := sum(launch.other_calls for launch in self.launches.values())):
            run.cautions.append(f"The launches that were tried are a sample: {cells.other_calls(others)}.")
        if self._not_kept:
            run.cautions.append(
                f"--keep-data left out {self._not_kept:,} of the launches, since it keeps at most"
                f" {MOST_KEPT_BYTES >> 20} MiB of one, and {MOST_KEPT_IN_ALL >> 30} GiB in all."
            )
        return Results(runs=[run], environments=self._environments, results=found)

    def _times(self, launches: Sequence[Launch], environment: str) -> list[LaunchTime]:
        """Return the times against the old version, or else the anchor.

        The oldest release takes the anchor's place for a launch that the anchor cannot run.
        """
        anchors = {each.anchor for launch in launches for each in self._measures[launch.id]}
        order = [each.id for each in sorted(self._environments, key=lambda each: (each.id not in anchors, age(each)))]
        earlier = [OLD_VERSION] if self._settings.against else order[: order.index(environment)]
        timed = [times.Timed(each, each.runs, self._timed.get(each.id, {})) for each in launches]
        return times.of_cell(timed, environment, earlier)

    def _result_in(self, launch: Launch, writer: Writer, recorded: cells.BatchKey | None, why_not: str) -> Result:
        tries = self._tries[launch.id]
        if writer.place not in tries:
            return writer.unobserved("", why_not)
        return cells.unless_in_doubt(launch, tries, writer.place, recorded)

    def _judge(self, launch: Launch) -> None:
        """Store a launch's results where it ran.

        They depend on the count of its calls, and on how the command ended.
        """
        measured = self._measures[launch.id]
        measured = [each for each in measured if not each.measures.unfit] or measured
        own = self.origin_of(launch)
        suspect = own.record.id if own and self.program_failed else None
        judged = [(each, _results(each, Trust(anchor, suspect=suspect), old)) for each, anchor, old in measured]
        for measures, results in judged[-1:]:  # the data of an earlier call were blank
            self._timed[launch.id] = times.on_each_side(measures, results)
        for built in self.built if self.live and measured else ():
            found = [findings.unless_blank(results[built.record.id], each, launch.calls) for each, results in judged]
            assert self.live is not None
            place = self._factory.writer(built.record, self.live).place
            self._tries[launch.id][place] = max(found, key=lambda each: SEVERITY[each.verdict])

    async def _compare(
        self, offer: Offer, data: Data | str, sides: dict[str, Side], builds: dict[str, Built]
    ) -> Measures:
        assert self.live is not None
        launch = self.launches[offer.launch.id]
        size = sum(padded(storage.size) for storage in launch.storages)
        wanted = self._settings.keep_data and not isinstance(data, str)
        keeps = wanted and size <= min(MOST_KEPT_BYTES, MOST_KEPT_IN_ALL - self._kept_bytes)
        self._not_kept += wanted and not keeps
        self._interpreter = self._interpreter or self._factory.interpreter(self.built, self.live)
        servers = {name: self._server(each, self.live) for name, each in builds.items()}
        device = offer.device if any(gpu.index == offer.device for gpu in self.live.gpus) else None
        own = dataclasses.replace(offer, launch=launch, device=device)
        siblings = self._tuned[launch.name, launch.tuning] if launch.tuning else []
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            export = Path(folder, "data") if keeps else None
            comparison = LaunchComparison(own, sides, servers, Path(folder), siblings=siblings, export=export)
            comparison.interpreter = self._interpreter
            siblings.append(measures := await comparison.run(data))
            if export and export.exists():
                self._data[launch.id] = attach(self._settings.out, "outputs", export.read_bytes(), ".bin")
                self._kept_bytes += size
        return measures

    def _server(self, built: Built, platform: Platform) -> Server:
        place = self._factory.writer(built.record, platform).place
        if place not in self._servers:
            self._servers[place] = self._factory.new(built, platform)
        return self._servers[place]


def _results(measures: Measures, trust: Trust, old: OldVersion | str | None) -> dict[str, Result]:
    """Return a launch's results. No test vouches for it, so it must have been compared with what was asked for."""
    name, results = measures.launch.name, findings.results(measures, trust)
    for side in measures.ran:
        if isinstance(old, str):
            results[side] = findings.without_answer(results[side], old)
        elif old and OLD_VERSION not in measures.ran:
            why = f"The {OLD_VERSION} of {name} could not be run on these data"
            results[side] = findings.without_answer(results[side], why)
        elif not cells.counts([results[side]]).compared and side != trust.anchor and not measures.launch.failed:
            why = f"{name} ran on no other release, so nothing says that it is right"
            results[side] = findings.without_answer(results[side], why)
    return results
