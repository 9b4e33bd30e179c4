"""Decides whether rounding and noise explain how far apart two results of one launch are.

A deviation that they explain is of the kind `none`. A `small` one is drift, and a `large` one means that a side is
wrong. One that is `unknown` proves nothing.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

Kind = Literal["none", "unknown", "small", "large"]

_KINDS: tuple[Kind, ...] = ("none", "unknown", "small", "large")
_MARGIN = 2  # this many times the measured noise and rounding count as explained, as each is measured only a few times
LARGE, _LARGE_TIMES = 0.02, 4  # a large deviation exceeds this distance, and this many times what is explained
_VAGUE = 0.25  # an allowance this wide would hide a wrong result


@dataclass(frozen=True)
class Deviation:
    kind: Kind
    argument: str | None = None
    distance: float = 0.0
    explained: float = 0.0
    why: str = ""  # why its kind is unknown

    @property
    def agrees(self) -> bool:
        return self.kind in ("none", "small")

    @property
    def severity(self) -> tuple[int, float]:
        return _KINDS.index(self.kind), self.distance

    def unknown(self, why: str) -> Deviation:
        return replace(self, kind="unknown", why=why)


def classify(
    name: str, distance: float, noise: float, rounding: float, floor: float, rounds: bool, update: float
) -> Deviation:
    """Return the deviation that a distance makes in the storage `name`.

    `floor` is one rounding in the narrowest type that the kernel computes in, and `rounds` says whether the output's
    type rounds. `update` is how far the launch moves the tensor: an optimiser's step is small, so even its opposite is
    near.
    """
    least = floor if rounds else 0.0  # an integer has no last place: only what was seen to move it may do so
    explained = _MARGIN * (noise + max(rounding, least))
    deviation = Deviation("none", name, distance, explained)
    if distance <= _MARGIN * least and least:
        return deviation
    if distance <= explained and explained:
        return (
            deviation
            if explained <= _VAGUE
            else deviation.unknown("noise or rounding alone changes its result as much")
        )
    bound = max(LARGE * min(update, 1.0), _LARGE_TIMES * explained)
    is_large = not floor or distance > bound  # with no floats, nothing rounds
    return replace(deviation, kind="large" if is_large else "small")
