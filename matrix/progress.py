"""What a run tells while it works. This class ignores it all."""

from __future__ import annotations

from triton_compat.core.model import Result


class Progress:
    def doing(self, column: str, activity: str) -> None:
        """A column is being built, or its tests collected."""

    def planned(self, column: str, cells: int) -> None:
        """That many more cells of the column are now known."""

    def configurations(self, column: str, found: int, done: int) -> None:
        """That many more autotune configurations were found, and done."""

    def finished(self, column: str, result: Result) -> None:
        """A cell has its verdict."""

    def ended(self, column: str, error: str | None) -> None:
        """Nothing more will be run in the column."""
