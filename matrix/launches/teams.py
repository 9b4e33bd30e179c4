"""Keeps the servers of one platform in teams.

A team has one for each environment, and compares one launch at a time.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from triton_compat.core.model import Environment, Result
from triton_compat.matrix.environments import Built
from triton_compat.matrix.execution.concurrency import together
from triton_compat.matrix.launches.servers import Server, Servers
from triton_compat.matrix.targets import Platform

_CORES_A_TEAM = 3
_MEBIBYTES_A_SERVER = 5000  # its context takes about 600, and the rest is left for tests and copies of their data


class Teams:
    """Starts and lends the teams of one platform.

    `environments` are in the order in which they make a launch. Each has the record that says if it is broken.
    """

    def __init__(
        self, environments: Sequence[tuple[Built, Environment]], platform: Platform, servers: Servers, cores: int
    ) -> None:
        self.platform = platform
        self.built = {record.id: built for built, record in environments}
        self.interpreter = servers.interpreter([built for built, _ in environments], platform)
        self._records = [record for _, record in environments]
        self._servers = servers
        exclusive = any(gpu.is_exclusive for gpu in platform.gpus)  # a server would keep the workers off the card
        self.unfit = "the card's compute mode admits only one process" if exclusive else None
        self._teams: list[dict[str, Server]] = []
        self._idle: asyncio.LifoQueue[dict[str, Server]] = asyncio.LifoQueue()
        self._starting: list[asyncio.Task[None]] = []
        self._waiting = 0
        room = sum(gpu.memory_mib for gpu in platform.gpus[:1]) // _MEBIBYTES_A_SERVER
        self._most = max(1, min(math.ceil(cores / _CORES_A_TEAM), room // max(1, len(environments))))
        self._at_once = 1 if platform.gpus else cores  # without a GPU each try is a fork, so one team does for all

    def spare(self) -> Teams:
        """Return one more team, which is started when it is first needed."""
        return Teams([(self.built[each.id], each) for each in self._records], self.platform, self._servers, 1)

    def blank(self, environment: str) -> Result:
        """Return the result of a launch that has been compiled there, and no more."""
        return self._servers.writer(self.built[environment].record, self.platform).blank("", "compiled")

    def usable(self) -> dict[str, Environment]:
        unusable = {name for team in self._teams for name, server in team.items() if server.lacks_interpreter}
        return {each.id: each for each in self._records if each.error is None and each.id not in unusable}

    def start_for(self, workers: int) -> None:
        """Start teams while the workers collect their tests: the first at once, and the rest when it is ready."""

        def start_the_rest(first: asyncio.Task[None]) -> None:
            while not first.cancelled() and len(self._teams) < min(self._most, workers // 2):
                self._start_one()

        self._start_one()
        self._starting[0].add_done_callback(start_the_rest)

    def _start_one(self) -> None:
        team = {name: self._servers.new(built, self.platform) for name, built in self.built.items()}
        self._teams.append(team)

        async def start() -> None:
            try:
                await together(server.warm_up() for server in team.values())
            finally:
                for _ in range(self._at_once):
                    self._idle.put_nowait(team)

        self._starting.append(asyncio.create_task(start()))

    @asynccontextmanager
    async def one(self) -> AsyncIterator[dict[str, Server]]:
        """Lend a team. Another is started for each launch that would wait, as far as there is room."""
        self._waiting += 1
        coming = self._idle.qsize() + sum(not each.done() for each in self._starting)
        if self._waiting > coming and len(self._teams) < self._most:
            self._start_one()
        try:
            team = await self._idle.get()
        finally:
            self._waiting -= 1
        try:
            yield team
        finally:
            self._idle.put_nowait(team)

    async def shrink(self) -> None:
        """End all teams but one, for their memory. No case may be running."""
        self._most = 1
        await asyncio.gather(*self._starting)
        while len(self._teams) > 1 and not self._idle.empty():
            self._teams.remove(team := self._idle.get_nowait())
            await together(server.close() for server in team.values())

    async def close(self) -> None:
        self._most = 0
        for each in self._starting:
            each.cancel()
        await asyncio.gather(*self._starting, return_exceptions=True)
        servers = [*(server for team in self._teams for server in team.values()), *filter(None, [self.interpreter])]
        await together(server.close() for server in servers)
