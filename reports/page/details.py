"""All that an open cell shows. It is compressed in blocks, and the page unpacks a block when it is first needed."""

from __future__ import annotations

import base64
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict

from triton_compat.reports.grid import Grid, Row
from triton_compat.reports.model import Output, Results
from triton_compat.reports.page.commands import Commands
from triton_compat.reports.summary import FailureGroup

CELLS_A_BLOCK = 500
LOGS_A_BLOCK = 50
LONGEST_EXCERPT = 12_000  # bytes of one log
ALL_EXCERPTS = 5_000_000  # bytes, before compression
UNSHOWN = ("input_digest", "digest", "saved")  # hashes do not compress
COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def pack_details(results: Results, grid: Grid, groups: Sequence[FailureGroup], folder: Path) -> dict[str, Any]:
    logs = {name: index for index, name in enumerate({each.log: None for each in results.results if each.log})}
    commands = Commands(results, grid, folder)
    rows = (_row(row, logs, commands) for row in grid.rows)
    firsts = [group.results[0].log for group in groups if group.results[0].log]
    return {
        "rows": _pack(rows, max(1, CELLS_A_BLOCK // max(1, len(grid.columns)))),
        "logs": _pack(_excerpts(list(logs), firsts, folder), LOGS_A_BLOCK),
    }


def _pack(items: Iterable[object], per_block: int) -> dict[str, Any]:
    remaining, blocks = iter(items), []
    while block := list(islice(remaining, per_block)):
        blocks.append(base64.b64encode(zlib.compress(msgspec.json.encode(block))).decode())
    return {"perBlock": per_block, "blocks": blocks}


def _row(row: Row, logs: dict[str, int], commands: Commands) -> list[dict[str, Any] | None]:
    return [
        {
            "run": cell.run,
            "failure": cell.failure,
            "kernels": cell.kernels,
            "outputs": [_figures(output) for output in cell.outputs],
            "timings": [_rounded(asdict(timing)) for timing in cell.timings],
            "notes": cell.notes,
            "gpu": cell.gpu,
            "seconds": round(cell.seconds, 2),
            "log": logs[cell.log] if cell.log else None,
            "commands": commands.of(row, column),
        }
        if cell
        else None
        for column, cell in enumerate(row.cells)
    ]


def _figures(output: Output) -> dict[str, Any]:
    return _rounded({name: value for name, value in asdict(output).items() if name not in UNSHOWN})


def _rounded(fields: dict[str, Any]) -> dict[str, Any]:
    """Three digits are all that is shown, and the other fourteen would be most of the page."""
    return {
        name: float(f"{value:.3g}") if isinstance(value, float) else value
        for name, value in fields.items()
        if value is not None
    }


def _excerpts(names: Sequence[str], firsts: Sequence[str], folder: Path) -> Iterator[dict[str, str | None]]:
    """The logs share a budget, but the first log of each of the larger groups is always shown at full length."""
    share = min(LONGEST_EXCERPT, ALL_EXCERPTS // max(1, len(names)))
    favoured = set(firsts[:100])
    for name in names:
        yield {"file": name, "text": _excerpt(folder / name, LONGEST_EXCERPT if name in favoured else share)}


def _excerpt(path: Path, size: int) -> str | None:
    """The compiler's diagnostic comes before its dump of the IR, and an abort after it: so both ends are kept."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        left_out = path.stat().st_size - size
        data = file.read(size if left_out <= 0 else size // 2)
        if left_out > 0:
            file.seek(left_out, os.SEEK_CUR)
            data += f"\n\n[… {left_out:,} bytes left out …]\n\n".encode() + file.read()
    return COLOURS.sub("", data.decode(errors="replace"))
