"""Runs a function in a forked process, which can exchange messages with its parent."""

from __future__ import annotations

import gc
import os
import pickle
import select
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_POLL_SECONDS = 0.1
_open_channels: set[Channel] = set()


class Channel:
    """One end of a pair of pipes. The two ends speak in turn, so at most one message is ever on its way.

    These are no sockets, because a test may have forbidden those or given them a timeout.
    """

    def __init__(self, reader: int, writer: int) -> None:
        self._reader, self._writer = os.fdopen(reader, "rb"), os.fdopen(writer, "wb")
        _open_channels.add(self)

    def fileno(self) -> int:
        return self._reader.fileno()

    def send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # `receive` then returns None
            self._writer.write(pickle.dumps(message))
            self._writer.flush()

    def receive(self) -> Any:
        """Return the next message, or None if the other end is closed."""
        with suppress(EOFError, pickle.UnpicklingError):
            return pickle.load(self._reader)

    def close(self) -> None:
        _open_channels.discard(self)
        self._reader.close()
        with suppress(BrokenPipeError):
            self._writer.close()


class Child:
    """A fork that calls `main`, with no channel but the one to its parent.

    It has a process group of its own, which is killed when it ends. But a child that does some of its parent's work
    `aside` stays in the parent's group, so that it ends with the case. Such a child collects no garbage, since freeing
    one of the parent's MLIR contexts or CUDA tensors would hang or fail.
    """

    def __init__(self, main: Callable[[Channel], None], *, aside: bool = False) -> None:
        (our_reader, its_writer), (its_reader, our_writer) = os.pipe(), os.pipe()
        self.channel = Channel(our_reader, our_writer)
        self._aside = aside
        self._status: int | None = None
        collecting = gc.isenabled()
        if aside:
            gc.disable()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                if not aside:
                    os.setpgid(0, 0)
                for channel in list(_open_channels):
                    channel.close()
                main(Channel(its_reader, its_writer))
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        if collecting:
            gc.enable()
        os.close(its_reader)
        os.close(its_writer)

    @property
    def alive(self) -> bool:
        return self._reap(os.WNOHANG) is None

    def reply(self) -> Any:
        """Return the child's next message, or None once it has ended, even if a fork of it holds the channel open."""
        while not select.select([self.channel], [], [], _POLL_SECONDS)[0]:
            if not self.alive and not select.select([self.channel], [], [], 0)[0]:
                return None
        return self.channel.receive()

    def kill(self) -> None:
        if self.alive:
            os.kill(self._pid, signal.SIGKILL)

    def wait(self) -> int:
        """Close the channel, wait for the child to end, and return its status as `Popen.returncode` would."""
        self.channel.close()
        status = self._reap(0)
        assert status is not None
        return status

    def _reap(self, options: int) -> int | None:
        if self._status is None:
            ended, status = os.waitpid(self._pid, options)
            if ended:
                self._status = os.waitstatus_to_exitcode(status)
                if not self._aside:
                    with suppress(ProcessLookupError):
                        os.killpg(self._pid, signal.SIGKILL)
        return self._status
