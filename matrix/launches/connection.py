"""Our end of the exchange with one process of a checked command. `harness/launches/program.py` is the other."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.launches import Buffer, Launch


@dataclass
class Offer:
    """A launch that the process is about to make. It waits until the next offer is asked for."""

    launch: Launch
    device: str | None  # the UUID of its GPU
    unfit: str | None  # why it has no data to lend


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.python = ""  # its executable
        self._reader, self._writer = reader, writer
        self._guessed = False
        self._followed: dict[str, tuple[Launch, events.Launched]] = {}  # each with what was last said of it

    async def offers(self, unseen: list[str]) -> AsyncIterator[Offer]:
        """Whatever keeps the process from showing all its launches is added to `unseen`."""
        while (message := await self._receive())[0]:
            match message:
                case "python", executable:
                    self.python = executable
                case "limit", {"kind": kind, "reason": reason} if kind != "note":
                    self._guessed |= kind == "guessed"
                    unseen.append(reason)
                case "launched", fields if fields["id"] in self._followed:
                    self._count(events.Launched(**fields))
                case "launch", fields:
                    offer = msgspec.convert(fields, Offer)
                    yield replace(offer, launch=replace(offer.launch, guessed=self._guessed))
                    self._writer.write(b"null\n")

    def follow(self, launch: Launch) -> None:
        """Keep its counts up to date with this process's calls. Other processes may add theirs."""
        self._followed.setdefault(launch.id, (launch, events.Launched(launch.id, False, 0, 0)))

    async def data(self, folder: str) -> list[Buffer] | str:
        """Of the current offer, or why there are none. Without a GPU, they are files in `folder`."""
        self._writer.write(json.dumps(folder).encode() + b"\n")
        name, value = await self._receive()
        if not name:
            return "its process ended first"
        return value if isinstance(value, str) else msgspec.convert(value, list[Buffer])

    def _count(self, now: events.Launched) -> None:
        launch, before = self._followed[now.id]
        launch.failed = now.failed
        launch.calls += now.calls - before.calls
        launch.other_calls += now.other_calls - before.other_calls
        self._followed[now.id] = launch, now

    async def _receive(self) -> tuple[str, Any]:
        with suppress(ConnectionError):
            if (line := await self._reader.readline()).endswith(b"\n"):
                name, value = json.loads(line)
                return name, value
        return "", None
