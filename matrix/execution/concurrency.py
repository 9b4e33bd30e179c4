"""Runs things side by side on shared cores and GPUs, and stops them all at a failure or a signal."""

from __future__ import annotations

import asyncio
import concurrent.futures
import signal
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from triton_compat.harness.protocol.locks import borrow_core
from triton_compat.matrix.gpus import Gpu

T = TypeVar("T")
_MEBIBYTES_A_WORKER = 5000  # for its CUDA context and a usual test; a case that lacks memory runs again alone
_POLL_SECONDS = 0.02


class Cores:
    """The run's `-j` cores. Each is a lock file, so that a case can borrow the idle ones."""

    def __init__(self, count: int, folder: Path) -> None:
        self.count = count
        self.folder = folder
        self._waiting = asyncio.Semaphore(self.count)
        self._clearing = asyncio.Lock()
        folder.mkdir()
        for number in range(self.count):
            (folder / str(number)).touch()

    @asynccontextmanager
    async def one(self) -> AsyncIterator[None]:
        async with self._waiting:
            while (core := borrow_core(str(self.folder))) is None:
                await asyncio.sleep(_POLL_SECONDS)
            with core:
                yield

    @asynccontextmanager
    async def all(self) -> AsyncIterator[None]:
        async with self._clearing, AsyncExitStack() as taken:
            for _ in range(self.count):
                await taken.enter_async_context(self.one())
            yield


class GpuPool:
    """The GPUs of one architecture, each as many times as it has room for a worker."""

    def __init__(self, gpus: Sequence[Gpu], cores: int) -> None:
        room = {gpu: gpu.memory_mib // _MEBIBYTES_A_WORKER if gpu.shareable else 1 for gpu in gpus}
        places = [gpu for row in range(cores) for gpu in gpus if row < max(room[gpu], 1)][: max(cores, len(gpus))]
        self.count = len(places)
        self._free: asyncio.Queue[Gpu] = asyncio.Queue()
        self._clearing = asyncio.Lock()
        for gpu in places:
            others = tuple(each.index for each in gpus if each != gpu and each.shareable and gpu.shareable)
            self._free.put_nowait(replace(gpu, others=others))

    @asynccontextmanager
    async def one(self) -> AsyncIterator[Gpu]:
        gpu = await self._free.get()
        try:
            yield gpu
        finally:
            self._free.put_nowait(gpu)

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[Gpu]:
        """Wait until no worker has a card, and give the one with the most memory."""
        async with self._clearing, AsyncExitStack() as taken:
            gpus = [await taken.enter_async_context(self.one()) for _ in range(self.count)]
            yield max(gpus, key=lambda gpu: gpu.memory_mib)


async def together(coroutines: Iterable[Coroutine[Any, Any, None]]) -> None:
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await asyncio.gather(*tasks)
    except Exception:
        for task in tasks:
            task.cancel()
        raise
    finally:
        await asyncio.gather(*tasks, return_exceptions=True)


async def while_wanted(coroutine: Coroutine[Any, Any, T], wanted: Callable[[], bool]) -> T | None:
    """Return the coroutine's result, or cancel it and return None once it is no longer wanted."""
    task = asyncio.create_task(coroutine)
    try:
        while wanted() and not task.done():
            await asyncio.wait([task], timeout=_POLL_SECONDS)
        return task.result() if task.done() else None
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def in_thread(function: Callable[[], T]) -> T:
    """Call the function in a thread. Unlike with `asyncio.to_thread`, an interrupted program does not wait for it."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return await asyncio.wrap_future(future)


def run_until_interrupted(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run the coroutine. Ctrl-C and SIGTERM cancel it, and then raise KeyboardInterrupt."""

    async def main() -> None:
        task = asyncio.create_task(coroutine)
        for number in handlers:
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await task

    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
