"""Chooses the cell that each plot shows before the reader has opened one. It is the one with the least room."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from triton_compat.core.architectures import ARCHITECTURES
from triton_compat.core.model import Result
from triton_compat.reports.render.grid import Grid


def highlights(grid: Grid) -> dict[str, tuple[int, int]]:
    """Return a row and a column for each plot that has anything to show."""
    cells = [(cell, at, column) for at, row in enumerate(grid.rows) for column, cell in enumerate(row.cells) if cell]
    found = {}
    for plot, measure in MEASURES.items():
        scores = ((score, at, column) for cell, at, column in cells for score in measure(cell))
        if highest := max(scores, default=None):
            found[plot] = highest[1:]
    return found


def _error(cell: Result) -> Iterable[float]:
    """Yield each error as a share of what is allowed. A passing test may assert that two tensors are not close."""
    outputs = (output for output in cell.outputs if output.within or cell.standing == "fails")
    return (each.error / each.allowed for each in outputs if each.error is not None and each.allowed)


def _length(cell: Result) -> Iterable[float]:
    return _error(cell) if any(output.sequence_length for output in cell.outputs) else ()


def _shared(cell: Result) -> Iterable[float]:
    limit = ARCHITECTURES.get(cell.target)
    return (each.shared_bytes / limit.shared_bytes for each in cell.kernels if limit and each.shared_bytes)


def _time(cell: Result) -> Iterable[float]:
    """Yield each slowdown, or else the time, which ranks below any slowdown."""
    return (timing.slowdown or min(timing.seconds, 1.0) for timing in cell.timings)


MEASURES: dict[str, Callable[[Result], Iterable[float]]] = {
    "error": _error,
    "length": _length,
    "shared": _shared,
    "time": _time,
}
