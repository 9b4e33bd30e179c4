"""Makes the phrases that the reports share."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from decimal import Decimal


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


def listed(items: Iterable[object], limit: int = 20) -> str:
    """Join the items as in `a, b, c and 7 more`."""
    words = [str(item) for item in items]
    shown = ", ".join(words[:limit])
    return shown if len(words) <= limit else f"{shown} and {len(words) - limit:,} more"


def first_line(text: str, width: int = 200) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= width else f"{line[: width - 1]}…"


def brief(text: str, width: int = 48) -> str:
    """Cut a text to fit in a title. A digest of the whole tells two long ones apart."""
    if len(text) <= width:
        return text
    start = text[: width - 9].rpartition(" ")[0].rstrip(",") or text[: width - 9]
    return f"{start} … #{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}"


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot reach a terminal as an escape sequence."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def percent(share: float) -> str:
    """Write a share as a percentage with two significant digits."""
    return f"{Decimal(f'{100 * share:.2g}'):,f}%"
