"""Works out a side's time from the turns that it had at a launch.

A GPU runs one process at a time, for a millisecond or two each. So a short run has the card to itself, and one that
another process did interrupt is far too long. The fast runs of a turn, and the fast turns of a side, are the true ones.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

BUSY, THROTTLED, UNSTEADY = "the card was busy", "the card was throttled", "its time varies from run to run"
# The GPU's clock ticks coarsely, and one process may be a little slower than another. No number of turns removes that.
_LEAST_SHARE, _LEAST_SECONDS = 0.005, 1.5e-7
# These are spreads, as shares of the time. Turns stop within the first, and beyond the second the card is claimed.
STEADY, ROUGH = 0.015, 0.04
_UNSTEADY_SHARE = 0.25  # a time whose turns stay this far apart is unclear


class Turn(NamedTuple):
    seconds: Sequence[float]
    spoilt: str | None = None  # `BUSY` or `THROTTLED`

    @property
    def typical(self) -> float:
        return sorted(self.seconds)[len(self.seconds) // 4]


class SideTime(NamedTuple):
    seconds: float
    spread: float  # among the fast runs of the fastest turn, or from that turn to the next
    turns: int  # that were not spoilt
    unclear: str | None = None

    @property
    def margin(self) -> float:
        return self.spread + _LEAST_SHARE * self.seconds + _LEAST_SECONDS

    def is_within(self, share: float) -> bool:
        return self.unclear is None and self.spread <= share * self.seconds + 2 * _LEAST_SECONDS

    def agrees_with(self, other: SideTime) -> bool:
        return abs(self.seconds - other.seconds) <= self.margin + other.margin


def time_of(turns: Sequence[Turn]) -> SideTime:
    """Return the time of the fastest turn.

    It is unclear if half were spoilt, as the others may only have seemed good.
    """
    good = [each for each in turns if not each.spoilt]
    best, *others = sorted(good or turns, key=lambda each: each.typical)
    spread = max([best.typical - min(best.seconds), *(each.typical - best.typical for each in others[:1])])
    if 2 * len(good) <= len(turns):
        return SideTime(best.typical, spread, len(good), next(each.spoilt for each in turns if each.spoilt))
    varies = spread > _UNSTEADY_SHARE * best.typical + 10 * _LEAST_SECONDS
    return SideTime(best.typical, spread, len(good), UNSTEADY if varies else None)


def is_settled(times: Collection[SideTime], share: float) -> bool:
    """Tell whether the times need no more turns. Times do not agree by chance, but a difference must be seen twice."""
    agree = all(one.agrees_with(other) for one in times for other in times)
    return all(each.is_within(share) and (agree or each.turns > 1) for each in times)
