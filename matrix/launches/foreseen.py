"""Compiles, on idle cores, the launches that a program is likely to make. It then waits less when it makes them."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from triton_compat.core.model import Result
from triton_compat.harness.protocol.launches import Launch, Try
from triton_compat.matrix.execution.concurrency import together
from triton_compat.matrix.launches.servers import Server
from triton_compat.reports.analysis.speed import kernel_key

FEWEST_CORES = 8  # with fewer cores, none is idle
_MOST_SECONDS = 30.0


class Foreseen:
    """Compiles launches in advance, on servers that use no GPU and share the compiler's cache with those that do."""

    def __init__(self, servers: Sequence[Server], cores: int) -> None:
        self._servers, self._cores = servers, asyncio.Semaphore(cores * 3 // 4)
        self._seconds: dict[object, float | None] = {}
        self._tasks: dict[str, asyncio.Future[None]] = {}

    async def warm_up(self) -> None:
        await together(server.warm_up() for server in self._servers)

    def add(self, launch: Launch) -> None:
        async def compile_on(server: Server) -> None:
            async with self._cores:
                result = (await server.ask(Try(launch), _MOST_SECONDS)).result
            for kernel in (each for each in result.kernels if each.compile_seconds):
                self._seconds[result.environment, kernel_key(kernel)] = kernel.compile_seconds

        if not launch.gaps and launch.id not in self._tasks:
            self._tasks[launch.id] = asyncio.ensure_future(together(map(compile_on, self._servers)))

    def add_compile_times(self, cell: Result) -> None:
        """Give the cell's kernels the times of these compiles, since a try found their binaries in the cache."""
        for kernel in cell.kernels if cell.mode == "gpu" else ():
            kernel.compile_seconds = kernel.compile_seconds or self._seconds.get((cell.environment, kernel_key(kernel)))

    async def close(self) -> None:
        for each in self._tasks.values():
            each.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
        await together(server.close() for server in self._servers)
