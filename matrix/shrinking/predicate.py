"""Decides whether a draft still fails as the launch did, holds on the good release, and is a right program."""

from __future__ import annotations

import asyncio
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triton_compat.core.model import Failure, Result
from triton_compat.core.wording import first_line
from triton_compat.harness.protocol.launches import OUTSIDE, Audit, Buffer, Offer, Try, Value
from triton_compat.matrix.environments import Built
from triton_compat.matrix.execution.concurrency import together
from triton_compat.matrix.launches import findings
from triton_compat.matrix.launches.comparing import LaunchComparison
from triton_compat.matrix.launches.judging import Trust
from triton_compat.matrix.launches.measures import Side
from triton_compat.matrix.launches.servers import Server, Servers
from triton_compat.matrix.shrinking.draft import Draft
from triton_compat.matrix.targets import Platform

# A step may make the compiler hang, so a draft is given up when it takes this many times as long as the launch did.
_MOST_SLOWDOWN, _LEAST_SECONDS = 3, 20.0
_CORES_A_TEAM, _MOST_TEAMS = 2, 6  # a team has a server for the bad and the good release, each with a CUDA context
_MOST_AUDIT_SECONDS = 30.0  # the interpreter runs one program after another, and may never finish a large grid


class Predicate:
    """Judges drafts of a launch that fails in the compiler. Such a kernel never runs, so it only has to compile."""

    def __init__(self, failure: Failure, bad: Built, servers: Servers, platform: Platform, cores: int) -> None:
        self.width = cores
        self.in_the_front_end = failure.stage == "front-end"
        self.good: Built | None = None  # on which every draft must hold
        self.caveat: str | None = None  # why only exact steps were taken
        self._failure, self._bad, self._factory = failure, bad, servers
        self._platform, self._compiling = platform, Platform("compile", platform.target)
        self._servers: dict[object, Server] = {}
        self._seconds: float | None = None

    async def begin(self, draft: Draft, goods: Sequence[Built]) -> bool:
        """Return whether the launch fails by itself. The first of `goods` on which it holds becomes `good`."""
        await together(self._server(each, self._compiling).warm_up() for each in (self._bad, *goods[:1]))
        for self.good in (*goods, None):
            began = time.monotonic()
            if await self.fails(draft):
                self._seconds = max(_LEAST_SECONDS, _MOST_SLOWDOWN * (time.monotonic() - began))
                return True
        return False

    async def fails(self, draft: Draft) -> bool:
        if not self._is_the_same(await self._compile(draft, self._bad)):
            return False
        return self.good is None or (await self._compile(draft, self.good)).standing == "holds"

    async def describe(self, draft: Draft) -> dict[str, list[Value | None]]:
        """Ask the front end for the value of each expression. An added `pass` keeps the cache from answering."""
        launch = draft.launch()
        own = f"def {launch.kernel}("
        launch.definitions = [f"{each}\n    pass" if own in each else each for each in launch.definitions]
        tried = (await self._server(self._bad, self._compiling).ask(Try(launch, describe=True), self._seconds)).tried
        return tried.values if tried else {}

    async def allows_cuts(self, draft: Draft) -> bool:
        return True

    async def ends(self, draft: Draft) -> dict[int, int]:
        """Return how much of each storage the kernel needs. The compiler looks at none of it."""
        return dict.fromkeys(draft.used_storages, 1)

    async def close(self) -> None:
        await together(each.close() for each in self._servers.values())

    def _is_the_same(self, result: Result) -> bool:
        return result.standing == "fails" and result.failure is not None and result.failure.group == self._failure.group

    async def _compile(self, draft: Draft, built: Built) -> Result:
        return (await self._server(built, self._compiling).ask(Try(draft.launch()), self._seconds)).result

    def _server(self, built: Built, platform: Platform, team: int = 0) -> Server:
        key = built.record.id, platform.mode, team
        if key not in self._servers:
            self._servers[key] = self._factory.helper(built, platform)
        return self._servers[key]


