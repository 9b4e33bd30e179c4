"""Concludes from the measures of one launch which sides are wrong, have drifted or cannot be judged."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from triton_compat.core.model import OLD_VERSION, Config, Outcome, config_text
from triton_compat.matrix.launches.deviations import Deviation
from triton_compat.matrix.launches.measures import FIRST_VARIANT, Measures

_OUTCOMES: dict[str, Outcome] = {"large": "wrong", "small": "drifted", "unknown": "unjudged"}
_UNDECIDED = "nothing says which of the two is right. A reference, a third release or --anchor would decide it"
_SUSPECT = "the command failed, so its own release may be the wrong one. With `run`, a test's checks would decide it"


@dataclass(frozen=True)
class Trust:
    """This is what is known of the sides, apart from this launch."""

    anchor: str | None = None
    known_good: bool = False  # the anchor outranks all evidence, as `bisect`'s good end does
    passed: Collection[str] = ()  # the sides on which the test's own checks held
    failed: Collection[str] = ()  # the sides on which they found wrong numbers
    suspect: str | None = None  # the program failed there, perhaps over this very result


class Conclusion(NamedTuple):
    outcome: Outcome
    deviation: Deviation
    against: str | None  # the side whose result is trusted in its place
    reason: str = ""  # why that side is trusted
    options: Config | None = None  # it differs from its own result with these
    race: bool = False  # it differs from its own repeats


def judge(measures: Measures, trust: Trust) -> dict[str, Conclusion]:
    """Return a conclusion for each side that there is something to say against."""
    groups, found = measures.steady, dict[str, Conclusion]()
    weights = {group: _evidence(measures, group, trust) for group in groups}
    trusted = max(weights, key=lambda group: list(weights[group].values()), default=None)
    for side in measures.noise:
        if deviation := measures.race(side):
            found[side] = Conclusion("wrong", deviation, trusted and groups[trusted][0], race=True)
    if trusted is None:
        return found
    for group, sides in groups.items():
        deviation = measures.between(group, trusted)
        reason = next((why for why, weight in weights[trusted].items() if weight != weights[group][why]), "")
        if deviation.kind == "large" and (doubt := _doubt(measures, group, trusted, reason, trust)):
            deviation = deviation.unknown(doubt)
        if deviation.kind == "unknown" and not (reason and {trust.anchor, OLD_VERSION} & {*groups[trusted]}):
            found |= dict.fromkeys(groups[trusted], Conclusion("unjudged", deviation, sides[0]))
        if deviation.kind != "none":
            found |= dict.fromkeys(sides, Conclusion(_OUTCOMES[deviation.kind], deviation, groups[trusted][0], reason))
    if measures.kinds() <= {"none", "small"} and not trust.known_good:
        for own in filter(None, (_against_itself(measures, group) for group in groups)):
            found |= {
                side: own for sides in groups.values() for side in sides if own.outcome == "wrong" or side not in found
            }
    return found


def _evidence(measures: Measures, group: str, trust: Trust) -> dict[str, int]:
    """Return the reasons to trust a group, the weightiest first. The first that tells two groups apart decides.

    One build with two torches has one vote.
    """
    groups = measures.steady
    sides = set(groups[group])
    alike = [side for other in groups if measures.between(group, other).agrees for side in groups[other]]
    builds = {(it.distribution, it.triton) for it in (measures.sides[s].environment for s in alike if s != OLD_VERSION)}
    interpreted = group in measures.interpreted and measures.deviation(measures.interpreted[group], group).agrees
    changes = any(measures.variant_agrees(group, other) for other in groups)
    presumed = trust.suspect not in alike
    return {
        "it was given as good": trust.known_good and trust.anchor in sides,
        "it is the version given by --against": OLD_VERSION in sides,
        "the test's own checks hold there, and fail here": bool(trust.failed and sides.intersection(trust.passed)),
        "this release gives it too, with other warps or stages": not changes,
        "Triton's interpreter gives it too": interpreted,
        "most releases agree with it": len(builds) if presumed and len(builds) > 1 else 0,
        "it is the anchor's, and no evidence speaks against it": presumed and trust.anchor in sides,
    }


def _doubt(measures: Measures, group: str, trusted: str, reason: str, trust: Trust) -> str | None:
    """Say why a group that is far from the trusted one cannot be blamed for that."""
    if not reason:
        return _SUSPECT if trust.suspect in (*measures.groups[group], *measures.groups[trusted]) else _UNDECIDED
    if trust.known_good or (trust.failed and set(measures.groups[group]) <= set(trust.failed)):
        return None
    if measures.variant_agrees(trusted, group):
        return "its result depends on its warps or stages on both releases"
    if measures.examined.random and not measures.variant_agrees(group, trusted):
        return "it draws random numbers, whose stream a release or an edit may change"
    return None


def _against_itself(measures: Measures, group: str) -> Conclusion | None:
    """Judge a group by its own variants. If one disagrees with the launch, a second says which is the odd one."""
    variants = measures.variants.get(group, [])
    if not variants or not measures.examined.any_warps:
        return None
    first, *others = variants
    if (deviation := measures.deviation(first.apart[group], group)).kind != "large":
        return None
    for other in others:
        if measures.deviation(other.apart[group], group).agrees:
            return Conclusion(
                "warning", deviation, None, f"{config_text(other.options)} agrees with the launch", first.options
            )
        if measures.deviation(other.apart[FIRST_VARIANT], group).agrees:
            return Conclusion("wrong", deviation, None, f"{config_text(other.options)} gives it too", first.options)
    return Conclusion(
        "drifted", deviation, None, "Either one is miscompiled, or the kernel needs its options", first.options
    )
