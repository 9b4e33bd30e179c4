"""Lists what a run reports while it works. This class ignores it all, and a display overrides its methods."""

from __future__ import annotations

from triton_compat.core.model import Result


class Progress:
    def doing(self, column: str, activity: str) -> None:
        """Note that a column is being built, or that its tests are being collected."""

    def planned(self, column: str, cells: int) -> None:
        """Note that the column has so many more cells."""

    def configurations(self, column: str, found: int, done: int) -> None:
        """Note that so many more autotune configurations were found, and so many more were done."""

    def finished(self, column: str, result: Result) -> None:
        """Note that a cell has its verdict."""

    def ended(self, column: str, error: str | None) -> None:
        """Note that nothing more will be run in the column."""
