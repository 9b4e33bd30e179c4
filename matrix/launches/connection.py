"""This is our end of the exchange with the processes that make launches.

`harness/launches/link.py` is the other end.
"""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.protocol.launches import JOB, SOCKET, Buffer, Launch, Offer
from triton_compat.harness.protocol.locks import Use
from triton_compat.matrix.suite import worker_package

Handler = Callable[["Connection"], Awaitable[None]]

_LONGEST_MESSAGE = 1 << 28
_SITECUSTOMIZE = """import os, sys
if sys.version_info >= (3, 9):
    from triton_compat.harness.launches import boot
    boot.start(os.path.dirname(__file__))
"""


@dataclass
class Listening:
    server: asyncio.Server
    handlers: list[asyncio.Future[None]]  # one for each process

    def raise_faults(self) -> None:
        """Raise the exception of any handler, since a fault of ours must not leave the program to run unchecked."""
        for each in [each for each in self.handlers if each.done()]:
            self.handlers.remove(each)
            each.result()

    async def close(self) -> None:
        self.server.close()
        for each in self.handlers:
            each.cancel()
        await asyncio.gather(*self.handlers, return_exceptions=True)


async def listen(folder: Path, job: Job, handle: Handler) -> Listening:
    """Listen in `folder`. A Python process that has it on its PYTHONPATH then offers its launches."""
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    (folder / "triton_compat").symlink_to(worker_package())
    (folder / JOB).write_bytes(msgspec.json.encode(job))
    handlers: list[asyncio.Future[None]] = []

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        handlers.append(task := asyncio.ensure_future(handle(Connection(reader, writer))))
        task.add_done_callback(lambda _: writer.close())

    directory = os.open(folder, os.O_RDONLY)  # a socket's path must be short, and TMPDIR may be long
    try:
        path = f"/proc/self/fd/{directory}/{SOCKET}"
        return Listening(await asyncio.start_unix_server(connected, path, limit=_LONGEST_MESSAGE), handlers)
    finally:
        os.close(directory)


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.python = ""  # its executable
        self.asked_about_the_card: str | None = None  # the place that did so first
        self.blank: list[int] = []  # the answer to the current offer: see `Tried.zeros`
        self.foresee: Callable[[Launch], None] = lambda launch: None  # gets each launch that it is likely to make
        self._reader, self._writer = reader, writer
        self._guessed = False
        self._followed: dict[str, tuple[Launch, events.Launched]] = {}  # each with what was last said of it

    async def offers(self, unseen: list[str]) -> AsyncIterator[Offer]:
        """Yield each offer. The process waits until the next is asked for.

        Whatever hides some of its launches is added to `unseen`.
        """
        while (message := await self._receive())[0]:
            match message:
                case "python", executable:
                    self.python = executable
                case "card", place:
                    self.asked_about_the_card = place
                case "foreseen", fields:
                    self.foresee(msgspec.convert(fields, Launch))
                case "limit", {"kind": kind, "reason": reason} if kind != "note":
                    self._guessed |= kind == "guessed"
                    unseen.append(reason)
                case "launched", fields if fields["id"] in self._followed:
                    self._count(events.Launched(**fields))
                case "launch", fields:
                    offer = msgspec.convert(fields, Offer)
                    yield replace(offer, launch=replace(offer.launch, guessed=self._guessed))
                    self._writer.write(json.dumps(self.blank).encode() + b"\n")
                    self.blank = []

    def follow(self, launch: Launch) -> None:
        """Keep the counts of `launch` up to date with this process's calls. Other processes may add theirs."""
        self._followed.setdefault(launch.id, (launch, events.Launched(launch.id, False, 0, 0, 0)))

    async def data(self, folder: str) -> list[Buffer] | str:
        """Return the data of the current offer, or why there are none. Without a GPU, they are files in `folder`."""
        self._writer.write(json.dumps(folder).encode() + b"\n")
        name, value = await self._receive()
        if not name:
            return "its process ended first"
        return value if isinstance(value, str) else msgspec.convert(value, list[Buffer])

    async def take_the_card(self, use: Use) -> None:
        """Keep a run's other workers off the card until the current offer is answered. Ask for its data first."""
        self._writer.write(json.dumps({"use": use}).encode() + b"\n")
        await self._receive()

    def _count(self, now: events.Launched) -> None:
        launch, before = self._followed[now.id]
        launch.failed = now.failed
        launch.calls += now.calls - before.calls
        launch.other_calls += now.other_calls - before.other_calls
        launch.trials += now.trials - before.trials
        self._followed[now.id] = launch, now

    async def _receive(self) -> tuple[str, Any]:
        with suppress(ConnectionError):
            if (line := await self._reader.readline()).endswith(b"\n"):
                name, value = json.loads(line)
                return name, value
        return "", None
