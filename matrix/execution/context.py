"""What all the batches of one run share."""

from __future__ import annotations

import asyncio
import copy
import functools
import itertools
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from triton_compat.harness.protocol.job import Job
from triton_compat.matrix.cache.journal import Journal
from triton_compat.matrix.environments import Built
from triton_compat.matrix.execution.concurrency import Cores, GpuPool
from triton_compat.matrix.execution.limits import Limits, usable_cores
from triton_compat.matrix.execution.worker import Worker
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.progress import Progress
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.suite import Suite
from triton_compat.matrix.targets import Platform

CASES_A_GPU_WORKER = 2  # fewer do not repay an import of torch


@dataclass
class Context:
    settings: Settings
    suite: Suite
    share: Container[str]
    progress: Progress
    journal: Journal | None
    _scratch: Path
    _columns: int = 1

    def __post_init__(self) -> None:
        self.cores = Cores(self.settings.jobs or usable_cores(), self._scratch / "cores")
        # Each holds torch in memory. There are at least two, so that one can import while another's cases finish.
        self.forking_workers = asyncio.Semaphore(max(2, self.cores.count // 2))
        # The servers that try launches need cores too, and each further process must import torch and the tests.
        on_gpus = self.cores.count - self.cores.count // 4 * self.settings.compare_launches
        self.gpu_pool = functools.cache(lambda gpus: GpuPool(gpus, on_gpus))
        self.repeating = asyncio.Lock()  # cases that lacked a GPU's memory are repeated one at a time
        self.durations: dict[str, float] = {}  # of each case, wherever it last ran
        self._worker_folders = (self._scratch / str(number) for number in itertools.count())

    def of(self, suite: Suite) -> Context:
        """Return a context for another suite, with the same cores and GPUs."""
        other = copy.copy(self)
        other.suite = suite
        return other

    def workers_at_first(self, pool: GpuPool) -> int:
        """Return how many workers a batch starts before it knows its cases. Named cases can be counted already."""
        named = self.suite.scripts or all("::" in entry for entry in self.suite.select)
        needed = len(self.suite.select) // CASES_A_GPU_WORKER if named else pool.count
        return 1 if self.settings.list_cases else max(1, min(pool.count // self._columns, needed))

    def new_worker(self) -> Worker:
        return Worker(next(self._worker_folders), Limits.of(self.settings))

    def job(
        self, built: Built, platform: Platform, gpu: Gpu | None, avoid: list[str], fresh: bool, link: str | None
    ) -> Job:
        indices = [each.index for each in platform.gpus]
        return Job(
            mode=platform.mode,
            target=platform.target,
            pytest_args=[*self.suite.paths, *self.suite.options],
            select=list(self.suite.select),
            avoid=avoid,
            search_path=list(self.suite.search_path),
            triton_module=built.triton_module,
            paired_torch=built.record.paired_torch,
            configs=self.settings.configs,
            cases=self.settings.cases,
            seed=self.settings.seed,
            fresh=fresh,
            scripts=self.suite.scripts,
            root=self.suite.root,
            stop_after=self.settings.stop_after,
            link=link,
            trial=str(self.settings.trial) if self.settings.trial else None,
            cores=str(self.cores.folder),
            gpu_lock=str(self._scratch / f"lock-{platform.target.name}") if gpu else None,
            cards=[indices.index(card) for card in (gpu.index, *gpu.others)] if gpu else [],
        )
