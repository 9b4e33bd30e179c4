"""Shrinks the launch of a reproducer, within a time limit."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from triton_compat.core.model import Environment
from triton_compat.core.wording import counted
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix.environments import Built
from triton_compat.matrix.execution.concurrency import run_until_interrupted
from triton_compat.matrix.execution.limits import usable_cores
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.launches.servers import Servers
from triton_compat.matrix.reproducer import saved
from triton_compat.matrix.reproducer.saved import SavedData
from triton_compat.matrix.reproducer.subject import Subject
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.shrinking.draft import Draft
from triton_compat.matrix.shrinking.predicate import Predicate, PredicateOnData
from triton_compat.matrix.shrinking.shrinker import Shrinker
from triton_compat.matrix.targets import Platform, target

_SHARE_OF_TIME = 0.8  # the rest is for the runs of the file


@dataclass
class Shrinking:
    """Holds a launch and its data, which `run` replaces with smaller ones.

    The first of `goods` on which the launch holds becomes the good release.
    """

    launch: Launch
    data: SavedData | None
    subject: Subject
    bad: Built
    goods: Sequence[Built]
    gpu: Gpu | None
    good: Environment | None = None  # on which it holds
    account: str = ""  # what came of it, for the user

    def run(self, seconds: float, tell: Callable[[int, int], None]) -> None:
        """Shrink, and call `tell` with the numbers of statements and of tries. Ctrl-C keeps the best so far."""
        self._shrinker: Shrinker | None = None
        self._ended = "It was interrupted"
        with tempfile.TemporaryDirectory(prefix="triton-compat-", ignore_cleanup_errors=True) as name:
            self._folder = Path(name)
            with suppress(KeyboardInterrupt):
                run_until_interrupted(self._run(seconds, tell))
        if self._shrinker is None:
            self.account = self.account or "It was not shrunk, since there was no time to try it."

    async def _run(self, seconds: float, tell: Callable[[int, int], None]) -> None:
        draft, predicate = Draft.of(self.launch), self._predicate()
        first = draft.size.statements

        async def search() -> None:
            if not await predicate.begin(draft, [self._with_own_cache(each) for each in self.goods]):
                self.account = "It was not shrunk, since the launch does not fail in the same way by itself."
                return
            self._shrinker = Shrinker(draft, predicate, lambda best, tries: tell(best.size.statements, tries))
            await self._shrinker.run()
            self._ended = ""

        try:
            await asyncio.wait_for(search(), seconds * _SHARE_OF_TIME)
        except asyncio.TimeoutError:
            self._ended = "The time ran out"
        finally:
            await predicate.close()  # a try that was cut short still runs in its server
            try:
                if self._shrinker is not None:
                    await self._finish(self._shrinker, predicate, first)
            finally:
                await predicate.close()

    async def _finish(self, shrinker: Shrinker, predicate: Predicate, first: int) -> None:
        await shrinker.trim()
        self.good = predicate.good.record if predicate.good else None
        if isinstance(predicate, PredicateOnData):
            results = await predicate.compare(shrinker.best, searching=False)
            trusted = results[self.good.id] if self.good else None
            if (found := saved.of(results[self.bad.record.id], trusted, self.good, self._folder)) is None:
                self.account = "It was not shrunk, since the smaller kernel did not fail a second time."
                return
            self.data = found
        self.launch, size = shrinker.best.launch(), shrinker.best.size.statements
        self.launch.ahead = self.data is None  # nothing has shown that it is safe to run
        left = counted(size, "statement")
        sentences = [f"It was shrunk from {first:,} to {left}." if size < first else f"It still has its {left}."]
        if self._ended:
            sentences.append(f"{self._ended}, so it may get smaller yet.")
        if predicate.caveat:
            sentences.append(f"Nothing was cut from it, because {predicate.caveat}.")
        if isinstance(predicate, PredicateOnData):
            sentences += [f"Like the original, it {each}, which may be the cause." for each in predicate.faults]
        self.account = " ".join(sentences)

    def _predicate(self) -> Predicate:
        result = self.subject.result
        platform = Platform(result.mode, target(result.target), (self.gpu,) if self.gpu else ())
        servers = Servers(Settings(), "shrinking", self._folder, self._folder)
        arguments = self.subject.failure, self._with_own_cache(self.bad), servers, platform, usable_cores()
        return PredicateOnData(self.data.storages(), self._folder, *arguments) if self.data else Predicate(*arguments)

    def _with_own_cache(self, built: Built) -> Built:
        """Give a build an empty cache, since hundreds of drafts would fill the environment's own."""
        return replace(built, triton_cache=self._folder / "caches" / built.record.id)
