"""Carries out one run, from planned columns to results. `Runner.perform` lists its stages."""

from __future__ import annotations

import asyncio
import logging
import tempfile
import uuid
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import replace

from triton_compat.core.model import Environment, Results
from triton_compat.core.ordering import age
from triton_compat.core.secrets.stored import hide_in_results
from triton_compat.harness.protocol.job import Mode
from triton_compat.matrix import names, project, run_record
from triton_compat.matrix.cache.journal import Journal
from triton_compat.matrix.environments import BuildError, Built, Column, Store, home
from triton_compat.matrix.execution import code, shards
from triton_compat.matrix.execution.batch import Batch
from triton_compat.matrix.execution.cells import all_cells
from triton_compat.matrix.execution.concurrency import in_thread, run_until_interrupted, together
from triton_compat.matrix.execution.context import Context
from triton_compat.matrix.launches.cases import CaseLaunches
from triton_compat.matrix.launches.servers import Servers
from triton_compat.matrix.launches.teams import Teams
from triton_compat.matrix.progress import Progress
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.suite import find_suites
from triton_compat.matrix.targets import Platform, choose_mode, platforms
from triton_compat.matrix.verdicts.collection import BrokenEnvironment
from triton_compat.matrix.verdicts.writer import Writer
from triton_compat.reports.analysis.baseline import regressed_cells
from triton_compat.reports.analysis.drift import is_anchor

_BUILDS_AT_ONCE = 2
_log = logging.getLogger(__name__)


def compares_launches(settings: Settings, mode: Mode) -> bool:
    return settings.compare_launches and mode != "compile" and not settings.list_cases


def execute(
    settings: Settings,
    columns: Sequence[Column],
    folder: Path,
    progress: Progress | None = None,
    beside: Sequence[Column] = (),
) -> Results:
    """Run every cell of the columns, with no journal. Logs and saved outputs go under `folder`."""
    runner = Runner(settings, columns, folder, progress or Progress(), beside)
    run_until_interrupted(runner.perform())
    return runner.results()


@dataclass
class _ColumnState:
    column: Column
    built: Built | None = None
    record: Environment | None = None  # None until the build has ended, well or badly
    batches: list[Batch] = field(default_factory=list)


