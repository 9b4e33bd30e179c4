"""A worker's first process. It runs no test code, so it can always end the processes that do.

It waits on a pipe whose other end only the run holds. When that closes, as it also does on `kill -9`,
or when the worker ends, every descendant is killed, daemons included.
"""

from __future__ import annotations

import ctypes
import os
import resource
import select
import shutil
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from triton_compat.harness.protocol import processes

_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    """Supervise the worker whose folder is the first argument. Commands arrive on stdin, and replies go to stdout."""
    folder = Path(sys.argv[1])
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    worker = os.fork()
    if worker == 0:
        _become_worker(folder)
    status = _wait(worker)
    _kill_descendants()
    if status is None:
        shutil.rmtree(folder, ignore_errors=True)
    else:
        os.write(1, f"died {status}\n".encode())


def _become_worker(folder: Path) -> None:
    try:
        os.setpgid(0, 0)
        from triton_compat.harness.process import worker

        worker.main(folder)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _wait(worker: int) -> int | None:
    """Return the worker's status, or None if the run closed the pipe first."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake)
    waiting = select.poll()
    waiting.register(0, select.POLLHUP)
    waiting.register(woken, select.POLLIN)
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == worker:
            return os.waitstatus_to_exitcode(status)
        if pid == 0:
            if 0 in dict(waiting.poll()):
                return None
            os.read(woken, 4096)


def _kill_descendants() -> None:
    while descendants := processes.family(os.getpid(), processes.snapshot())[1:]:
        for process in descendants:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.wait()
