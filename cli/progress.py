"""A run shows a bar for each column on a terminal, and prints a line for each finished column anywhere."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import rich.progress
from rich.console import Console
from rich.text import Text

from triton_compat.cli.estimate import Estimate
from triton_compat.core.model import Result
from triton_compat.matrix.progress import Progress

_SECONDS_BETWEEN_ESTIMATES = 60  # A log has no bars, so it gets a line now and then.


@dataclass
class _Column:
    task: rich.progress.TaskID | None = None
    cells: int = 0
    verdicts: Counter[str] = field(default_factory=Counter)
    reused: int = 0
    configurations: int = 0
    configurations_done: int = 0

    def tally(self) -> str:
        return ", ".join(f"{count} {verdict}" for verdict, count in self.verdicts.most_common())


class Display(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._columns: defaultdict[str, _Column] = defaultdict(_Column)
        self._estimate = Estimate()
        self._last_told = time.monotonic()
        self.bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(20),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TextColumn("{task.fields[status]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._overall = self.bars.add_task("all", total=None, status="")

    def doing(self, column: str, activity: str) -> None:
        self._estimate.expect(column)
        if activity == "building" and not self._console.is_terminal:
            self._console.print(Text(f"{column}: building"))
        self._show(column, activity)

    def planned(self, column: str, cells: int) -> None:
        self._columns[column].cells += cells
        self._estimate.plan(column, cells)
        if cells:
            self._show(column)

    def configurations(self, column: str, found: int, done: int) -> None:
        self._columns[column].configurations += found
        self._columns[column].configurations_done += done
        self._show(column)

    def finished(self, column: str, result: Result) -> None:
        self._columns[column].verdicts[result.verdict] += 1
        self._columns[column].reused += result.reused
        self._show(column)
        estimate, now = self._estimate, time.monotonic()
        estimate.finish(result.reused or not result.seconds, now)
        left = estimate.in_words(now)
        self.bars.update(self._overall, total=estimate.total, completed=estimate.done, status=left)
        if left and not self._console.is_terminal and now - self._last_told > _SECONDS_BETWEEN_ESTIMATES:
            self._last_told = now
            self._console.print(Text(f"{estimate.done:,} of {estimate.total:,} cells are done: {left}."))

    def ended(self, column: str, error: str | None) -> None:
        self._estimate.plan(column, 0)
        state = self._columns.pop(column, _Column())
        if state.task is not None:
            self.bars.remove_task(state.task)
        reused = f" ({state.reused} from the interrupted run)" if state.reused else ""
        outcome = "could not be used" if error else state.tally() or "no case was collected"
        self._console.print(Text(f"{column}: {outcome}{reused}"))

    def _show(self, column: str, activity: str | None = None) -> None:
        state = self._columns[column]
        if state.task is None:
            state.task = self.bars.add_task(column, total=None, status="")
        status = activity or state.tally()
        if state.configurations:
            status += (
                f"  [{min(state.configurations_done, state.configurations)}/{state.configurations} configurations]"
            )
        self.bars.update(state.task, total=state.cells or None, completed=state.verdicts.total(), status=status)
