"""Packs all that an open cell shows into compressed blocks. The page unpacks a block when it first needs it."""

from __future__ import annotations

import base64
import shlex
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from triton_compat.core.model import LaunchTime, Output, Result, Results, Timing
from triton_compat.core.wording import counted
from triton_compat.reports.analysis import speed
from triton_compat.reports.analysis.summary import FailureGroup
from triton_compat.reports.render import labels
from triton_compat.reports.render.by_kernel import KernelRow, judged
from triton_compat.reports.render.grid import Grid, Row
from triton_compat.reports.render.page.abridging import ABRIDGEMENTS
from triton_compat.reports.render.page.commands import Commands
from triton_compat.reports.render.page.kernels import opened
from triton_compat.reports.render.page.logs import excerpts

CELLS_A_BLOCK = 500
LOGS_A_BLOCK = 50
KERNELS_A_BLOCK = 20
# Outputs and timings are most of the page, so they go as lists of values, and without hashes, which do not compress.
FIELDS = {
    "outputs": [name for name in Output.__struct_fields__ if name not in ("input_digest", "digest", "saved")],
    "timings": list(Timing.__struct_fields__),
}
VALUES_OF = {kind: attrgetter(*names) for kind, names in FIELDS.items()}


def pack_details(
    results: Results, grid: Grid, groups: Sequence[FailureGroup], kernel_rows: list[KernelRow], folder: Path, room: int
) -> dict[str, Any]:
    """Pack the details. If they take more than `room` bytes, abridge the largest blocks until they fit."""
    failures = {each.log: each.failure for each in results.results if each.log}
    logs = {name: index for index, name in enumerate(failures)}
    log_blocks = _in_blocks(excerpts(failures, groups, folder), LOGS_A_BLOCK)
    kernel_blocks = _in_blocks(list(map(opened, kernel_rows)), KERNELS_A_BLOCK)
    commands = Commands(results, grid, folder)
    per_block = max(1, CELLS_A_BLOCK // max(1, len(grid.columns)))
    batches = [grid.rows[at : at + per_block] for at in range(0, len(grid.rows), per_block)]

    def pack(rows: list[Row], abridge: Callable[[Result], Result] = lambda cell: cell) -> str:
        return _compress(
            [
                [
                    cell and _cell(abridge(cell), logs, cell, commands.of(row, column))
                    for column, cell in enumerate(row.cells)
                ]
                for row in rows
            ]
        )

    blocks = [pack(batch) for batch in batches]
    room -= sum(map(len, log_blocks + kernel_blocks))
    for abridge in ABRIDGEMENTS:
        for at in sorted(range(len(blocks)), key=lambda at: -len(blocks[at])):
            if sum(map(len, blocks)) > room:
                blocks[at] = pack(batches[at], abridge)
    return {
        "fields": FIELDS,
        "names": speed.names(results),
        "folder": shlex.quote(commands.folder),
        "rows": {"perBlock": per_block, "blocks": blocks},
        "logs": {"perBlock": LOGS_A_BLOCK, "blocks": log_blocks},
        "kernels": {"perBlock": KERNELS_A_BLOCK, "blocks": kernel_blocks},
    }


def _in_blocks(items: Sequence[object], size: int) -> list[str]:
    return [_compress(items[at : at + size]) for at in range(0, len(items), size)]


def _compress(block: object) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(block))).decode()


def _cell(cell: Result, logs: dict[str, int], whole: Result, commands: dict[str, str]) -> dict[str, Any]:
    """Describe a cell, which may be an abridgement of `whole`. The counts are those of the whole."""
    return {
        "run": cell.run,
        "failure": cell.failure and replace(cell.failure, advice=labels.advice(cell)),
        "kernels": cell.kernels,
        "launches": cell.launch_list,
        "judged": judged([whole]),
        "outputs": [_rounded(VALUES_OF["outputs"](output)) for output in cell.outputs],
        "forced": _forced(cell, whole),
        "timings": [_rounded(VALUES_OF["timings"](timing)) for timing in cell.timings],
        "times": [_launch(time) for time in cell.times],
        "notes": cell.notes,
        "gpu": cell.gpu,
        "seconds": round(cell.seconds, 2),
        "log": logs[cell.log] if cell.log else None,
        "commands": commands,
    }


def _forced(cell: Result, whole: Result) -> list[tuple[str, str]]:
    """Say what forcing configurations showed of each tensor in the cell, from all the checks of `whole`."""
    checks: dict[str, list[tuple[str, bool]]] = defaultdict(list)
    for output in whole.outputs:
        if output.config:
            checks[output.name].append((output.config, output.within))
    shown = {output.name for output in cell.outputs}
    return [(name, _where_wrong(own)) for name, own in checks.items() if name in shown]


def _where_wrong(checks: list[tuple[str, bool]]) -> str:
    """Blame a configuration only if another of the same kernel makes the tensor right."""
    mending = {config.partition("(")[0] for config, within in checks if within}
    failing = dict.fromkeys(config for config, within in checks if not within)
    if blamed := [config for config in failing if config.partition("(")[0] in mending]:
        return f"It is wrong with {'; '.join(blamed)}, and right with another configuration."
    count = counted(len({config for config, _ in checks}), "forced configuration")
    return f"It is {'wrong' if failing else 'right'} with {'some of' if mending and failing else 'all'} {count}."


def _launch(time: LaunchTime) -> dict[str, object]:
    fields = msgspec.to_builtins(time)
    is_clear = speed.total([time]).is_clear
    return dict(zip(fields, _rounded([*fields.values()]), strict=True)) | ({"clear": True} if is_clear else {})


def _rounded(values: Sequence[object]) -> list[object]:
    """Round figures to the three digits that the page shows."""
    return [float(f"{value:.3g}") if type(value) is float else value for value in values]
