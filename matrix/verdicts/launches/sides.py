"""Which of two sides that disagree on a launch is right, by the best evidence that tells them apart."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from triton_compat.core.ordering import age, release_of
from triton_compat.matrix.verdicts.launches import gaps
from triton_compat.matrix.verdicts.launches.witnesses import Witness
from triton_compat.reports.analysis.drift import is_anchor

Side = list[Witness]  # those that agree with each other


@dataclass(frozen=True)
class Ruling:
    for_first: bool
    reason: str  # speaks of the side that is right as "it"
    on_evidence: bool

    def words(self, right: str) -> str:
        return f"{'' if self.on_evidence else 'No evidence decides, so '}{right} is trusted, because {self.reason}"


@dataclass(frozen=True)
class Trust:
    anchor: str | None = None
    is_known_good: bool = False  # the anchor outranks all evidence, as `bisect`'s good end does


def rule(first: Side, second: Side, key: str, trust: Trust) -> Ruling | None:
    for reason, on_evidence, holds in _reasons(key, trust):
        if (for_first := holds(first, second)) != holds(second, first):
            return Ruling(for_first, reason, on_evidence)
    return None


def dissents(witness: Witness, key: str) -> bool:
    """Whether it gives another result with other warps or stages."""
    return any(gaps.between(witness.best(key), other).kind == "large" for other in witness.opinions(key))


def is_consistent(witness: Witness, key: str) -> bool:
    return bool(witness.opinions(key)) and not dissents(witness, key)


def _reasons(key: str, trust: Trust) -> Iterator[tuple[str, bool, Callable[[Side, Side], bool]]]:
    def anchored(right: Side, _: Side) -> bool:
        return trust.anchor is not None and any(is_anchor(each.environment, trust.anchor) for each in right)

    def is_borne_out(right: Side, wrong: Side) -> bool:
        opinions = [opinion for each in wrong for opinion in each.opinions(key)]
        return any(gaps.between(each.best(key), opinion).agrees for each in right for opinion in opinions)

    if trust.is_known_good:
        yield "it was given as good", True, anchored
    yield "the test's own checks hold there, and fail here", True, _passes_the_test
    yield "the other release gives the same result with other warps or stages", True, is_borne_out
    yield "most releases agree with it", True, lambda right, wrong: _builds(right) > max(_builds(wrong), 1)
    yield "it is the anchor", False, anchored
    yield "its torch ships with it", False, lambda right, _: any(each.environment.declared for each in right)
    yield "it is the newest release", False, lambda right, wrong: _newest_release(right) > _newest_release(wrong)
    yield "it is the baseline's", False, lambda right, _: any(each.in_baseline for each in right)
    yield "it is the newest build", False, lambda right, wrong: _newest(right) > _newest(wrong)
    yield "it has no variables set", False, lambda right, _: any(not each.environment.variables for each in right)


def _passes_the_test(right: Side, wrong: Side) -> bool:
    return all(each.verdict in ("wrong", "flaky") for each in wrong) and any(each.verdict == "passed" for each in right)


def _builds(side: Side) -> int:
    """One build with two torches, or tonight and in the baseline, has one vote."""
    return len({(each.environment.distribution, each.environment.triton) for each in side})


def _newest_release(side: Side) -> tuple[int, ...]:
    return max((release.release for each in side if (release := release_of(each.environment))), default=())


def _newest(side: Side) -> tuple[object, ...]:
    return max(age(each.environment) for each in side)
