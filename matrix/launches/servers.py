"""Runs servers. Each is a warm worker of one environment and platform, and is replaced when a launch ends it."""

from __future__ import annotations

import asyncio
import itertools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from triton_compat.core.causes import CAUSES
from triton_compat.core.model import Environment, Result, Tensors
from triton_compat.core.ordering import age
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.protocol.launches import Launch, Tried, Try
from triton_compat.matrix.cache import failures
from triton_compat.matrix.environments import Built
from triton_compat.matrix.execution.limits import Limits
from triton_compat.matrix.execution.worker import Worker
from triton_compat.matrix.launches.places import relocate
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.targets import Platform
from triton_compat.matrix.verdicts import verdict
from triton_compat.matrix.verdicts.collection import BrokenEnvironment, case_list
from triton_compat.matrix.verdicts.facts import Facts
from triton_compat.matrix.verdicts.recorded import save_launch
from triton_compat.matrix.verdicts.writer import Writer
from triton_compat.reports.attachments import attach

_OUR_STAGES = ("import", "setup", "test", "check")


@dataclass(frozen=True)
class Attempt:
    """An attempt is what came of one try."""

    result: Result  # as if the launch were a case
    tried: Tried | None = None  # None if the kernel did not run to its end
    tensors: Tensors | None = None  # if it was to save them
    crowded: bool = False  # other processes may have left it no memory


class Servers:
    """Makes the servers of one run. Their logs and saved tensors go into the results folder `out`."""

    def __init__(self, settings: Settings, run: str, out: Path, scratch: Path) -> None:
        self._settings, self._run, self._out = settings, run, out
        self._folders = (scratch / f"server-{number}" for number in itertools.count())

    def new(self, built: Built, platform: Platform) -> Server:
        job = Job(
            platform.mode, platform.target, triton_module=built.triton_module, tries=True, fresh=self._settings.fresh
        )
        return Server(built, self.writer(built.record, platform), job, self._new_worker)

    def interpreter(self, builds: Sequence[Built], platform: Platform) -> Server | None:
        """Return a server for the newest build's interpreter, which is started only if it is asked."""
        if platform.mode != "gpu" or not builds:
            return None
        return self.helper(max(builds, key=lambda each: age(each.record)), Platform("interpret", platform.target))

    def helper(self, built: Built, platform: Platform) -> Server:
        """Return a server whose faults are not recorded as the environment's."""
        return self.new(replace(built, record=msgspec.structs.replace(built.record)), platform)

    def writer(self, environment: Environment, platform: Platform) -> Writer:
        return Writer(self._run, environment.id, platform, self._out)

    def _new_worker(self) -> Worker:
        return Worker(next(self._folders), Limits.of(self._settings))


class Server:
    def __init__(self, built: Built, writer: Writer, job: Job, new_worker: Callable[[], Worker]) -> None:
        self.built, self.writer = built, writer
        self.environment = built.record
        self._job, self._new_worker = job, new_worker
        self.lacks_interpreter = False  # it is to interpret, and its Triton cannot
        self._worker: Worker | None = None
        self._keeps = False  # whether it holds outputs on the GPU
        self._starting, self._busy = asyncio.Lock(), asyncio.Lock()
        gpus = writer.platform.gpus
        # It sees every card that the program does.
        self._gpu = replace(gpus[0], index=",".join(gpu.index for gpu in gpus)) if gpus else None

    async def start(self) -> Worker | None:
        """Return the running worker, or None if the environment does not work, which its record then says."""
        async with self._starting:
            if self._worker is not None and not self._worker.alive:
                await self.close()
            if self._worker is None and self.environment.error is None:
                self._worker = self._new_worker()
                facts = await self._worker.start(self.built, self._job, self._gpu)
                try:
                    case_list(facts, self.writer, {})
                    started = facts.all(events.Started)[0]
                    self.environment.ptxas = started.ptxas
                    self.lacks_interpreter = self._job.mode == "interpret" and bool(started.unfit)
                except BrokenEnvironment as error:
                    self.environment.error = str(error)
                    await self.close()
            return self._worker

    async def warm_up(self) -> None:
        await self.start()

    def untried(self, launch: Launch) -> Result:
        """Return where a launch stands before its first try."""
        if not launch.gaps:
            return self.writer.blank("", "compiled")
        return self.writer.unobserved("", f"{launch.name} cannot be tried without its program: {launch.gaps[0]}")

    async def ask(self, request: Try, seconds: float | None = None) -> Attempt:
        """Make a try, within `seconds` if that is less than `--timeout`.

        Without a GPU each try is a fork, and many can run at once.
        """
        assert request.launch is not None
        async with self._busy if self._gpu else asyncio.Lock():
            if (worker := await self.start()) is None:
                return Attempt(self.writer.unobserved("", "The environment could not be used"))
            facts = await worker.run(msgspec.json.encode(request).decode(), lambda event: None, seconds=seconds)
            result = self.writer.observed("", facts, "/", self._gpu)
            tensors = self._tensors(facts)
            if not (result.machine_fault or verdict.by_chance(result, facts)):
                failures.keep(facts)
            shutil.rmtree(facts.folder, ignore_errors=True)
            self._keeps |= bool((tried := facts.last(Tried)) and (tried.outputs or tried.block))
            if any(finished.unusable for finished in facts.all(events.Finished)):
                await self.close()
        tried = facts.last(Tried)
        for kernel in result.kernels if tried and tried.skippable and request.launch.tuning else ():
            kernel.skipped = True
        ran = facts.last(events.Finished) and all(each.outcome == "passed" for each in facts.all(events.Outcome))
        crowded = result.failure is not None and CAUSES[result.failure.cause].retry
        return Attempt(_of_the_release(result, request.launch), tried if ran else None, tensors, crowded)

    async def let_go(self) -> None:
        """Free what the server has kept on the GPU."""
        async with self._busy:
            if self._gpu and self._keeps and self._worker is not None and self._worker.alive:
                self._keeps = False
                facts = await self._worker.run(msgspec.json.encode(Try(None)).decode(), lambda event: None)
                shutil.rmtree(facts.folder, ignore_errors=True)

    async def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            await worker.close()

    def _tensors(self, facts: Facts) -> Tensors | None:
        if (saved := facts.last(events.Tensors)) is None:
            return None
        out = self.writer.folder
        names = saved.inputs, saved.outputs
        files = (attach(out, "outputs", (facts.folder / it).read_bytes(), ".npz") if it else None for it in names)
        return Tensors(saved.launch.id, save_launch(out, saved.launch, str), *files)


def _of_the_release(result: Result, launch: Launch) -> Result:
    """Return the result, or an `untested` one if its failure may not be the release's.

    A failure outside Triton may come of the record, and a lack of memory may come of the program that waits beside it.
    """
    failure = result.failure
    if result.standing == "fails" and failure and (failure.stage in _OUR_STAGES or CAUSES[failure.cause].retry):
        cause = CAUSES[failure.cause]
        note = f"The launch could not be set up on this release: {cause.title if cause.retry else failure.message}"
        return msgspec.structs.replace(result, verdict="untested", failure=None, kernels=[], notes=[note])
    return relocate(result, launch)
