"""Runs the user's command as it is, with `harness/launches/boot.py` in each of its Python processes."""

from __future__ import annotations

import asyncio
import os
import shutil
import signal
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from triton_compat.core.errors import UsageError
from triton_compat.harness.protocol import processes
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.protocol.launches import JOB, LOST, SOCKET
from triton_compat.matrix.suite import worker_package

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

_TICK = 0.25
_GRACE_SECONDS = 15.0  # between a signal and the next, harder one
_LAST_WORDS_SECONDS = 2.0
_LONGEST_MESSAGE = 1 << 28
_SITECUSTOMIZE = """import os, sys
if sys.version_info >= (3, 9):
    from triton_compat.harness.launches import boot
    boot.start(os.path.dirname(__file__))
"""


def check_exists(words: Sequence[str]) -> None:
    if not words:
        raise UsageError("give the command after --, as in: triton-compat check -- python train.py")
    if shutil.which(words[0]) is None:
        hint = f" To run a script, write: -- python {words[0]}" if os.path.isfile(words[0]) else ""
        raise UsageError(f"the command {words[0]} was not found, or is not executable.{hint}")


@dataclass
class Ending:
    status: int = 0  # as `Popen.returncode`
    stopped: bool = False  # by --stop-after or a signal to `check`
    cancelled: bool = False  # that signal was SIGTERM, as when a job runs out of time
    unseen: list[str] = field(default_factory=list)  # why some of its launches may have gone unseen

    @property
    def failure(self) -> str | None:
        """A command that was stopped on purpose may well report that as a failure."""
        if self.cancelled:
            how = "was cancelled"
        elif self.status == 0 or self.stopped:
            return None
        else:
            how = f"exited with status {self.status}" if self.status > 0 else f"was killed by signal {-self.status}"
        return f"The command {how}, so it may have kernels that it did not reach, and nothing is known of those."


class Command:
    """Its standard streams are ours, so what it prints and reads does not pass through this process."""

    def __init__(self, words: Sequence[str], folder: Path, job: Job, stop_after: float | None) -> None:
        self._last_news: float | None = None  # when a new launch was last dealt with
        self._busy = 0  # how many of its processes are waiting for a launch to be tried
        self._words, self._folder, self._stop_after = words, folder, stop_after
        self._ending = Ending()
        self._connections: set[asyncio.Future[None]] = set()
        self._signals = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]
        self._signalled = 0.0
        folder.mkdir()
        (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        (folder / "triton_compat").symlink_to(worker_package())
        (folder / JOB).write_bytes(msgspec.json.encode(job))

    async def run(self, variables: Mapping[str, str], handle: Handler) -> Ending:
        def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._connections.add(task := asyncio.ensure_future(handle(reader, writer)))
            task.add_done_callback(lambda _: writer.close())

        directory = os.open(self._folder, os.O_RDONLY)  # a socket's path must be short, and TMPDIR may be long
        try:
            server = await asyncio.start_unix_server(
                connected, f"/proc/self/fd/{directory}/{SOCKET}", limit=_LONGEST_MESSAGE
            )
        finally:
            os.close(directory)
        path = os.pathsep.join(filter(None, [str(self._folder), os.environ.get("PYTHONPATH")]))
        process = await asyncio.create_subprocess_exec(
            *self._words, env={**os.environ, **variables, "PYTHONPATH": path}, close_fds=False
        )
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        loop.add_signal_handler(signal.SIGINT, self._interrupt, process.pid)
        loop.add_signal_handler(signal.SIGTERM, self._cancel, process.pid)
        try:
            await self._follow(process)
        finally:
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, task.cancel)
            server.close()
            if process.returncode is None:
                self._send(process.pid, signal.SIGKILL)
        await self._finish_connections()
        with suppress(FileNotFoundError):
            self._ending.unseen += (self._folder / LOST).read_text(encoding="utf-8").splitlines()
        return self._ending

    @contextmanager
    def waiting(self, *, is_new: bool) -> Iterator[None]:
        """One of its processes waits for a launch to be tried. That time does not count for `--stop-after`."""
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            self._last_news = time.monotonic() if is_new else self._last_news

    async def _follow(self, process: asyncio.subprocess.Process) -> None:
        ended, settled = asyncio.ensure_future(process.wait()), set[int]()
        while not ended.done():
            await asyncio.wait([ended], timeout=_TICK)
            for each in self._connections:
                if each.done():
                    each.result()  # a fault of ours must not leave the program to run unchecked
            self._notice_unwatched(process.pid, settled)
            quiet = 0.0 if self._last_news is None or self._busy else time.monotonic() - self._last_news
            overdue = self._ending.stopped and time.monotonic() - self._signalled > _GRACE_SECONDS and not self._busy
            if overdue or (not self._ending.stopped and self._stop_after is not None and quiet > self._stop_after):
                self._stop(process.pid)
        self._ending.status = ended.result()

    async def _finish_connections(self) -> None:
        """Its last messages may still be on their way."""
        pending = set(self._connections)
        while pending:
            was_busy = self._busy
            ended, pending = await asyncio.wait(pending, timeout=_LAST_WORDS_SECONDS)
            if not (ended or was_busy or self._busy):
                break
        if pending and not self._ending.stopped:
            self._ending.unseen.append("A process that launches kernels was still running when the command ended")
        for each in self._connections:
            if not each.cancel():
                each.result()

    def _interrupt(self, pid: int) -> None:
        """A terminal has sent its Ctrl-C to the command too."""
        with suppress(OSError), open("/dev/tty") as terminal:
            if os.tcgetpgrp(terminal.fileno()) == os.getpgrp() and not self._ending.stopped:
                self._ending.stopped, self._signalled = True, time.monotonic()
                self._signals.pop(0)
                return
        self._stop(pid)

    def _cancel(self, pid: int) -> None:
        self._ending.cancelled = True
        del self._signals[:-2]
        self._stop(pid)

    def _stop(self, pid: int) -> None:
        self._ending.stopped, self._signalled = True, time.monotonic()
        self._send(pid, self._signals.pop(0) if len(self._signals) > 1 else self._signals[0])

    def _send(self, pid: int, number: int) -> None:
        """To all of its processes, as a terminal would."""
        for process in processes.family(pid, processes.snapshot()):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(process.pid, number)

    def _notice_unwatched(self, pid: int, settled: set[int]) -> None:
        """A shell script that sets PYTHONPATH, or `python -I`, starts a Python that has none of our code."""
        for process in processes.family(pid, processes.snapshot()):
            with suppress(OSError):
                maps = b"" if process.pid in settled else Path(f"/proc/{process.pid}/maps").read_bytes()
                if b"libtriton" in maps:
                    settled.add(process.pid)
                    if os.fsencode(self._folder.resolve() / JOB) not in maps:
                        words = Path(f"/proc/{process.pid}/cmdline").read_text(errors="replace").split("\0")
                        self._ending.unseen.append(
                            f"`{' '.join(map(os.path.basename, words[:3])).strip()}` imported Triton, and could not be"
                            " watched. It must keep what PYTHONPATH holds, ahead of any other sitecustomize, and"
                            " run without -I, -E and -S"
                        )
