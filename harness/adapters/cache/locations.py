"""Handles the files and lines in Triton's IR. They move when something above a kernel is edited, and shape no code."""

from __future__ import annotations

import re

_LOCATION = re.compile(r'"([^"\n]*)":(\d+):(\d+)')
_ESCAPE = re.compile(rb"\\([0-9A-F]{2})")


def without(ir: str) -> str:
    """Return the IR without its locations, unless it has a device-side assert, whose line is compiled in."""
    return ir if "tt.assert " in ir else _LOCATION.sub("", ir)


def spelt(ir: str) -> list[str]:
    """Return each location in turn, first as a dump of IR spells it, and then as a diagnostic does."""
    found = []
    for match in _LOCATION.finditer(ir):
        file = _ESCAPE.sub(lambda escape: bytes.fromhex(escape[1].decode()), match[1].encode()).decode(errors="replace")
        found += [match[0], f"{file}:{match[2]}:{match[3]}"]
    return found


def move(text: str, before: list[str], now: list[str]) -> str:
    """Rewrite what the compiler said of one IR, as it would say it of the same IR at other locations."""
    moved = {old: new for old, new in zip(before, now) if old != new}
    if not moved:
        return text
    return re.sub(rf"(?:{'|'.join(map(re.escape, moved))})(?!\d)", lambda match: moved[match[0]], text)


def can_move(text: str, before: list[str]) -> bool:
    """Return whether `move` can update the text. 2.1.0 quotes locations in errors, but leaves them out of its IR."""
    return bool(before) or not _LOCATION.search(text)
