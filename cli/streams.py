"""Keeps standard output and error from ending a command, changing its exit code or showing a secret."""

from __future__ import annotations

import io
import sys
from typing import TYPE_CHECKING

from triton_compat.core.secrets import SECRETS
from triton_compat.core.wording import printable

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Pipe(io.FileIO):
    """Once the reader has gone, as `head` does, the rest is dropped and the work goes on."""

    def write(self, data: ReadableBuffer, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return memoryview(data).nbytes


class _Text(io.TextIOWrapper):
    def write(self, text: str, /) -> int:
        super().write(SECRETS.hide(text))
        return len(text)


def guard_streams() -> None:
    """Wrap both streams, but for one that a calling program has replaced."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__"):
            stream.flush()
            raw = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
            setattr(sys, name, _Text(raw, stream.encoding, "backslashreplace", line_buffering=True))


def say(*lines: str) -> None:
    """Print lines that may quote the user's text, with any control characters escaped."""
    for line in lines:
        print(printable(line), flush=True)
