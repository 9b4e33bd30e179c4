"""Keeps a fork that tries a path from changing anything outside itself."""

from __future__ import annotations

import fcntl
import multiprocessing.connection
import multiprocessing.queues
import os
import stat
import sys
from contextlib import suppress
from typing import Any, Callable

import torch

from triton_compat.harness.adapters.patching import Function, wrap

_WRITING = os.O_WRONLY | os.O_RDWR
_EFFECTS = (
    "os.chmod", "os.chown", "os.exec", "os.kill", "os.link", "os.mkdir", "os.posix_spawn", "os.remove", "os.rename",
    "os.rmdir", "os.symlink", "os.system", "os.truncate", "os.utime", "socket.", "sqlite3.connect", "subprocess.",
)  # fmt: skip


def isolate(keep: int, stop: Callable[[], object], talk: Callable[[], object]) -> None:
    """Call `stop` in place of any effect from here on. Only the descriptor `keep` stays as it is.

    A message to another process goes nowhere, and calls `talk`. To stop there could leave a shared lock held.
    """
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {keep, nowhere}:
        with suppress(OSError):  # the listing's own
            _detach(descriptor, nowhere)
    sys.dont_write_bytecode = True
    # A failed check leaves `with TemporaryDirectory()` like any other block.
    os.remove = os.unlink = os.rmdir = lambda *args, **kwargs: None
    # These write from C++, or start a process, with no audit event of their own.
    torch.serialization._open_zipfile_writer_file = lambda *args: stop()
    os.fork = stop  # type: ignore[assignment]

    def forward(send: Function, /, *args: Any, **kwargs: Any) -> Any:
        talk()
        return send(*args, **kwargs)

    wrap(multiprocessing.connection.Connection, "_send_bytes", forward)
    wrap(multiprocessing.queues.Queue, "put", forward)  # it leaves the sending to a thread

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event.startswith(_EFFECTS) or (event == "open" and arguments[2] & _WRITING and arguments[0] != os.devnull):
            stop()

    sys.addaudithook(audit)


def _detach(descriptor: int, nowhere: int) -> None:
    """Give the fork its own position in a file that it reads, and point any other descriptor nowhere."""
    if not stat.S_ISREG(os.fstat(descriptor).st_mode) or fcntl.fcntl(descriptor, fcntl.F_GETFL) & _WRITING:
        os.dup2(nowhere, descriptor)
        return
    own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
    os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    os.dup2(own, descriptor)
    os.close(own)
