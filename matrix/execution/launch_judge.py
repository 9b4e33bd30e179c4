"""What a batch needs of the comparison of launches, which `matrix/launches/cases.py` provides."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from triton_compat.core.model import Result
from triton_compat.matrix.verdicts.facts import Facts


class LaunchJudge(Protocol):
    def link(self, environment: str) -> str:
        """Return the folder through which this environment's workers offer their launches."""

    def expect(self, cases: Sequence[str], root: str) -> None:
        """Note that these cases may soon offer launches. Their paths start from `root`."""

    def was_crowded(self, case: str, environment: str) -> bool:
        """Return whether one of the case's launches lacked the memory to be tried."""

    async def make_room(self) -> None:
        """Keep as little of the GPU's memory as can be. No case may be running."""

    def observe(self, result: Result, facts: Facts) -> None:
        """Note that a case has ended."""

    def judged(self, case: str, environment: str) -> Result:
        """Return the case's cell, from all that is known so far."""
