"""Takes excerpts of the folder's logs, so that the page is of use without the folder."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from triton_compat.core.model import Failure
from triton_compat.reports.analysis.summary import FailureGroup

LONGEST_EXCERPT = 12_000  # bytes of one log
ALL_EXCERPTS = 5_000_000  # bytes, before compression
FAVOURED_GROUPS = 100
LONGEST_SOUGHT = 50  # characters of a message
COLOURS = re.compile(rb"\x1b\[[0-9;]*m")


def excerpts(
    logs: Mapping[str, Failure | None], groups: Sequence[FailureGroup], folder: Path
) -> list[dict[str, str | None]]:
    """Take an excerpt of each log. They share a budget, but each of the larger groups gets one of full length."""
    share = min(LONGEST_EXCERPT, ALL_EXCERPTS // max(1, len(logs)))
    favoured = {group.results[0].log for group in groups[:FAVOURED_GROUPS]}
    return [
        {"file": name, **_excerpt(folder / name, LONGEST_EXCERPT if name in favoured else share, failure)}
        for name, failure in logs.items()
    ]


def _excerpt(path: Path, size: int, failure: Failure | None) -> dict[str, str | None]:
    """Keep the place of the error, and both ends: a diagnostic comes before a dump of the IR, and an abort after it."""
    if not path.is_file():
        return {"text": None}
    data = COLOURS.sub(b"", path.read_bytes())
    # A message may begin with a type of exception that the log spells otherwise, and may have been cut at its end.
    line = failure.message.partition("\n")[0] if failure else ""
    tried = (each[:LONGEST_SOUGHT].rstrip("…") for each in (line, line.partition(": ")[2]))
    error = next((each for each in tried if each and each.encode(errors="replace") in data), None)
    at = data.find(error.encode(errors="replace")) if error else 0
    third, pieces, end = size // 3, [], 0
    for start in (0, max(0, at - third // 2), max(0, len(data) - third)) if len(data) > size else ():
        if start > end:
            pieces.append(f"\n\n[… {start - end:,} bytes left out …]\n\n".encode())
        pieces.append(data[max(start, end) : (end := max(end, start + third))])
    return {"text": (b"".join(pieces) or data).decode(errors="replace"), "error": error}
