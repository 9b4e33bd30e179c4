"""Tries a set of launches on every column and platform, and makes results of that. `check` and `replay` share it."""

from __future__ import annotations

import asyncio
import itertools
import logging
import shutil
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import replace

from triton_compat.core.model import Environment, Result, Results, Run
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.protocol.launches import Buffer, Launch, Try, padded
from triton_compat.matrix.environments import BuildError, Built, Column, Store, home
from triton_compat.matrix.execution.concurrency import in_thread, together
from triton_compat.matrix.execution.limits import Limits, usable_cores
from triton_compat.matrix.execution.worker import Worker
from triton_compat.matrix.launches import cells
from triton_compat.matrix.launches.comparing import Comparison, OldVersion
from triton_compat.matrix.launches.findings import without_answer
from triton_compat.matrix.launches.places import case_of
from triton_compat.matrix.launches.servers import Server
from triton_compat.matrix.launches.stored import REST
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.targets import Platform
from triton_compat.matrix.verdicts.recorded import save_launches
from triton_compat.matrix.verdicts.writer import Writer
from triton_compat.reports.folder import attach

MOST_KEPT_BYTES, MOST_KEPT_IN_ALL = 256 << 20, 4 << 30  # by --keep-data: of one launch, and of all
Tell = Callable[[str], None]
_log = logging.getLogger(__name__)


