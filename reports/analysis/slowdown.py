"""Finds what `compare` timed as slower than on the previous release, or in the baseline, by more than the noise."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from triton_compat.core.model import Environment, Result, Results, Timing
from triton_compat.core.ordering import age, describe, environments_in_order
from triton_compat.reports.analysis.baseline import counterparts
from triton_compat.reports.analysis.drift import IN_BASELINE

_NOISE_FACTOR = 3.0  # a slowdown exceeds this many times the noise of both times together
# Noise is measured within one process. Between two, clocks and addresses differ as well, and events tick coarsely.
_LEAST_SHARE = 0.1
_LEAST_SECONDS = 2e-6

Timed = dict[tuple[str, str, str | None], dict[str, Result]]  # by case, target and GPU model; then by environment


class _Earlier(NamedTuple):
    environment: str
    description: str
    timing: Timing
    cell: Result


def apply(results: Results, baseline: Results | None) -> None:
    """Flag each slowdown, against whichever of the two was the faster. No verdict changes."""
    for result in results.results:
        result.forget("slowdown")
        for timing in result.timings:
            timing.slower_than, timing.slowdown, timing.kernel, timing.compared = None, None, None, False
    now, then = _timed(results), _timed(baseline) if baseline else {}
    newest_first = environments_in_order(results)[::-1]
    for environment in results.environments:
        previous = [each for each in newest_first if precedes(each, environment)]
        before = counterparts(environment, baseline) if baseline else []
        for key, cells in now.items():
            if environment.id in cells:
                earlier = [*_first(previous, cells, ""), *_first(before, then.get(key, {}), IN_BASELINE)]
                _flag(cells[environment.id], earlier)


def is_slower(timing: Timing, other: Timing) -> bool:
    noise = _NOISE_FACTOR * (timing.noise + other.noise)
    return timing.seconds - other.seconds > max(noise, _LEAST_SHARE * other.seconds, _LEAST_SECONDS)


def _timed(results: Results) -> Timed:
    """Group the timed cells that hold. The time of a kernel that gives wrong numbers is nothing to compare with."""
    timed: Timed = defaultdict(dict)
    for result in results.results:
        if result.timings and result.mode == "gpu" and result.standing == "holds":
            timed[result.case, result.target, result.gpu][result.environment] = result
    return timed


def precedes(other: Environment, environment: Environment) -> bool:
    return other.kind == "release" and other.series == environment.series and age(other) < age(environment)


def _first(environments: list[Environment], cells: dict[str, Result], mark: str) -> Iterator[_Earlier]:
    """Yield the times of the first of `environments` that has any."""
    for environment in [each for each in environments if each.id in cells][:1]:
        for timing in cells[environment.id].timings:
            yield _Earlier(environment.id + mark, describe(environment) + mark, timing, cells[environment.id])


def _flag(result: Result, earlier: list[_Earlier]) -> None:
    for timing in result.timings:
        alike = [each for each in earlier if each.timing.name == timing.name]
        timing.compared = bool(alike)
        if faster := [each for each in alike if each.timing.seconds > 0 and is_slower(timing, each.timing)]:
            best = min(faster, key=lambda each: each.timing.seconds)
            timing.slower_than, timing.slowdown = best.environment, timing.seconds / best.timing.seconds
            timing.kernel = _most_slowed(result, best.cell)
            ratio = f"{timing.slowdown:.2f} times as long as on {best.description}"
            where = f". The kernel that loses the most is {timing.kernel}" if timing.kernel else ""
            if not timing.kernel and _kernel_seconds(result) and _kernel_seconds(best.cell):
                where = ". None of its kernels is slower when it is timed alone"
            result.remark("slowdown", f"Slower: {timing.name} takes {ratio}{where}")


def _most_slowed(cell: Result, before: Result) -> str | None:
    """Return the kernel whose time has risen the most, if that rise is a marked one. A new kernel rises from zero."""
    now, then = _kernel_seconds(cell), _kernel_seconds(before)
    then |= {name: 0.0 for name in now if before.times and name not in {each.kernel for each in before.times}}
    slower = [name for name in now if name in then and now[name] > (1 + _LEAST_SHARE) * then[name]]
    return max(slower, key=lambda name: now[name] - then[name], default=None)


def _kernel_seconds(cell: Result) -> dict[str, float]:
    found: dict[str, float] = defaultdict(float)
    for time in (each for each in cell.times if each.seconds):
        found[time.kernel] += time.runs * (time.seconds or 0.0)
    return found
