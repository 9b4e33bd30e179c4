"""Adds up the time that each environment spends in Triton kernels, and finds the kernels that account for a change."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import permutations

from triton_compat.core.model import OLD_VERSION, Kernel, KernelSpeed, LaunchTime, Result, Results, Speed, Total
from triton_compat.core.ordering import describe, environments_in_order

_MARKED_RISE = 0.1  # a slower release still holds, so the pin warns of a larger rise than this


def apply(results: Results) -> None:
    """Store the totals, and note in each cell the kernels that are slower there. Call it after `slowdown.apply`."""
    results.speeds = _speeds(results)
    called = names(results)
    for cell in results.results:
        for kernel in slower_kernels(cell):
            against = next(each.against for each in cell.times if each.kernel == kernel.kernel and each.before)
            cell.remark("slowdown", f"Slower: {kernel.kernel} takes {ratio(kernel)} as {where(str(against), called)}")


def _speeds(results: Results) -> list[Speed]:
    """Return the totals of each environment and target whose launches are compared with another's."""
    places, order = _by_place(results.results), [each.id for each in environments_in_order(results)]
    compared = [place for place, own in places.items() if any(each.against for cell in own for each in cell.times)]
    compared.sort(key=lambda place: (order.index(place[0]), place[1]))
    return [_speed(places[place], places) for place in compared]


def _by_place(cells: Iterable[Result]) -> dict[tuple[str, str], list[Result]]:
    """Group the cells that have times by their environment and target."""
    places: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for cell in (cell for cell in cells if cell.times):
        places[cell.environment, cell.target].append(cell)
    return places


def _bases(times: Iterable[LaunchTime]) -> list[str]:
    """Return what the times are compared with, the most frequent first."""
    return [str(name) for name, _ in Counter(each.against for each in times).most_common()]


def total(times: Iterable[LaunchTime]) -> Total:
    """Add up the times, each as often as the program ran its launch.

    Margins are added, and not averaged out, since one process may be a little slower at every launch. A launch whose
    time is unclear has a margin of all its time.
    """
    found = Total(seconds=0.0, before=0.0, margin=0.0)
    for each in times:
        if each.seconds is not None and each.before is not None:
            found.seconds += each.runs * each.seconds
            found.before += each.runs * each.before
            found.margin += each.runs * (max(each.seconds, each.before) if each.unclear else each.margin)
    return found


def slower_kernels(result: Result) -> list[KernelSpeed]:
    """Return the cell's kernels that are clearly slower, beginning with the one that lost the most."""
    return [each for each in changed_kernels([result]) if each.rise > 0]


def changed_kernels(cells: Iterable[Result]) -> list[KernelSpeed]:
    """Return the kernels whose time has clearly changed, beginning with the largest change."""
    launches: dict[str, list[tuple[LaunchTime, Result]]] = defaultdict(list)
    for cell in cells:
        for time in (each for each in cell.times if each.before is not None):
            launches[time.kernel].append((time, cell))
    changed = (each for each in map(kernel_speed, launches.values()) if each.is_clear)
    return sorted(changed, key=lambda each: -abs(each.rise))


def kernel_speed(launches: Sequence[tuple[LaunchTime, Result]]) -> KernelSpeed:
    """Add up one kernel's launches, each of which comes with its cell, and find the one that changed the most."""
    whole = total(time for time, _ in launches)
    most, cell = max(launches, key=lambda each: total(each[:1]).rise * whole.rise)
    return KernelSpeed(kernel=most.kernel, case=cell.case, changes=most.changes, **_figures(whole))


def markedly_slower(results: Results, cells: Iterable[Result]) -> dict[str, str]:
    """Describe each environment that these cells show to be markedly slower than an older one, or than the anchor."""
    called, age = names(results), {each.id: place for place, each in enumerate(environments_in_order(results))}
    levels: dict[tuple[str, str], dict[str, tuple[float, float]]] = {}  # a ratio to the anchor, and its margin
    for (environment, target), timed in _by_place(cells).items():
        compared = [each for cell in timed for each in cell.times if each.against and each.before is not None]
        if (whole := total(compared)).before and (anchor := _bases(compared)[0]) != OLD_VERSION:
            own = levels.setdefault((anchor, target), {anchor: (1.0, 0.0)})
            own[environment] = whole.seconds / whole.before, whole.margin / whole.before
    found = sorted(
        (level / other, name, base)
        for (anchor, _), own in levels.items()
        for (name, (level, margin)), (base, (other, its_margin)) in permutations(own.items(), 2)
        if base == anchor or age[base] < age.get(name, 0)
        if level - other > max(margin + its_margin, _MARKED_RISE * other)
    )
    return {
        name: f"kernels take {it - 1:.0%} longer on {called[name]} than {where(base, called)}"
        for it, name, base in found
    }


def names(results: Results) -> dict[str, str]:
    """Return what to call each environment that a time may be compared with."""
    every = [*(each for run in results.runs for each in run.beside), *results.environments]
    uses = Counter({each.id: each.triton for each in every}.values())
    return {each.id: each.triton if each.triton and uses[each.triton] == 1 else describe(each) for each in every}


def where(against: str, called: dict[str, str]) -> str:
    return f"in the {OLD_VERSION}" if against == OLD_VERSION else f"on {called.get(against, against)}"


def ratio(times: Total) -> str:
    return f"{times.seconds / times.before:.2f} ± {max(0.01, times.margin / times.before):.2f} times as long"


def change(times: Total) -> str:
    """Word the change of a total in percent, such as `+5.1% ± 1.2%`."""
    rise, margin = 100 * times.rise / times.before, 100 * times.margin / times.before
    digits = 0 if max(abs(rise) / 5, margin) >= 10 else 1
    return f"{rise:+,.{digits}f}% ± {margin:,.{digits}f}%"


def _speed(cells: Sequence[Result], places: dict[tuple[str, str], list[Result]]) -> Speed:
    environment, target = cells[0].environment, cells[0].target
    times = [each for cell in cells for each in cell.times if each.against]
    compared = [each for each in times if each.before is not None]
    against = _bases(compared or times)
    now, then = _compile_times(cells), _compile_times(places.get((against[0], target), ()))
    return Speed(
        environment=environment,
        target=target,
        against=against,
        launches=len(compared),
        kernels=changed_kernels(cells),
        unclear=dict(Counter(each.unclear for each in compared if each.unclear).most_common()),
        untimed=dict(Counter(str(each.unclear) for each in times if each.before is None).most_common()),
        alone=sum(each.against is None for cell in cells for each in cell.times),
        compile_seconds=sum(now[key] for key in now.keys() & then.keys()),
        compile_before=sum(then[key] for key in now.keys() & then.keys()),
        **_figures(total(compared)),
    )


def _figures(times: Total) -> dict[str, float]:
    return {"seconds": times.seconds, "before": times.before, "margin": times.margin}


def _compile_times(cells: Iterable[Result]) -> dict[object, float]:
    return {kernel_key(each): each.compile_seconds for cell in cells for each in cell.kernels if each.compile_seconds}


def kernel_key(kernel: Kernel) -> object:
    """Return a key that is the same for one kernel, with its signature and configuration, on every release."""
    return kernel.name, kernel.signature, *kernel.config.items()
