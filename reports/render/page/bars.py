"""Works out the bars that show what each kernel adds to a release's time in kernels, or saves of it."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from triton_compat.core.model import LaunchTime, Results, Speed, Total
from triton_compat.core.wording import counted
from triton_compat.reports.analysis import speed

_MOST_BARS = 6
_LEAST_SPAN = 0.1  # of the total time, so that noise does not fill the chart


class Bar(NamedTuple):
    name: str
    own: Total
    share: float  # of the total time before
    points: float  # the change, as a share of that total
    margin: float
    case: str | None  # in which it changed the most, if the change is clear
    changes: list[str]


class Chart(NamedTuple):
    bars: list[Bar]
    left: float
    right: float

    def between(self, one: float, other: float) -> str:
        """Return the style that stretches an element from one value to the other."""
        low, high = ((max(self.left, min(self.right, it)) - self.left) / self.span for it in sorted((one, other)))
        return f"left: {low:.1%}; width: {high - low:.1%}"

    @property
    def span(self) -> float:
        return self.right - self.left


def charts(results: Results) -> list[Chart]:
    """Return a chart for each of `results.speeds`. They have one scale, so that releases can be compared."""
    every = [_bars(results, each) for each in results.speeds]
    ends = [0.0, *(bar.points for bars in every for bar in bars)]
    left, right = min(ends), max(ends)
    spare = max(_LEAST_SPAN - (right - left), (right - left) / 10) / 2
    return [Chart(bars, left - spare, right + spare) for bars in every]


def _bars(results: Results, whole: Speed) -> list[Bar]:
    """Put first the kernels that clearly changed. The last bar stands for all the rest, so the bars add up."""
    times: dict[str, list[LaunchTime]] = defaultdict(list)
    for cell in (it for it in results.results if (it.environment, it.target) == (whole.environment, whole.target)):
        for time in (each for each in cell.times if each.before and each.runs):
            times[time.kernel].append(time)
    changed = {each.kernel: each for each in whole.kernels}

    def bar(name: str, own: Total) -> Bar:
        share, points, margin = (each / whole.before for each in (own.before, own.rise, own.margin))
        known = changed.get(name)
        return Bar(name, own, share, points, margin, known.case if known else None, known.changes if known else [])

    bars = [bar(name, speed.total(own)) for name, own in times.items()]
    bars.sort(key=lambda each: (not each.own.is_clear, -abs(each.points) if each.own.is_clear else -each.share))
    if len(bars) > _MOST_BARS + 1:
        rest = [time for each in bars[_MOST_BARS:] for time in times[each.name]]
        bars[_MOST_BARS:] = [bar(counted(len(bars) - _MOST_BARS, "other kernel"), speed.total(rest))]
    return bars
