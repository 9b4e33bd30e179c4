"""Works out the times in a cell, from what was measured of its launches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from triton_compat.core import binaries
from triton_compat.core.model import Config, Kernel, LaunchTime, Result, config_text
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix.launches.measures import Measures
from triton_compat.matrix.verdicts.summaries import file_of

_OTHER_CHOICE = "this release's autotuner would choose another configuration, which was not tried on these sizes"


class OnSide(NamedTuple):
    """This is what one release made of a launch."""

    side: str
    measures: Measures
    result: Result  # as it was judged

    @property
    def seconds(self) -> float | None:
        time = self.measures.time_of(self.side)
        return time and time.seconds

    @property
    def kernel(self) -> Kernel:
        return self.result.kernels[0]


class Timed(NamedTuple):
    launch: Launch
    runs: int  # on the release whose cell this is for
    sides: Mapping[str, OnSide]


def on_each_side(measures: Measures, results: Mapping[str, Result]) -> dict[str, OnSide]:
    return {side: OnSide(side, measures, result) for side, result in results.items()}


def of_cell(
    launches: Sequence[Timed], own: str, earlier: Sequence[str], failing: Container[str] = ()
) -> list[LaunchTime]:
    """Return the times on `own`, each compared with the first of `earlier` that can run its launch.

    The case fails on the releases in `failing`. An autotuner's call has the time of its fastest configuration on each.
    """
    calls: dict[object, list[Timed]] = defaultdict(list)
    for each in launches:
        calls[(each.launch.name, each.launch.tuning) if each.launch.tuning else each.launch.id].append(each)
    made = [call for call in calls.values() if any(each.runs for each in call)]
    times = [_of_call(call, own, earlier, failing) for call in made]
    # An autotuner keeps its choice for later sizes, and only a release that has run the program itself shows its own.
    choosy = {call[0].launch.name for call in made if len(call) > 1 and _choices_differ(call, own, earlier)}
    for call, time in zip(made, times, strict=True):
        launch = call[0].launch
        borrowed = len(call) == 1 and launch.tuning and launch.triton and launch.name in choosy
        if borrowed and time.seconds and time.before and time.seconds > time.before + time.margin:
            time.unclear = time.unclear or _OTHER_CHOICE
    return times


def _of_call(call: Sequence[Timed], own: str, earlier: Sequence[str], failing: Container[str]) -> LaunchTime:
    time = LaunchTime(call[0].launch.name, {}, sum(each.runs for each in call), file=file_of(call[0].launch))
    base = next((side for side in earlier if _fastest(call, side) or not _fails(call, side, failing)), None)
    now = _fastest(call, own)
    if now is None:
        wrong = next((each for each in _tries(call, own) if each.seconds), None)
        time.seconds, time.against = wrong and wrong.seconds, base
        time.unclear = "it fails here" if _fails(call, own, ()) else _why_untimed(call, own)
        return time
    time.config, time.seconds, time.against = now.kernel.config, now.seconds, base
    if base is not None and (then := _fastest(call, base)):
        _compare(time, then, now)
    elif base is not None:
        time.unclear = "the release that it is to be compared with has no time for it"
    return time


def _compare(time: LaunchTime, then: OnSide, now: OnSide) -> None:
    if then.measures.binary_of(then.side) == now.measures.binary_of(now.side):
        time.before, time.same_binary = time.seconds, True
        return
    old, new = then.measures.time_of(then.side), now.measures.time_of(now.side)
    assert old is not None and new is not None
    time.before, time.margin, time.unclear = old.seconds, old.margin + new.margin, old.unclear or new.unclear
    time.changes = [each.text for each in binaries.differences(then.kernel, now.kernel)]
    if then.measures.launch.id != now.measures.launch.id and (other := _beyond(now.kernel.config, then.kernel.config)):
        time.changes.insert(0, f"{config_text(other)} as its fastest configuration")
    elif then.measures is not now.measures:
        time.margin += _between(then.measures, now.measures)


def _between(one: Measures, other: Measures) -> float:
    """Return how far two comparisons of one launch are apart, on a release that took part in both."""
    pairs = ((one.time_of(side), other.time_of(side)) for side in one.sides)
    return max((abs(first.seconds - second.seconds) for first, second in pairs if first and second), default=0.0)


def _beyond(config: Config, other: Config) -> Config:
    return {name: value for name, value in config.items() if other.get(name) != value}


def _tries(call: Sequence[Timed], side: str) -> Iterator[OnSide]:
    return (each.sides[side] for each in call if side in each.sides)


def _fastest(call: Sequence[Timed], side: str) -> OnSide | None:
    """Return a side's fastest configuration. The time of one that gives wrong numbers is nothing to compare with."""
    right = (each for each in _tries(call, side) if each.seconds and each.result.standing != "fails")
    return min(right, key=lambda each: each.seconds or 0.0, default=None)


def _fails(call: Sequence[Timed], side: str, failing: Container[str]) -> bool:
    standings = {each.result.standing for each in _tries(call, side)}
    return standings == {"fails"} or (not standings and side in failing)


def _choices_differ(call: Sequence[Timed], own: str, earlier: Sequence[str]) -> bool:
    """Tell whether the earlier release's choice is clearly not the best here."""
    now, then = _fastest(call, own), next(filter(None, (_fastest(call, side) for side in earlier)), None)
    best, borrowed = now and now.measures.time_of(own), then and then.measures.time_of(own)
    return best is not None and then is not None and not (borrowed and borrowed.agrees_with(best))


def _why_untimed(call: Sequence[Timed], side: str) -> str:
    return next(filter(None, (each.measures.unfit for each in _tries(call, side))), "it could not be run again")