class PredicateOnData(Predicate):
    """Judges drafts of a launch with wrong numbers, a race or a fault of the device.

    A draft could fail only because a cut has made it a wrong program. So Triton's interpreter checks that it stays
    inside its tensors, uses no value that a mask kept from being loaded, and lets no two threads meet at one place,
    unless the launch itself did.
    """

    def __init__(
        self,
        data: Sequence[bytes],
        folder: Path,
        failure: Failure,
        bad: Built,
        servers: Servers,
        platform: Platform,
        cores: int,
    ) -> None:
        """Write the `data` of each storage of the launch to `folder`. Storages that a draft adds start as zeros."""
        super().__init__(failure, bad, servers, platform, cores)
        self._folder, self._files = folder, [folder / f"storage-{number}" for number in range(len(data))]
        for file, content in zip(self._files, data, strict=True):
            file.write_bytes(content)
        on_gpu = self._platform.mode == "gpu"
        self.width = max(1, min(self.width // _CORES_A_TEAM, _MOST_TEAMS)) if on_gpu else self.width
        self._teams: asyncio.Queue[int] = asyncio.Queue()
        for team in range(self.width):
            self._teams.put_nowait(team * on_gpu)  # without a GPU each try is a fork
        self._allowed: set[str] | None = None  # the launch's own faults; None until cuts are allowed

    async def begin(self, draft: Draft, goods: Sequence[Built]) -> bool:
        teams = range(self.width if self._platform.mode == "gpu" else 1)
        servers = [self._server(each, self._platform, team) for each in (self._bad, *goods[:1]) for team in teams]
        servers += [self._server(self._bad, self._compiling), self._interpreter(goods[:1])]
        await together(each.warm_up() for each in servers)
        return await super().begin(draft, goods)

    async def fails(self, draft: Draft) -> bool:
        if self._allowed is not None and not ((audit := await self._audit(draft)) and {*audit.faults} <= self._allowed):
            return False
        results = await self.compare(draft, searching=True)
        holds = self.good is None or results[self.good.record.id].standing == "holds"
        return holds and self._is_the_same(results[self._bad.record.id])

    async def compare(self, draft: Draft, *, searching: bool) -> dict[str, Result]:
        """Return the draft's result in each environment. After the search, these have the tensors for a reproducer."""
        launch, builds = draft.launch(), {each.record.id: each for each in (self.good, self._bad) if each}
        sides = {name: Side(each.record, launch) for name, each in builds.items()}
        team = await self._teams.get()
        try:
            servers = {name: self._server(each, self._platform, team) for name, each in builds.items()}
            with tempfile.TemporaryDirectory(dir=self._folder) as folder:
                vary = self.good is None and self._failure.cause == "miscompiled"
                comparison = LaunchComparison(Offer(launch, None, None), sides, servers, Path(folder), vary)
                comparison.is_timed, comparison.explains = False, not searching
                measures = await comparison.run(lambda _: asyncio.sleep(0, self._data(draft)))
        finally:
            self._teams.put_nowait(team)
        return findings.results(measures, Trust(self.good.record.id, known_good=True) if self.good else Trust())

    async def allows_cuts(self, draft: Draft) -> bool:
        """Return whether the interpreter can run the draft and finds it in bounds. If not, `caveat` says why."""
        audit = await self._audit(draft)
        if audit is None:
            self.caveat = (
                f"only Triton's interpreter can tell that a smaller kernel is right, and it says: {self._why_no_audit}"
            )
        elif OUTSIDE in audit.faults:
            self.caveat = f"in Triton's interpreter it {OUTSIDE}, so the fault is likely the kernel's or its caller's"
        else:
            self._allowed, self.caveat = {*audit.faults}, None
        return self._allowed is not None

    async def ends(self, draft: Draft) -> dict[int, int]:
        audit = await self._audit(draft) if self._allowed is not None else None
        return dict(zip(draft.used_storages, audit.ends, strict=True)) if audit and audit.ends else {}

    @property
    def faults(self) -> list[str]:
        """Return what the launch itself does that a right program need not."""
        return sorted(self._allowed or ())

    async def _audit(self, draft: Draft) -> Audit | None:
        request = Try(draft.launch(), self._data(draft), audit=True)
        attempt = await self._interpreter([self.good] if self.good else []).ask(request, _MOST_AUDIT_SECONDS)
        result = attempt.result
        said = result.failure.message if result.failure else "".join(result.notes[:1])
        self._why_no_audit = first_line(said).rstrip(".")
        return attempt.tried.audit if attempt.tried else None

    def _interpreter(self, others: Sequence[Built]) -> Server:
        """Return the interpreter of the good release or, if that is too old to have one, of the bad one."""
        usable = [each for each in others if not str(each.record.triton).startswith("2.")]
        return self._server([*usable, self._bad][0], replace(self._compiling, mode="interpret"))

    def _data(self, draft: Draft) -> list[Buffer]:
        zeros = self._folder / "zeros"
        zeros.touch()
        os.truncate(zeros, max([zeros.stat().st_size, *(each.size for each in draft.storages)]))
        files = [*self._files, *[zeros] * len(draft.storages)]
        return [Buffer(draft.storages[number].size, file=str(files[number])) for number in draft.used_storages]