class Runner:
    """A runner fills the cells of `columns`. It also tries launches on the columns `beside`, which have no cells."""

    def __init__(
        self, settings: Settings, columns: Sequence[Column], folder: Path, progress: Progress, beside: Sequence[Column]
    ) -> None:
        self._settings, self._folder, self._progress, self._beside = settings, folder, progress, beside
        self._suites = find_suites(settings)
        mode, self._gpus = choose_mode(settings)
        self._platforms = platforms(settings, mode, self._gpus)
        self._compares = compares_launches(settings, mode)
        own, self._share = shards.split(columns, settings.shard, compared=self._compares)
        self._columns = [_ColumnState(column) for column in own]
        self._started = datetime.now(timezone.utc)
        self._id = f"{self._started:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
        self._is_reported = not (settings.trial or settings.list_cases)  # otherwise only its cells are read
        self._store = Store(home(), look_for_newer=self._is_reported)
        self._code = code.digest(settings, self._suites) if self._is_reported else None
        self._tried_beside: list[Environment] = []
        self._names = names.Checked()
        self._notes: list[str] = []
        self._complete = False

    def run(self, baseline: Results | None = None) -> None:
        """Go through the stages with a journal, from which the same command goes on after an interruption."""
        journal = Journal(self._settings, self._suites, self._folder)
        run_until_interrupted(self.perform(journal, baseline))
        journal.delete()

    async def perform(self, journal: Journal | None = None, baseline: Results | None = None) -> None:
        """Go through the stages in the running event loop, which several runs may share."""
        scratch = tempfile.TemporaryDirectory(prefix="triton-compat-", ignore_cleanup_errors=True)
        self._scratch = Path(scratch.name)
        with scratch, ExitStack() as self._in_use:
            details = (journal, self._scratch, len(self._columns))
            self._context = Context(self._settings, self._suites[0], self._share, self._progress, *details)
            async with AsyncExitStack() as self._servers:
                self._start_builds()
                await self._start_servers()
                await self._run_cases()
                await self._repeat_regressed(baseline)
                await self._check_names()
                self._complete = True

    def results(self) -> Results:
        """Return what has been done so far, also after an interruption. Secrets are hidden, as in a results folder."""
        return hide_in_results(self._observed(self._complete))

    def _start_builds(self) -> None:
        """Build the environments in the background, so that the first can run cases while the others are built."""
        slots = asyncio.Semaphore(_BUILDS_AT_ONCE)
        self._builds = [asyncio.create_task(self._build(state, slots)) for state in self._columns]
        self._in_use.callback(self._store.stop)
        for build in self._builds:
            self._in_use.callback(build.cancel)

    async def _start_servers(self) -> None:
        """Prepare to compare launches. Each is tried on every environment, so this waits for all the builds."""
        if not self._compares:
            return
        await asyncio.gather(*self._builds)
        beside = [built for column in self._beside if (built := await self._build_beside(column))]
        self._tried_beside = [built.record for built in beside]
        judges = await self._judges(beside)
        batches = [self._batches_of(state, judges) for state in self._columns if state.built]
        for peers in zip(*batches, strict=True):
            if peers[0].writer.platform in judges:
                for batch in peers:
                    batch.peers = list(peers)

    async def _run_cases(self) -> None:
        await together(map(self._run_column, self._columns, self._builds))

    async def _repeat_regressed(self, baseline: Results | None) -> None:
        """Run the cells that are worse than in the baseline once more, to tell a regression from a flaky case."""
        if baseline is None:
            return
        observed = self._observed(complete=True)
        shown = hide_in_results(observed)  # the baseline's ids have their secrets hidden too
        own = {hidden.cell: result.cell for hidden, result in zip(shown.results, observed.results, strict=True)}
        regressed = [own[cell] for cell in regressed_cells(shown, baseline)]
        await together(
            self._guard(batch, batch.repeat([cell.case for cell in regressed if cell[1:] == batch.writer.place]))
            for batch in self._batches
            if batch.case_list is not None
        )

    async def _check_names(self) -> None:
        """Find the names that the project uses and a release lacks. The servers take a second to end meanwhile."""
        root = run_record.project_root(self._batches)
        if root is None or self._suites[0].built_in or not self._is_reported:
            return
        loaded, at_once = run_record.loaded_files(self._batches), self._context.cores.count
        usable = [state.built for state in self._columns if state.built and state.built.record.error is None]
        checking = asyncio.create_task(
            in_thread(lambda: names.check(root, project.triton_sources(root, loaded), usable, at_once))
        )
        await self._servers.aclose()
        self._names = await checking

    async def _build(self, state: _ColumnState, slots: asyncio.Semaphore) -> None:
        column = state.column
        self._progress.doing(column.label, "waiting")
        try:
            async with slots:
                self._progress.doing(column.label, "waiting" if self._store.is_built(column) else "building")
                state.built = await self._provide(column)
        except BuildError as error:
            state.record = error.record
            self._progress.ended(column.label, error.record.error)
        else:
            state.record = state.built.record
            self._tell(state.built.notes)

    async def _build_beside(self, column: Column) -> Built | None:
        try:
            return await self._provide(column)
        except BuildError as error:
            if self._settings.known_good:
                raise
            self._tell([f"No launch was compared with {column.label}: {error.record.error}"])
            return None

    async def _provide(self, column: Column) -> Built:
        return await in_thread(lambda: self._in_use.enter_context(self._store.provide(column)))

    async def _judges(self, beside: Sequence[Built]) -> dict[Platform, CaseLaunches]:
        """Start a judge of launches for each platform where kernels run. The anchor goes first, then the oldest."""
        settings, context = self._settings, self._context
        own = [state.built for state in self._columns if state.built]
        every = [(built, built.record) for built in own] + [(built, replace(built.record)) for built in beside]
        every.sort(key=lambda each: age(each[1]))
        anchor = next(
            (record.id for _, record in every if settings.anchor and is_anchor(record, settings.anchor)), None
        )
        every.sort(key=lambda each: each[1].id != anchor)
        servers, judges = Servers(settings, self._id, self._folder, self._scratch), {}
        for platform in (each for each in self._platforms if each.mode != "compile"):
            teams = Teams(every, platform, servers, context.cores.count)
            judge = judges[platform] = CaseLaunches(teams, self._scratch, anchor, known_good=settings.known_good)
            self._servers.push_async_callback(judge.close)
            workers = len(own) * context.workers_at_first(context.gpu_pool(platform.gpus))
            await judge.listen([built.record.id for built in own], workers)
        return judges

    def _batches_of(self, state: _ColumnState, judges: Mapping[Platform, CaseLaunches]) -> list[Batch]:
        assert state.built
        state.batches = [
            Batch(self._context.of(suite), state.built, writer, judges.get(writer.platform))
            for suite in self._suites
            for writer in self._writers(state.built.record)
        ]
        return state.batches

    async def _run_column(self, state: _ColumnState, build: Awaitable[None]) -> None:
        await build
        if state.built is None:
            return
        record, batches = state.built.record, state.batches or self._batches_of(state, {})
        self._progress.doing(state.column.label, "collecting")
        await together(self._guard(batch, batch.run()) for batch in batches)
        used = [batch.case_list.ptxas for batch in batches if batch.case_list and batch.case_list.ptxas]
        record.ptxas = ", ".join(dict.fromkeys(used)) or None
        self._progress.ended(state.column.label, record.error)

    async def _guard(self, batch: Batch, work: Awaitable[None]) -> None:
        """Wait for a batch's work. If its environment proves broken, note that there and let the others go on."""
        try:
            await work
        except BrokenEnvironment as error:
            for state in self._columns:
                if state.record and batch in state.batches:
                    state.record.error = str(error)

    def _observed(self, complete: bool) -> Results:
        environments = [state.record for state in self._columns if state.record]
        cells = all_cells(self._batches, environments, self._writers, self._share, self._suites[-1].scripts, complete)
        not_begun = len(self._columns) - len(environments)
        run = replace(
            run_record.begin(self._id, self._started, self._settings, self._suites, self._gpus),
            planned=len(cells) + len({result.case for result in cells}) * len(self._platforms) * not_begun,
            complete=complete,
            missing_names=self._names.missing,
            notes=[*self._notes, *self._names.notes],
            code=self._code,
            beside=self._tried_beside,
        )
        run_record.add_collected(run, self._settings, self._suites[0].built_in, self._batches)
        return Results(runs=[run], environments=environments, results=cells)

    @property
    def _batches(self) -> list[Batch]:
        return [batch for state in self._columns for batch in state.batches]

    def _writers(self, environment: Environment) -> list[Writer]:
        keep = self._settings.keep_launches
        return [Writer(self._id, environment.id, platform, self._folder, keep) for platform in self._platforms]

    def _tell(self, notes: Sequence[str]) -> None:
        for note in notes:
            if note not in self._notes and not self._settings.trial:
                self._notes.append(note)
                _log.warning("%s", note)
