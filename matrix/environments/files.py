"""Says where environments live, and reads and writes the small records that are kept beside them."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import platformdirs

from triton_compat.reports.attachments import staged

T = TypeVar("T")


def home() -> Path:
    chosen = os.environ.get("TRITON_COMPAT_HOME")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("triton-compat")


def digest(*parts: object, length: int = 12) -> str:
    try:
        text = msgspec.json.encode(parts, enc_hook=str)
    except UnicodeEncodeError:  # a file's name need not be UTF-8
        text = ascii(parts).encode()
    return hashlib.sha256(text).hexdigest()[:length]


def stamp(path: str | Path) -> tuple[int, int] | None:
    """Return a value that changes when the file does, or None if there is no file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def load(file: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError):
        return None


def save(file: Path, value: object) -> None:
    with staged(file, msgspec.json.encode(value)) as new:
        new.replace(file)


def remember(file: Path, value: object) -> None:
    """Save a value that can be found out again, and carry on if it cannot be saved."""
    with suppress(OSError):
        save(file, value)
