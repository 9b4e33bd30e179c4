"""The time that a run has left is estimated from the pace of its cells so far."""

from __future__ import annotations

from triton_compat.core.wording import counted

_FEWEST_CELLS = 5  # Cells differ so much that fewer of them give no pace.


class Estimate:
    def __init__(self) -> None:
        self.done = 0
        self._cells: dict[str, int | None] = {}  # by column; None until its tests are collected
        self._run = 0  # cells that took time, after the first
        self._began: float | None = None

    @property
    def total(self) -> int:
        """Return the number of all cells. A column that is not collected yet counts as much as the largest one."""
        largest = max((cells or 0 for cells in self._cells.values()), default=0)
        return sum(largest if cells is None else cells for cells in self._cells.values())

    def expect(self, column: str) -> None:
        self._cells.setdefault(column, None)

    def plan(self, column: str, cells: int) -> None:
        self._cells[column] = (self._cells.get(column) or 0) + cells

    def finish(self, at_once: bool, now: float) -> None:
        """Count a cell. One that was done `at_once`, as a reused one is, says nothing of the pace."""
        self.done += 1
        if not at_once:
            self._run += self._began is not None
            self._began = now if self._began is None else self._began

    def in_words(self, now: float) -> str:
        if self._began is None or self._run < _FEWEST_CELLS or self.done >= self.total:
            return ""
        minutes = round((now - self._began) / self._run * (self.total - self.done) / 60)
        return f"about {counted(minutes, 'minute')} left" if minutes else "under a minute left"
