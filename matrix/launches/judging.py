"""From the distances between the results of one launch to a judgement of each. docs/check.md has the rule."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from triton_compat.core.model import Outcome
from triton_compat.core.wording import percent
from triton_compat.harness.protocol import sketches
from triton_compat.harness.protocol.launches import Distances, Launch, Tried
from triton_compat.matrix.verdicts.launches import gaps
from triton_compat.matrix.verdicts.launches.gaps import Gap

OLD_VERSION = "old version"  # takes part beside the environments, under --against


@dataclass
class Measures:
    """All that was measured of one launch. Those that gave the same bits are one group, known by the first of them."""

    launch: Launch
    examined: Tried
    groups: dict[str, list[str]] = field(default_factory=dict)
    apart: dict[frozenset[str], Distances] = field(default_factory=dict)  # between two groups
    noise: dict[str, Distances] = field(default_factory=dict)  # of a group from its own repeat
    rounding: list[Distances] = field(default_factory=list)  # of the first group from itself, on inputs that were moved
    variants: dict[str, dict[str, Distances]] = field(default_factory=dict)  # with other warps, from each group
    unmeasured: bool = False  # a try for the noise or the rounding failed
    inexact: str | None = None  # why the old version may rightly give another result

    def between(self, one: str, other: str) -> Gap:
        if one == other:
            return Gap("none")
        gap = self.gap(self.apart[frozenset((one, other))], one, other)
        return gap.unknown(self.inexact) if self.inexact and OLD_VERSION in (one, other) and not gap.agrees else gap

    def gap(self, distances: Distances, *groups: str) -> Gap:
        """That of the storage which is furthest apart."""
        found = [self._of(number, each, groups) for number, each in enumerate(distances) if each is not None]
        gap = max(found, key=gaps.gravity, default=Gap("none"))
        return gap.unknown(self.examined.ambiguous) if gap.kind != "none" and self.examined.ambiguous else gap

    def _of(self, number: int, distance: float, groups: tuple[str, ...]) -> Gap:
        storage, name = self.launch.storages[number], self.launch.name_of(number)
        if storage.mixed:
            return Gap("unknown", name, distance, why="it shares its memory with a tensor of another type")
        noise = max((self.noise[each][number] or 0.0 for each in groups if each in self.noise), default=0.0)
        rounding = max((each[number] or 0.0 for each in self.rounding), default=0.0)
        floor = self.examined.rounding
        gap = gaps.on_equal_inputs(name, distance, noise, rounding, floor, bool(sketches.rounding(storage.dtype)))
        if self.unmeasured and gap.kind != "none":
            return gap.unknown("it could not be run again, to see how much of that is rounding")
        if noise > max(gaps.LARGE, 4 * floor) and gap.kind != "large":
            return gap.unknown(f"it changes by {percent(noise)} from one run to the next")
        return gap


class Judgement(NamedTuple):
    outcome: Outcome
    gap: Gap
    against: str  # the group that it differs from
    reason: str = ""  # for trusting that one


def judge(measures: Measures, anchor: str | None, builds: Mapping[str, object]) -> dict[str, Judgement]:
    """For each that does not agree with the trusted result. Those with the same value in `builds` have one vote."""

    def votes(group: str) -> int:
        side = [other for other in measures.groups if measures.between(group, other).agrees]
        count = len({builds[each] for other in side for each in measures.groups[other] if each != OLD_VERSION})
        return count if count > 1 else 0

    def gives_way(group: str) -> bool:
        return any(
            measures.between(group, other).kind == "large" and measures.gap(distances, group, other).agrees
            for other, distances in measures.variants.get(group, {}).items()
        )

    def evidence(group: str) -> dict[str, int]:
        return {
            "it is the version given by --against": OLD_VERSION in measures.groups[group],
            "this release gives the same result with another number of warps": not gives_way(group),
            "most releases agree with it": votes(group),
            "it is the anchor, and no evidence speaks against it": anchor in measures.groups[group],
        }

    weights = {group: evidence(group) for group in measures.groups}
    trusted = max(weights, key=lambda group: list(weights[group].values()))
    found: dict[str, Judgement] = {}
    for group in measures.groups:
        gap = measures.between(group, trusted)
        reason = next((why for why, weight in weights[trusted].items() if weight != weights[group][why]), "")
        if gap.kind == "large" and not reason:
            gap = gap.unknown("nothing says which of the two is right. A third release or --anchor would decide it")
            found |= dict.fromkeys(measures.groups[trusted], Judgement("unjudged", gap, group))
        if gap.kind != "none":
            outcomes: dict[str, Outcome] = {"large": "wrong", "small": "drifted", "unknown": "unjudged"}
            found |= dict.fromkeys(measures.groups[group], Judgement(outcomes[gap.kind], gap, trusted, reason))
    return found
