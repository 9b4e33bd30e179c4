"""Gathers the cells of one environment on one platform. The scheduler runs all but those that the journal has."""

from __future__ import annotations

import math
import os
from collections.abc import Collection

from msgspec.structs import replace

from triton_compat.core.model import Result
from triton_compat.harness.protocol import events
from triton_compat.matrix.cache import durations, failures
from triton_compat.matrix.cache.journal import JournalEntry
from triton_compat.matrix.cache.snapshot import digest
from triton_compat.matrix.environments import Built
from triton_compat.matrix.execution.context import Context
from triton_compat.matrix.execution.launch_judge import LaunchJudge
from triton_compat.matrix.execution.scheduler import Scheduler
from triton_compat.matrix.verdicts import verdict
from triton_compat.matrix.verdicts.collection import CaseList
from triton_compat.matrix.verdicts.facts import Facts
from triton_compat.matrix.verdicts.revision import after_repeat
from triton_compat.matrix.verdicts.writer import Writer, shorten


class Batch:
    def __init__(self, context: Context, built: Built, writer: Writer, launches: LaunchJudge | None) -> None:
        self.writer = writer
        self.peers = [self]  # the batches whose launches are compared with each other
        self.suite = context.suite
        self.case_list: CaseList | None = None
        self.results: dict[str, Result] = {}
        self.reached: set[tuple[str, str]] = set()  # the file and name of each @jit function
        self.loaded = {script.path for script in self.suite.scripts.values()}  # later joined by `Facts.source_files`
        self.orders: set[tuple[str, str, str]] = set()  # each order of parameters that a worker has had
        self._context = context
        self._built = built
        self._column = built.record.column
        self._key = digest(built.fingerprint, built.variables, writer.platform, self.suite)  # in the journal
        self._scheduler = Scheduler(context, built, writer, self._collected, self._observed, self._is_long, launches)
        self._launches = launches
        self._entries: dict[str, JournalEntry] = {}  # as each case ended, before its launches were judged
        self._before_repeat: dict[str, Result] = {}

    async def run(self) -> None:
        file = self._built.triton_cache / "durations" / digest(self.writer.place, os.getcwd())
        self._context.durations = durations.load(file) | self._context.durations
        await self._scheduler.run()
        if not self._context.settings.trial:
            durations.save(file, {case: result.seconds for case, result in self.results.items()})

    async def repeat(self, cases: Collection[str]) -> None:
        """Run cases again. One whose verdict changes is `flaky`."""
        self._scheduler.fresh = True
        self._before_repeat = {case: self.results[case] for case in cases if case in self.results}
        self._entries = {case: entry for case, entry in self._entries.items() if case not in self._before_repeat}
        self._scheduler.add(list(self._before_repeat))
        self._context.progress.planned(self._column, len(self._scheduler.pending))
        await self._scheduler.run()

    def _collected(self, found: CaseList, facts: Facts) -> None:
        self.loaded |= facts.source_files()
        if self._launches:
            self._launches.expect(found.cases, found.root)
        self._plan(found)
        offered = set(found.cases)
        unfit = facts.all(events.Started)[0].unfit if self.writer.platform.mode != "gpu" else None
        for case in [case for case in self._scheduler.pending if unfit or case not in offered]:
            self._scheduler.pending.remove(case)
            self._finish(self.writer.unobserved(case, unfit or "pytest did not find this case a second time"))

    def _plan(self, found: CaseList) -> None:
        """Give the scheduler its cases. The list of the first worker decides which there are."""
        self.orders.update((function, *digests) for function, digests in found.orders.items())
        if self.case_list is not None:
            return
        self.case_list = found
        listing = self._context.settings.list_cases
        cases = [case for case in found.cases if case in self._context.share and not listing]
        self._context.progress.planned(self._column, len(cases))
        earlier = (
            self._context.journal.entries([peer._key for peer in self.peers], self._key)
            if self._context.journal
            else {}
        )
        for case in cases:
            if case in found.out_of_reach:
                self._finish(self.writer.unobserved(case, found.out_of_reach[case]))
            elif (entry := earlier.get(case)) and entry.order == found.order_of(case):
                entry.result.reused = True
                self._note(entry)
                self._finish(entry.result)
        pending = [case for case in cases if case not in self.results]
        gpus = self.writer.platform.gpus
        stretch = math.ceil(len(pending) / (self._context.gpu_pool(gpus).count if gpus else 1))
        first = stretch * self.peers.index(self) // len(self.peers) if gpus else 0
        turns = {case: self._turn(case, (place - first) % stretch) for place, case in enumerate(pending)}
        self._scheduler.add(sorted(pending, key=turns.__getitem__))

    def _turn(self, case: str, place: int) -> tuple[list[int], float, int]:
        """Return a key that puts the longest case first, but keeps those that share a fixture in one fixed order.

        Neighbours tend to wait for the same binary, and to fill a GPU's memory together. So the list is cut into a
        stretch for each worker, and `place` is the case's in its stretch. Peers start at different places, or
        all would wait for the same launch to be tried.
        """
        assert self.case_list is not None
        fixtures = self.case_list.fixtures.get(case, [])
        guess = self.case_list.seconds.get(case, 0.0)
        return (fixtures, 0.0, 0) if fixtures else ([], -self._context.durations.get(case, guess), place)

    def _is_long(self, case: str) -> None:
        """Have the peers take a long case next, so that it is not left for last, and all compile for it at once."""
        assert self.case_list is not None
        for peer in () if self.case_list.fixtures.get(case) else self.peers:
            peer._scheduler.hasten(case)

    def _observed(self, result: Result, facts: Facts, found: CaseList) -> None:
        record = self._built.record
        if not (record.declared or self._context.settings.torch) and verdict.rests_on_inductor(result, facts):
            result.foreign_torch = True
            result.notes.append(
                f"This says nothing of the release, since torch {record.torch} does not ship it, and each torch writes"
                " other kernels. Add --torch paired, or name your torch"
            )
        kernels = verdict.kernels_of(facts)
        functions = {used for kernel in kernels for used in kernel.uses}
        functions |= {(kernel.kernel.source.file, kernel.kernel.name) for kernel in kernels if kernel.kernel.source}
        reached = [(shorten(file, found.root), name) for file, name in functions]
        entry = self._entries[result.case] = JournalEntry(
            result, reached, sorted(facts.source_files()), found.order_of(result.case)
        )
        if not (result.machine_fault or verdict.by_chance(result, facts)):
            failures.keep(facts)
        if self._launches:
            self._launches.observe(result, facts)
        for peer in self.peers:
            peer._settle(result.case)
        self._context.durations[result.case] = result.seconds
        self._note(entry)
        self._finish(self.results[result.case])

    def _settle(self, case: str) -> None:
        """Work out a cell from all that is known by now. The end of the case on another release may add to that."""
        if (entry := self._entries.get(case)) is None:
            return
        result = self._launches.judged(case, self.writer.environment) if self._launches else entry.result
        result = after_repeat(self._before_repeat[case], result) if case in self._before_repeat else result
        if self._context.journal and not result.machine_fault and result != self.results.get(case):
            self._context.journal.add(self._key, replace(entry, result=result))
        self.results[case] = result

    def _note(self, entry: JournalEntry) -> None:
        self.reached.update(entry.reached)
        self.loaded.update(entry.loaded)

    def _finish(self, result: Result) -> None:
        result.run, result.environment = self.writer.run, self.writer.environment
        self.results[result.case] = result
        self._context.progress.finished(self._column, result)
