"""Starts the workers of one environment and platform, and hands them cases until none is pending."""

from __future__ import annotations

import asyncio
import functools
import logging
import shutil
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass

from triton_compat.core.causes import CAUSES
from triton_compat.core.model import Result
from triton_compat.harness.protocol import events
from triton_compat.matrix.environments import Built
from triton_compat.matrix.execution.concurrency import together, while_wanted
from triton_compat.matrix.execution.context import CASES_A_GPU_WORKER, Context
from triton_compat.matrix.execution.launch_judge import LaunchJudge
from triton_compat.matrix.execution.worker import Worker
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.verdicts import full_disk, verdict
from triton_compat.matrix.verdicts.collection import (
    BrokenEnvironment,
    CaseList,
    before_each_case,
    case_list,
    worth_retrying,
)
from triton_compat.matrix.verdicts.facts import Facts
from triton_compat.matrix.verdicts.writer import Writer

_log = logging.getLogger(__name__)
_LONG_SECONDS = 3.0  # after these, `_is_long` is called for a case


@dataclass
class _Ready:
    """A worker that has collected its cases."""

    worker: Worker
    gpu: Gpu | None
    cases: CaseList
    before: Callable[[str], list[events.Event]]  # what happened at import, and bears on a case


@dataclass
class Scheduler:
    """Calls `_collected` as each worker starts, which is the time to `add` cases, and `_finished` after each case."""

    _context: Context
    _built: Built
    _writer: Writer
    _collected: Callable[[CaseList, Facts], None]
    _finished: Callable[[Result, Facts, CaseList], None]
    _is_long: Callable[[str], None]  # gets a case that is still running after some seconds
    _launches: LaunchJudge | None

    def __post_init__(self) -> None:
        self.pending: deque[str] = deque()
        self._crowded_out: deque[str] = deque()  # on a GPU; the next worker that runs out of cases takes these
        self.fresh = self._context.settings.fresh  # whether to compile again what is cached as a failure
        self._listed = asyncio.Event()
        self._starting = 0  # the number of workers that are starting
        self._fatal: dict[str, Result] = {}  # test files whose import killed a worker, by path

    def add(self, cases: list[str]) -> None:
        self.pending += cases
        self._listed.set()

    def hasten(self, case: str) -> None:
        if case in self.pending:
            self.pending.remove(case)
            self.pending.appendleft(case)

    async def run(self) -> None:
        """Run the pending cases. One that the others may have crowded out of memory, or had killed, runs again alone.

        On a GPU, a worker that has run out of cases tries it first, since that costs no start. Unless the case holds
        then, it gets a new worker, and the card with no other on it.
        """
        on_gpus = self._writer.platform.mode == "gpu"
        pool = self._context.gpu_pool(self._writer.platform.gpus)
        again: list[str] = []

        async def join(number: int) -> None:
            """Add a worker. This batch's share of them starts together, and others join once the cases are known."""
            early = number < self._context.workers_at_first(pool) and not self._listed.is_set()
            if not early and number:
                await self._listed.wait()
            if self._busy and (early or len(self.pending) >= number * CASES_A_GPU_WORKER):
                with suppress(*([BrokenEnvironment] if number else [])):  # the others may have left it no memory
                    await self._work(pool.one(), again)

        await (together(map(join, range(pool.count))) if on_gpus else self._work(self._context.forking_workers, again))
        self.pending += [*again, *self._crowded_out]
        self._crowded_out.clear()
        await self._work(pool.alone() if on_gpus else self._context.forking_workers, None)

    @property
    def _busy(self) -> bool:
        return not self._listed.is_set() or bool(self.pending)

    @property
    def _wants_a_worker(self) -> bool:
        return not self._listed.is_set() or len(self.pending) > self._starting

    async def _work(self, place: AbstractAsyncContextManager[Gpu | None], again: list[str] | None) -> None:
        """Run cases on one worker after another. With no list to put cases on `again`, this is their last run."""
        if not self._busy:
            return
        async with place as gpu:
            if again is None and self._launches:
                await self._launches.make_room()
            at_once = 1 if gpu or again is None else self._context.cores.count
            while self._wants_a_worker:
                async with self._start(gpu) as ready:
                    if ready is not None:
                        await together(self._take_cases(ready, again) for _ in range(at_once))

    @asynccontextmanager
    async def _start(self, gpu: Gpu | None) -> AsyncIterator[_Ready | None]:
        """Start a worker, and close it afterwards. Give None if others took the last case before it was ready."""
        retried = False
        while True:
            worker = self._context.new_worker()
            try:
                if (facts := await self._collect(worker, gpu)) is None:
                    yield None
                    return
                if not retried and worth_retrying(facts):
                    retried = True
                elif cases := case_list(facts, self._writer, self._fatal):
                    self._collected(cases, facts)
                    yield _Ready(worker, gpu, cases, before_each_case(facts, cases))
                    if cases.fixtures and worker.alive:
                        await worker.run(None, lambda event: None)
                    return
            finally:
                await worker.close()

    async def _collect(self, worker: Worker, gpu: Gpu | None) -> Facts | None:
        async def start() -> Facts:
            link = self._launches.link(self._writer.environment) if self._launches else None
            job = self._context.job(self._built, self._writer.platform, gpu, list(self._fatal), self.fresh, link)
            async with self._context.cores.one():
                return await worker.start(self._built, job, gpu)

        self._starting += 1
        try:
            return await while_wanted(start(), lambda: self._busy)
        finally:
            self._starting -= 1

    async def _take_cases(self, ready: _Ready, again: list[str] | None) -> None:
        """Run cases on the worker until none is left, or it can take no more."""
        usable, cores = True, self._context.cores
        while usable and (cases := self.pending or self._crowded_out):
            is_repeat = cases is self._crowded_out
            turn = self._context.repeating if is_repeat else nullcontext()
            async with turn, cores.all() if again is None else cores.one():
                if not ready.worker.alive:
                    return
                if not cases:
                    continue
                result, facts = await self._run_case(ready, cases.popleft())
            if again is not None and is_repeat and (result.standing != "holds" or self._crowded(result)):
                again.append(result.case)
            elif again is not None and (why := self._crowded(result)):
                _log.info("%s will run again: %s", result.case, why)
                (self._crowded_out if ready.gpu else again).append(result.case)
            else:
                self._finished(result, facts, ready.cases)
            shutil.rmtree(facts.folder, ignore_errors=True)
            usable = not any(finished.unusable for finished in facts.all(events.Finished))
            if result.machine_fault and full_disk.is_full(facts.folder.parent):  # of files that go with the worker
                usable = False

    async def _run_case(self, ready: _Ready, case: str) -> tuple[Result, Facts]:
        keep = ready.cases.fixtures_in_common(case, self.pending[0]) if self.pending else 0
        timer = asyncio.get_running_loop().call_later(_LONG_SECONDS, self._is_long, case)
        facts = await ready.worker.run(case, functools.partial(self._count_configurations, set()), keep)
        timer.cancel()
        facts.events[:0] = ready.before(case)
        result = self._writer.observed(case, facts, ready.cases.root, ready.gpu)
        if result.standing != "holds" and (fault := full_disk.fault(facts)):
            result = self._writer.decided(case, verdict.Decision("untested", fault), facts, ready.cases.root)
        return result, facts

    def _crowded(self, result: Result) -> str | None:
        if result.failure and CAUSES[result.failure.cause].retry:
            return result.failure.message
        lacked_memory = self._launches and self._launches.was_crowded(result.case, result.environment)
        return "there was no memory to try one of its launches" if lacked_memory else None

    def _count_configurations(self, done: set[object], event: events.Event) -> None:
        if isinstance(event, events.Tuning):
            self._context.progress.configurations(self._built.record.column, event.tried, 0)
        elif isinstance(event, events.Kernel) and event.tuned:
            own = verdict.identity(event.kernel)
            if own not in done and (event.reached != "nothing" or verdict.kernel_fault(event)):
                done.add(own)
                self._context.progress.configurations(self._built.record.column, 0, 1)
