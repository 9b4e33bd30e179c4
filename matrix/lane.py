"""All the cases of one environment, for one target in one mode."""

from __future__ import annotations

import asyncio
import functools
import shutil
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from triton_compat.harness import events
from triton_compat.matrix import verdict
from triton_compat.matrix.context import Context
from triton_compat.matrix.environments import Built
from triton_compat.matrix.facts import Facts
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.inputs import digest
from triton_compat.matrix.ledger import Entry, Ledger, Listing
from triton_compat.matrix.results import Writer, shorten
from triton_compat.matrix.startup import BrokenEnvironment, Session, Starter
from triton_compat.matrix.targets import Aim
from triton_compat.matrix.tasks import together
from triton_compat.reports.errors import UsageError
from triton_compat.reports.model import SEVERITY, Result


class Lane:
    def __init__(self, context: Context, built: Built, writer: Writer, attempt: str) -> None:
        self.writer = writer
        self.listing: Listing | None = None
        self.results: dict[str, Result] = {}
        self.reached: set[tuple[str, str]] = set()
        self._context = context
        self._built = built
        self._column = built.record.column
        self._starter = Starter(context, built, writer)
        self._pending: deque[str] = deque()
        self._compiling_ahead: dict[str, bool] = {}  # and whether that is done
        settings, suite = context.settings, context.suite
        conditions = (built.fingerprint, built.variables, writer.aim, suite.options, suite.search_path)
        key = digest(
            conditions, settings.configs, settings.seed, settings.timeout, settings.memory, settings.keep_launches
        )
        folder = built.triton_cache / "verdicts" / key
        self._ledger = Ledger(folder, context.inputs, attempt, context.folder, fresh=settings.fresh)

    async def run(self) -> None:
        self._context.durations = self._ledger.durations() | self._context.durations
        if listing := self._ledger.listing(self._context.suite.select):
            self._adopt(listing)
        await self._work()

    async def repeat(self, cases: Collection[str]) -> None:
        """Run cases again. One whose verdict changes is `flaky`."""
        self._pending += [case for case in cases if case in self.results]
        self._context.progress.planned(self._column, len(self._pending))
        await self._work()

    @property
    def _busy(self) -> bool:
        return self.listing is None or bool(self._pending)

    async def _work(self) -> None:
        aim = self.writer.aim
        if aim.mode != "gpu":
            await self._work_in_forks()
        elif self._busy:
            ahead = asyncio.create_task(self._compile_ahead())
            try:
                await together(map(self._work_on, aim.gpus))
            finally:
                ahead.cancel()
                await asyncio.wait([ahead])

    async def _work_in_forks(self) -> None:
        async def take_cases(session: Session) -> None:
            while self._pending:
                async with self._context.cores.one():
                    if not (self._pending and session.worker.alive):
                        return
                    await self._run_case(self._pending.popleft(), session, None)

        while self._busy:
            async with self._context.forking_workers, self._starter.session() as session:
                self._begin(session)
                await together(take_cases(session) for _ in range(self._context.cores.count))

    async def _work_on(self, gpu: Gpu) -> None:
        """One worker at a time has the GPU, so that times are its own and a full memory is the test's doing."""
        async with self._context.gpus[gpu]:
            while self._busy:
                async with self._starter.session(gpu) as session:
                    self._begin(session)
                    while self._pending and await self._run_case(self._next_for_gpu(), session, gpu):
                        pass

    async def _compile_ahead(self) -> None:
        """Fill Triton's cache on the cores that the GPU leaves idle. What these cases observe is thrown away."""

        async def take_cases(session: Session) -> None:
            for case in cases:
                async with self._context.cores.one():
                    if case not in self._compiling_ahead and case not in self.results and session.worker.alive:
                        self._compiling_ahead[case] = False
                        facts = await session.worker.run(case, lambda event: None)
                        shutil.rmtree(facts.folder, ignore_errors=True)
                        self._compiling_ahead[case] = True

        if self._context.cores.count <= len(self.writer.aim.gpus):
            return
        starter = Starter(self._context, self._built, replace(self.writer, aim=Aim("compile", self.writer.aim.target)))
        with suppress(BrokenEnvironment, UsageError):
            async with self._context.forking_workers, starter.session() as session:
                cases = (case for case in session.listing.cases if case in self._context.share and not session.unfit)
                await together(take_cases(session) for _ in range(self._context.cores.count))

    def _next_for_gpu(self) -> str:
        """A case that has been compiled; or else the one that compiling would get to last."""
        ahead = self._compiling_ahead
        case = next((case for case in self._pending if ahead.get(case)), None)
        case = case or next((case for case in reversed(self._pending) if ahead and case not in ahead), self._pending[0])
        self._pending.remove(case)
        if ahead:
            ahead[case] = True
        return case

    def _begin(self, session: Session) -> None:
        if self.listing is None:
            if session.listing.lasting:
                self._ledger.keep_listing(self._context.suite.select, session.listing)
            self._adopt(session.listing)
        offered = set(session.listing.cases)
        unfit = session.unfit if self.writer.aim.mode != "gpu" else None
        for case in [case for case in self._pending if unfit or case not in offered]:
            self._pending.remove(case)
            self._finish(self.writer.blank(case, "untested", unfit or "pytest did not find this case a second time"))

    def _adopt(self, listing: Listing) -> None:
        self.listing = listing
        cases = [case for case in listing.cases if case in self._context.share]
        self._context.progress.planned(self._column, len(cases))
        for case in cases:
            if entry := self._ledger.find(case, listing):
                entry.result.reused = True
                self.reached.update(entry.reached)
                self._finish(entry.result)
        pending = [case for case in cases if case not in self.results]
        if self.writer.aim.mode != "gpu":  # there, cases share a process, and keep pytest's order where they can
            pending.sort(key=lambda case: -self._context.durations.get(case, 0.0))
        self._pending += pending

    async def _run_case(self, case: str, session: Session, gpu: Gpu | None) -> bool:
        """Returns whether the worker can take another."""
        assert self.listing is not None
        facts = await session.worker.run(case, functools.partial(self._count_configurations, set()))
        finished = facts.last(events.Finished)
        if finished is None and not session.worker.alive and (gpu is None or not facts.events):
            result = self.writer.blank(case, "untested", "The worker died, and not in this case's own process")
        else:
            facts.events[:0] = session.limits.get(case.partition("::")[0], [])
            result = self.writer.observed(case, facts, self.listing.root, gpu)
        if case in self.results:
            result = _after_repeat(self.results[case], result)
        entry = _entry(result, facts, self.listing.root)
        self._ledger.keep(entry, self.listing)
        self.reached.update(entry.reached)
        self._context.durations[case] = result.seconds
        self._finish(result)
        shutil.rmtree(facts.folder, ignore_errors=True)
        return session.worker.alive and finished is not None and not finished.unusable

    def _count_configurations(self, done: set[object], event: events.Event) -> None:
        if isinstance(event, events.Tuning):
            self._context.progress.configurations(self._column, event.tried, 0)
        elif isinstance(event, events.Kernel) and event.tuned:
            own = verdict.identity(event.kernel)
            if own not in done and (event.reached != "nothing" or verdict.kernel_fault(event)):
                done.add(own)
                self._context.progress.configurations(self._column, 0, 1)

    def _finish(self, result: Result) -> None:
        result.run, result.environment = self.writer.run, self.writer.environment
        self.results[result.case] = result
        self._context.progress.finished(self._column, result)


def _entry(result: Result, facts: Facts, root: str) -> Entry:
    kernels = verdict.kernels_of(facts)
    reached = {used for kernel in kernels for used in kernel.uses}
    reached |= {(kernel.kernel.source.file, kernel.kernel.name) for kernel in kernels if kernel.kernel.source}
    statuses = [facts.status, *(kernel.died.status for kernel in kernels if kernel.died)]
    return Entry(
        result=result,
        reached=[(shorten(file, root), name) for file, name in reached],
        read=[(read.kind, read.name) for read in facts.all(events.Read) if read.kind != "search-path"],
        lasting=facts.stop is None and not any(status in verdict.KILLS for status in statuses),
    )


def _after_repeat(first: Result, second: Result) -> Result:
    if first.verdict == second.verdict:
        return second
    worse = max(first, second, key=lambda result: SEVERITY[result.verdict])
    note = f"It was {first.verdict}, and {second.verdict} when run again"
    worse.notes.append(note)
    if "holds" in (first.standing, second.standing):  # failing in two ways is no excuse
        worse.verdict = "flaky"
    return worse