class Tryout:
    def __init__(self, settings: Settings, platforms: Sequence[Platform], scratch: Path, tell: Tell) -> None:
        self.launches: dict[str, Launch] = {}  # by id, in the order in which they were first made
        self.built: list[Built] = []
        self.live = next((each for each in platforms if each.mode != "compile"), None)  # where kernels run
        self._settings, self._scratch, self._tell = settings, scratch, tell
        self._compiled = [each for each in platforms if each.mode == "compile"]
        self._started = datetime.now(timezone.utc)
        self._id = f"{self._started:%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
        self._environments: list[Environment] = []
        self._servers: dict[cells.Place, Server] = {}
        self._tries: dict[str, dict[cells.Place, Result]] = defaultdict(dict)
        self._data: dict[str, str] = {}  # the files that --keep-data wrote
        self._kept_bytes = self._not_kept = 0
        self._in_use, self._running = ExitStack(), asyncio.Lock()
        self._cores = settings.jobs or usable_cores()
        self._folders = (scratch / str(number) for number in itertools.count())

    async def build(self, columns: Sequence[Column]) -> None:
        await self.close()
        self._environments, self.built = [], []
        for column in columns:
            try:
                self.built.append(await self.provide(column))
                self._environments.append(self.built[-1].record)
            except BuildError as error:
                self._environments.append(error.record)

    async def provide(self, column: Column) -> Built:
        store = Store(home())
        self._in_use.callback(store.stop)
        if not (column.choice.error or store.is_built(column)):
            self._tell(f"Building the environment for {column.label}.")
        return await in_thread(lambda: self._in_use.enter_context(store.provide(column)))

    async def warm_up(self) -> None:
        await together(self._start(server) for server in self._live_servers())

    async def run(
        self,
        launch: Launch,
        data: Awaitable[list[Buffer] | str],
        device: str | None,
        anchor: Built | None,
        old: OldVersion | str | None = None,
    ) -> None:
        """On the platform where kernels run. `data` and `old` may be the reason why there is none."""
        assert self.live is not None
        servers = {
            each.environment.id: each for each in sorted(self._live_servers(), key=lambda it: it.built is not anchor)
        }
        results = {name: _untried(server.writer, launch) for name, server in servers.items()}
        began = time.monotonic()

        async def compile_it(name: str) -> None:
            results[name] = (await servers[name].ask(Try(launch, device=device))).result

        # All compile at once, while the program copies its data.
        compiling = asyncio.ensure_future(
            together(map(compile_it, servers if self.live.mode == "gpu" and not launch.gaps else ()))
        )
        try:
            buffers = await data
        finally:
            await compiling
        compiled = time.monotonic()
        ready = {name: server for name, server in servers.items() if results[name].standing == "holds"}
        if isinstance(buffers, str):
            why = f"{launch.name} was not run, because {buffers}"
            results = {name: without_answer(result, why) for name, result in results.items()}
        elif ready:
            async with self._running:
                results |= await self._compare(launch, buffers, device, ready, anchor, old)
        size, times = sum(each.size for each in launch.storages), (compiled - began, time.monotonic() - compiled)
        _log.info("%s, %d MiB: %.2f s to compile, %.2f s to compare", launch.name, size >> 20, *times)
        self._tries[launch.id] |= {server.writer.place: results[name] for name, server in servers.items()}

    def live_server(self, built: Built) -> Server:
        assert self.live is not None
        return self._server(built, self.live)

    async def compile_all(self) -> None:
        """For the targets that are only compiled for. Each worker holds torch in memory, so few live at a time."""
        await together(server.close() for server in self._servers.values())
        if self._compiled and self.launches:
            targets = ", ".join(each.target.name for each in self._compiled)
            self._tell(
                f"Compiling {len(self.launches):,} distinct launch{'es' * (len(self.launches) > 1)} for {targets}."
            )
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
                result = _untried(server.writer, launch) if launch.gaps else (await server.ask(Try(launch))).result
            self._tries[launch.id][server.writer.place] = result

        await together(map(one, launches))
        await server.close()

    def unproven(self) -> list[Launch]:
        """Those that fail, and have not shown anywhere that their record is sound."""
        return [
            launch
            for launch, tries in ((each, self._tries[key]) for key, each in self.launches.items())
            if any(each.standing == "fails" and not cells.is_proven(launch, tries, at) for at, each in tries.items())
        ]

    async def close(self) -> None:
        await together(server.close() for server in self._servers.values())
        self._servers.clear()
        self._in_use.close()

    def results(self, recorded: cells.Place | None, unseen: Sequence[str], command: str, complete: bool) -> Results:
        """`recorded` is where the program made the launches, and `unseen` says why it may have others."""
        folder, platforms = self._settings.out, [*filter(None, [self.live]), *self._compiled]
        of_case: dict[str, list[Launch]] = defaultdict(list)
        for launch in self.launches.values():
            of_case[case_of(launch)].append(launch)
        saved = {case: save_launches(folder, launches) for case, launches in of_case.items()}
        found = []
        for environment, platform in itertools.product(self._environments, platforms):
            writer = self._writer(environment, platform)
            why = "The environment could not be used" if environment.error else "The run was interrupted"
            for case, launches in of_case.items():
                tried = [(each, self._settled(each, writer, recorded, why)) for each in launches]
                data = {each.id: self._data[each.id] for each in launches if each.id in self._data}
                found.append(replace(cells.cell(case, tried), recorded=saved[case], data=data))
            if unseen:
                found.append(writer.blank(REST, "untested", *unseen))
        gpus = self.live.gpus if self.live else ()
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
            command=command,
            records_launches=True,
        )
        if self._not_kept:
            run.cautions.append(
                f"--keep-data left out {self._not_kept:,} of the launches, since it keeps at most"
                f" {MOST_KEPT_BYTES >> 20} MiB of one, and {MOST_KEPT_IN_ALL >> 30} GiB in all."
            )
        return Results(runs=[run], environments=self._environments, results=found)

    def _settled(self, launch: Launch, writer: Writer, recorded: cells.Place | None, why_not: str) -> Result:
        tries = self._tries[launch.id]
        if writer.place not in tries:
            return writer.unobserved("", why_not)
        return cells.settled(launch, tries, writer.place, recorded)

    async def _compare(
        self,
        launch: Launch,
        data: list[Buffer],
        device: str | None,
        servers: dict[str, Server],
        anchor: Built | None,
        old: OldVersion | str | None,
    ) -> dict[str, Result]:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        size = sum(padded(storage.size) for storage in launch.storages)
        keeps = self._settings.keep_data and size <= min(MOST_KEPT_BYTES, MOST_KEPT_IN_ALL - self._kept_bytes)
        self._not_kept += self._settings.keep_data and not keeps
        export = folder / "data" if keeps else None
        known = None if isinstance(old, str) else old
        trusted = anchor.record.id if anchor else None
        try:
            results = await Comparison(launch, data, device, folder, servers, trusted, known, export).run()
            if export and export.exists():
                self._data[launch.id] = attach(self._settings.out, "outputs", export.read_bytes(), ".bin")
                self._kept_bytes += size
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        return {name: without_answer(each, old) for name, each in results.items()} if isinstance(old, str) else results

    def _live_servers(self) -> list[Server]:
        return list(map(self.live_server, self.built)) if self.live else []

    async def _start(self, server: Server) -> None:
        await server.start()

    def _server(self, built: Built, platform: Platform) -> Server:
        writer = self._writer(built.record, platform)
        if writer.place not in self._servers:
            job = Job(
                platform.mode, platform.target, triton_module=built.triton_module, tries=True, compare_launches=False
            )
            self._servers[writer.place] = Server(built, writer, job, self._new_worker)
        return self._servers[writer.place]

    def _new_worker(self) -> Worker:
        return Worker(next(self._folders), Limits.of(self._settings))

    def _writer(self, environment: Environment, platform: Platform) -> Writer:
        return Writer(self._id, environment.id, platform, self._settings.out)


def _untried(writer: Writer, launch: Launch) -> Result:
    """Where a launch stands before its first try. The interpreter has nothing to compile."""
    if not launch.gaps:
        return writer.blank("", "compiled")
    return writer.unobserved("", f"{launch.name} cannot be tried without its program: {launch.gaps[0]}")
