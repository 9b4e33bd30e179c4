"""Puts file names that are not UTF-8 into text that must be.

Python holds each stray byte of such a name as a surrogate. A report cannot, so it spells it out: `caf\xe9`.
"""

from __future__ import annotations

import os
import re

_STRAY = re.compile("[\udc80-\udcff]")
_SPELT = re.compile(r"\\x([89a-f][0-9a-f])")


def spelt(text: str, backslash: str = "\\") -> str:
    return _STRAY.sub(lambda stray: f"{backslash}x{ord(stray[0]) - 0xDC00:02x}", text)


def on_disk(path: str) -> str:
    """Return the path that `spelt` was given."""
    restored = _SPELT.sub(lambda byte: chr(0xDC00 + int(byte[1], 16)), path)
    return path if restored == path or os.path.lexists(path) else restored
