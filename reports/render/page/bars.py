"""Works out the bars that show what each kernel adds to a release's time in kernels, or saves of it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from triton_compat.core.model import LaunchTime, Result, Results, Speed, Total
from triton_compat.core.wording import counted
from triton_compat.reports.analysis import speed

_MOST_BARS = 6
_LEAST_SPAN = 0.1  # of the total time, so that noise does not fill the chart

_Launches = dict[tuple[str, str], list[tuple[LaunchTime, Result]]]  # by the kernel's name and file


class Bar(NamedTuple):
    name: str
    file: str  # empty unless another kernel has the same name
    own: Total
    share: float  # of the total time before
    points: float  # the change, as a share of that total
    margin: float
    case: str | None  # in which it changed the most, if the change is clear
    changes: Sequence[str]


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
    places = _by_place(results)
    uses = Counter(name for name, _ in {kernel for launches in places.values() for kernel in launches})
    every = [_bars(places[each.environment, each.target], each, uses) for each in results.speeds]
    ends = [0.0, *(bar.points for bars in every for bar in bars)]
    left, right = min(ends), max(ends)
    spare = max(_LEAST_SPAN - (right - left), (right - left) / 10) / 2
    return [Chart(bars, left - spare, right + spare) for bars in every]


def _by_place(results: Results) -> dict[tuple[str, str], _Launches]:
    """Group the launches that have a time to compare with by their environment and target."""
    places: dict[tuple[str, str], _Launches] = defaultdict(lambda: defaultdict(list))
    for cell in results.results:
        for time in (each for each in cell.times if each.before and each.runs):
            places[cell.environment, cell.target][time.kernel, time.file].append((time, cell))
    return places


def _bars(launches: _Launches, whole: Speed, uses: Counter[str]) -> list[Bar]:
    """Put first the kernels that clearly changed. The last bar stands for all the rest, so the bars add up."""

    def bar(name: str, file: str, own: Total, case: str | None = None, changes: Sequence[str] = ()) -> Bar:
        share, points, margin = (each / whole.before for each in (own.before, own.rise, own.margin))
        return Bar(name, file if uses[name] > 1 else "", own, share, points, margin, case, changes)

    kernels = [(key, speed.kernel_speed(own)) for key, own in launches.items()]
    kernels.sort(key=lambda each: (0, -abs(each[1].rise)) if each[1].is_clear else (1, -each[1].before))
    count = _MOST_BARS if len(kernels) > _MOST_BARS + 1 else len(kernels)
    bars = [bar(*key, own, own.case, own.changes) if own.is_clear else bar(*key, own) for key, own in kernels[:count]]
    if rest := kernels[count:]:
        times = (time for key, _ in rest for time, _ in launches[key])
        bars.append(bar(counted(len(rest), "other kernel"), "", speed.total(times)))
    return bars
