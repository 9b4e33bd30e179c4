"""Runs the user's command as it is, with `harness/launches/boot.py` in each of its Python processes."""

from __future__ import annotations

import asyncio
import os
import shutil
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from triton_compat.core.errors import UsageError
from triton_compat.harness.protocol import processes
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.protocol.launches import JOB, LOST
from triton_compat.matrix.launches import connection

_TICK = 0.25
_GRACE_SECONDS = 15.0  # between a signal and the next, harder one
_LAST_MESSAGE_SECONDS = 2.0  # how long the last messages of an ended process may take
_LINGER_SECONDS = 10.0  # how long its other processes get to end, after the first has
_MARK = "TRITON_COMPAT_CHECK"  # a variable by which its processes are known when they have lost their parent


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
        """Say how the command has failed, if it has. One that was stopped on purpose may exit with any status."""
        if self.cancelled:
            how = "was cancelled"
        elif self.status == 0 or self.stopped:
            return None
        else:
            how = f"exited with status {self.status}" if self.status > 0 else f"was killed by signal {-self.status}"
        return f"The command {how}, so it may have kernels that it did not reach, and nothing is known of those."


class Command:
    """The command has our standard streams, so what it prints and reads does not pass through this process."""

    def __init__(self, words: Sequence[str], folder: Path, job: Job, stop_after: float | None) -> None:
        self._last_new: float | None = None  # when a new launch was last dealt with
        self._busy = 0  # how many of its processes are waiting for a launch to be tried
        self._words, self._folder, self._job, self._stop_after = words, folder, job, stop_after
        self._ending = Ending()
        self._signals = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]
        self._signalled = 0.0
        self._is_its: dict[int, bool] = {}  # for each process of the machine, whether it is the command's
        self._with_triton: set[int] = set()
        folder.mkdir()

    async def run(self, variables: Mapping[str, str], handle: connection.Handler) -> Ending:
        self._listening = await connection.listen(self._folder, self._job, handle)
        path = os.pathsep.join(filter(None, [str(self._folder), os.environ.get("PYTHONPATH")]))
        process = await asyncio.create_subprocess_exec(
            *self._words, env={**os.environ, **variables, "PYTHONPATH": path, _MARK: str(self._folder)}, close_fds=False
        )
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        loop.add_signal_handler(signal.SIGINT, self._interrupt, process.pid)
        loop.add_signal_handler(signal.SIGTERM, self._cancel, process.pid)
        try:
            await self._follow(process)
            await self._await_the_others(process.pid)
        finally:
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, task.cancel)
            self._listening.server.close()
            if process.returncode is None:
                self._send(process.pid, signal.SIGKILL)
        await self._finish_connections()
        with suppress(FileNotFoundError):
            self._ending.unseen += (self._folder / LOST).read_text(encoding="utf-8").splitlines()
        return self._ending

    @contextmanager
    def waiting(self, *, is_new: bool) -> Iterator[None]:
        """Note that one of its processes waits for a launch to be tried.

        That time does not count for `--stop-after`.
        """
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1
            self._last_new = time.monotonic() if is_new else self._last_new

    async def _follow(self, process: asyncio.subprocess.Process) -> None:
        ended = asyncio.ensure_future(process.wait())
        while not ended.done():
            await asyncio.wait([ended], timeout=_TICK)
            self._listening.raise_faults()
            self._notice_unwatched(process.pid)
            quiet = 0.0 if self._last_new is None or self._busy else time.monotonic() - self._last_new
            overdue = self._ending.stopped and time.monotonic() - self._signalled > _GRACE_SECONDS and not self._busy
            if overdue or (not self._ending.stopped and self._stop_after is not None and quiet > self._stop_after):
                self._stop(process.pid)
        self._ending.status = ended.result()

    async def _await_the_others(self, pid: int) -> None:
        """Wait for the processes that were put in the background, since they may yet launch a kernel."""
        since = time.monotonic()
        while not self._ending.stopped and (left := next(filter(None, map(_title, self._processes(pid))), None)):
            if not self._busy and time.monotonic() - max(since, self._last_new or 0) > _LINGER_SECONDS:
                self._ending.unseen.append(
                    f"`{left}` was still running {_LINGER_SECONDS:.0f} seconds after the command had ended."
                    " The command must wait for what it starts"
                )
                return
            self._notice_unwatched(pid)
            await asyncio.sleep(_TICK)

    def _processes(self, pid: int) -> list[int]:
        """Return the descendants of `pid`, with those that have lost their parent."""
        every, known = processes.snapshot(), self._is_its
        known |= {each.pid: True for each in processes.family(pid, every)}
        self._is_its = {each.pid: known[each.pid] if each.pid in known else self._has_mark(each.pid) for each in every}
        return [each for each, is_its in self._is_its.items() if is_its]

    def _has_mark(self, pid: int) -> bool:
        """Tell whether a process is the command's, by its variables or else by the file that `boot.py` maps.

        A process that sets its own title overwrites its variables.
        """
        try:
            variables = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
            return os.fsencode(f"{_MARK}={self._folder}") in variables or self._is_watched(_maps(pid))
        except OSError:
            return False

    def _is_watched(self, maps: bytes) -> bool:
        return os.fsencode(self._folder.resolve() / JOB) in maps

    async def _finish_connections(self) -> None:
        """Close the connections, once the last messages of the processes have arrived."""
        while self._listening.handlers:
            was_busy = self._busy
            ended, _ = await asyncio.wait(self._listening.handlers, timeout=_LAST_MESSAGE_SECONDS)
            self._listening.raise_faults()
            if not (ended or was_busy or self._busy):
                break
        await self._listening.close()

    def _interrupt(self, pid: int) -> None:
        """Stop the command on SIGINT, without a second signal if a terminal has sent it the Ctrl-C too."""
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
        """Send a signal to all of the command's processes, as a terminal would."""
        for each in self._processes(pid):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(each, number)

    def _notice_unwatched(self, pid: int) -> None:
        """Note each process that has imported Triton without our code, as under `python -I` or another PYTHONPATH."""
        for each in self._processes(pid):
            with suppress(OSError):
                maps = b"" if each in self._with_triton else _maps(each)
                if b"libtriton" in maps:
                    self._with_triton.add(each)
                    if not self._is_watched(maps):
                        self._ending.unseen.append(
                            f"`{_title(each)}` imported Triton, and could not be watched. It must keep what"
                            " PYTHONPATH holds, ahead of any other sitecustomize, and run without -I, -E and -S"
                        )


def _maps(pid: int) -> bytes:
    return Path(f"/proc/{pid}/maps").read_bytes()


def _title(pid: int) -> str:
    """Return the first words of a process's command line, or an empty string once it has ended."""
    with suppress(OSError):
        words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
        return " ".join(map(os.path.basename, words[:3])).strip()
    return ""
