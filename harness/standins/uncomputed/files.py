"""Notices a made-up value that comes back to the program through a file or an environment variable."""

from __future__ import annotations

import math
import mmap
import os
import sys
import time
from contextlib import suppress
from typing import Any

from triton_compat.harness.standins.blame import PLACEHOLDER
from triton_compat.harness.standins.uncomputed import branches, libraries

_CLOCK_OF_FILES = 5  # Linux's CLOCK_REALTIME_COARSE
_texts_since = time.clock_gettime(_CLOCK_OF_FILES)  # a file that is newer may hold the placeholder
_numbers_since = math.inf  # a file that is newer may hold made-up numbers, which look like any others


def install() -> None:
    sys.addaudithook(_audit)


def distrust() -> None:
    """Take it that any file which is written from now on holds made-up numbers."""
    global _numbers_since
    _numbers_since = min(_numbers_since, time.clock_gettime(_CLOCK_OF_FILES))


def notice_reading(path: str | bytes) -> None:
    """Make the case a guess if the program is about to read made-up values from this file."""
    with suppress(OSError):
        status = os.stat(path)
        is_new = status.st_size and status.st_mtime >= _texts_since
        if is_new and libraries.is_for_the_program() and (status.st_mtime >= _numbers_since or _has_placeholder(path)):
            branches.guess()


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "os.putenv" and PLACEHOLDER.encode() in arguments[1]:
        branches.guess()
    elif event == "open" and isinstance(arguments[0], (str, bytes, os.PathLike)):
        is_our_own = sys._getframe().f_back and sys._getframe(1).f_globals is globals()
        if not is_our_own and not arguments[2] & (os.O_WRONLY | os.O_TRUNC):
            notice_reading(os.fspath(arguments[0]))


def _has_placeholder(path: str | bytes) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(PLACEHOLDER.encode()) >= 0
