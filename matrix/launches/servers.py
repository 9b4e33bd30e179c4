"""A warm worker of one environment and platform, which tries launches and is replaced when one ends it."""

from __future__ import annotations

import asyncio
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec

from triton_compat.core.causes import CAUSES
from triton_compat.core.model import Result
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.protocol.launches import Launch, Tried, Try
from triton_compat.matrix.environments import Built
from triton_compat.matrix.execution.worker import Worker
from triton_compat.matrix.launches.places import relocate
from triton_compat.matrix.verdicts.collection import BrokenEnvironment, case_list
from triton_compat.matrix.verdicts.writer import Writer

_OUR_STAGES = ("import", "setup", "test", "check")


@dataclass(frozen=True)
class Attempt:
    """What came of one try."""

    result: Result  # as if the launch were a case
    tried: Tried | None = None  # None if the kernel did not run to its end


class Server:
    def __init__(self, built: Built, writer: Writer, job: Job, new_worker: Callable[[], Worker]) -> None:
        self.built, self.writer = built, writer
        self.environment = built.record
        self._job, self._new_worker = job, new_worker
        self._worker: Worker | None = None
        self._starting, self._turn = asyncio.Lock(), asyncio.Lock()
        gpus = writer.platform.gpus
        # It sees every card that the program does.
        self._gpu = replace(gpus[0], index=",".join(gpu.index for gpu in gpus)) if gpus else None

    async def start(self) -> Worker | None:
        """None if the environment does not work, which its record then says."""
        async with self._starting:
            if self._worker is not None and not self._worker.alive:
                await self.close()
            if self._worker is None and self.environment.error is None:
                self._worker = self._new_worker()
                facts = await self._worker.start(self.built, self._job, self._gpu)
                try:
                    case_list(facts, self.writer, {})
                    self.environment.ptxas = facts.all(events.Started)[0].ptxas
                except BrokenEnvironment as error:
                    self.environment.error = str(error)
                    await self.close()
            return self._worker

    async def ask(self, request: Try, seconds: float | None = None) -> Attempt:
        """`seconds` lowers `--timeout`. Without a GPU, each try is a fork, and many can run at once."""
        assert request.launch is not None
        async with self._turn if self._gpu else asyncio.Lock():
            if (worker := await self.start()) is None:
                return Attempt(self.writer.unobserved("", "The environment could not be used"))
            facts = await worker.run(msgspec.json.encode(request).decode(), lambda event: None, seconds=seconds)
            result = self.writer.observed("", facts, "/", self._gpu)
            shutil.rmtree(facts.folder, ignore_errors=True)
            if any(finished.unusable for finished in facts.all(events.Finished)):
                await self.close()
        tried = facts.last(Tried)
        for kernel in result.kernels if tried and tried.skippable and request.launch.tuning else ():
            kernel.skipped = True
        ran = facts.last(events.Finished) and all(each.outcome == "passed" for each in facts.all(events.Outcome))
        return Attempt(_of_the_release(result, request.launch), tried if ran else None)

    async def let_go(self) -> None:
        """Free the outputs that it has kept on the GPU."""
        async with self._turn:
            if self._gpu and self._worker is not None and self._worker.alive:
                facts = await self._worker.run(msgspec.json.encode(Try(None)).decode(), lambda event: None)
                shutil.rmtree(facts.folder, ignore_errors=True)

    async def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            await worker.close()


def _of_the_release(result: Result, launch: Launch) -> Result:
    """A failure outside Triton may come of the record, and a lack of memory of the program that waits beside it."""
    failure = result.failure
    if result.standing == "fails" and failure and (failure.stage in _OUR_STAGES or CAUSES[failure.cause].retry):
        note = f"The launch could not be set up on this release: {failure.message}"
        return msgspec.structs.replace(result, verdict="untested", failure=None, kernels=[], notes=[note])
    return relocate(result, launch)
