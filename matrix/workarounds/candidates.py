"""Lists the changes that may get past a failure or win time back, the smallest and likeliest first.

Some set a kernel's own constants. A size or a flag may decide what the kernel computes, which `harm` finds out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from triton_compat.core.causes import CAUSES
from triton_compat.core.model import STANDING, Failure, Kernel, Result
from triton_compat.harness.protocol.changes import FLEX, FLEX_BACKWARD, OPTIONS, Change, LaunchSite
from triton_compat.matrix.workarounds import switches
from triton_compat.matrix.workarounds.trials import Changes, Trial, kernel_failure, suspected_launches

_DEFAULTS = {"num_warps": 4, "num_stages": 3}
_WARPS = (1, 2, 4, 8, 16)
_STAGES = (1, 2, 3, 4, 5)
SMALLEST_BLOCK = 16  # that tl.dot takes
# Each direction of flex attention has a prefix for its options, names for its tiles, and ever smaller sizes for them.
_FLEX = {
    FLEX: ("fwd_", ("BLOCK_M", "BLOCK_N"), ((64, 64), (64, 32), (32, 32), (16, 16))),
    FLEX_BACKWARD: (
        "bwd_",
        ("BLOCK_M1", "BLOCK_N1", "BLOCK_M2", "BLOCK_N2"),
        ((32, 64, 64, 32), (32, 32, 32, 32), (16, 16, 16, 16)),
    ),
}


class Candidate(NamedTuple):
    changes: Changes
    direction: str = ""  # shared by those that go ever further one way, so that the first to work is enough
    is_long_shot: bool = False  # it is likely to change the results, so it is not tried if another change costs nothing


def candidates(trial: Trial) -> list[Candidate]:
    """Return what to try after a trial that failed. Each candidate holds the trial's own changes too.

    A kernel that does not fit gets fewer stages early, since each stage takes its own shared memory.
    """
    result, failure, launches = trial.result, kernel_failure(trial.result), suspected_launches(trial)
    assert failure is not None
    kernels = [[each for each in launches if each.kernel == name] for name in _names(launches)]
    found = [Candidate((change,)) for launch in launches if (change := _drop(launch, trial))]
    if failure.stage == "front-end":  # it sees an argument of 1 as a constant, and knows no option
        found += [candidate for own in kernels for candidate in (*_unspecialised(own, (1,)), *_flags(own))]
    elif CAUSES[failure.cause].tunable:
        found += [Candidate((hint,)) for launch in launches for hint in launch.hints]
        by_kernel = zip_longest(*(list(_options(own, failure, result)) for own in kernels))
        found += filter(None, chain.from_iterable(by_kernel))
        if result.verdict != "out-of-resources":
            found += [candidate for own in kernels for candidate in _unspecialised(own, (1, 16))]
        found += [candidate for own in kernels for candidate in (_tiles(own[0]) if own[0].is_flex else _sizes(own))]
        found += [candidate for own in kernels for candidate in _flags(own)]
        found += (Candidate(each, "ptxas") for each in switches.other_assemblers(failure, result.target, trial.ptxas))
        found += map(Candidate, switches.candidates(failure, result.target))
    elif failure.kernel:
        found += [candidate for own in kernels for candidate in _flags(own)]
    if result.verdict == "out-of-resources":
        found.sort(key=lambda each: (each.changes[0].kind != "drop", "num_stages" not in each.changes[0].name))
    combined = {_combine(trial.changes, candidate.changes): candidate for candidate in found}
    return [each._replace(changes=changes) for changes, each in combined.items() if set(changes) != set(trial.changes)]


def for_speed(launches: Sequence[LaunchSite], result: Result) -> list[list[Changes]]:
    """Return the other values of each option of one kernel.

    Smaller blocks are tried only where the grid follows them, and the test checks numbers.
    """
    if not launches:
        return []
    used = {**_DEFAULTS, **launches[0].passed}
    tuned = {name for each in launches[0].configurations for name in each}
    options = [
        [
            _setting(launches, name, value)
            for value in values
            if ({each[name] for each in launches[0].configurations} if name in tuned else {used[name]}) != {value}
        ]
        for name, values in (("num_warps", _WARPS), ("num_stages", _STAGES))
    ]
    # Newer releases no longer compile in an argument that is 1 if it has a type. A stride of 1 allows wide loads.
    first = launches[0]
    ones = [name for name in first.ones if all(name in each.ones for each in launches)]
    constants = tuple(Change("constant", name, 0, first.kernel, first.kernel_file, first.kernel_line) for name in ones)
    blocks = [each.changes for each in _sizes(launches) if result.outputs and not each.is_long_shot]
    return [[constants] if constants else [], *options, blocks]


def constants_of(launches: Sequence[LaunchSite]) -> dict[str, list[int]]:
    """Return the values that each of the kernel's own flags and integers has in these launches."""
    found: dict[str, list[int]] = {}
    for values in (each for launch in launches for each in (launch.passed, *launch.configurations)):
        for name in (each for each in values if each not in OPTIONS):
            found.setdefault(name, []).append(values[name])
    return found


def _names(launches: Sequence[LaunchSite]) -> list[str]:
    return list(dict.fromkeys(launch.kernel for launch in launches))


def _combine(earlier: Changes, later: Changes) -> Changes:
    """Add changes to earlier ones. Of two that set the same thing, the later is kept."""

    def key(change: Change) -> tuple[object, ...]:
        return change.kind, change.kernel, change.file, change.line, change.kind != "drop" and change.name

    return tuple({key(change): change for change in (*earlier, *later)}.values())


def _drop(launch: LaunchSite, trial: Trial) -> Change | None:
    """Drop the autotune configurations that fail.

    Where one argument tells those from the ones that work, all configurations with their values of it go.
    """
    own = [kernel for kernel in trial.result.kernels if kernel.name == launch.kernel and kernel.tuned]
    failing = _positions(launch, [each for each in own if STANDING[each.verdict] == "fails" and not each.skipped])
    if not failing:
        return None
    place = (launch.kernel, launch.kernel_file, launch.kernel_line)
    failing.update(*(each.dropped for each in trial.changes if (each.kernel, each.file, each.line) == place))
    working = _positions(launch, [each for each in own if STANDING[each.verdict] == "holds"]) - failing
    configurations = launch.configurations
    rules = []
    for name in sorted(set.intersection(*map(set, configurations))):
        values = {configurations[position][name] for position in failing}
        dropped = {position for position, each in enumerate(configurations) if each[name] in values}
        if not dropped & working and len(dropped) < len(configurations):
            rules.append((len(dropped), len(values), name, dropped))
    *_, name, dropped = min(rules, default=("", failing))
    return Change("drop", name, 0, *place, tuple(sorted(dropped))) if len(dropped) < len(configurations) else None


def _positions(launch: LaunchSite, kernels: Sequence[Kernel]) -> set[int]:
    return {
        position
        for position, values in enumerate(launch.configurations)
        for kernel in kernels
        if all(kernel.config.get(name, value) == value for name, value in values.items())
    }


def _options(launches: Sequence[LaunchSite], failure: Failure, result: Result) -> Iterator[Candidate]:
    """Yield other values of `num_warps` and `num_stages` in turn, each with its nearest values first."""
    used = {**_DEFAULTS, **launches[0].passed, **next(iter(launches[0].configurations), {})}
    if failure.config and (failure.kernel == launches[0].kernel or launches[0].is_flex):
        used |= {name: value for name, value in failure.config.items() if isinstance(value, int)}
    warps, stages = used["num_warps"], used["num_stages"]
    other_warps = sorted(set(_WARPS) - {warps}, key=lambda each: (max(each / warps, warps / each), each))
    other_stages = [*range(min(stages - 1, 4), 0, -1), *([] if result.verdict == "out-of-resources" else [stages + 1])]
    for pair in zip_longest(other_warps, other_stages):
        for name, value in zip(_DEFAULTS, pair, strict=True):
            if value:
                yield Candidate(_setting(launches, name, value), f"{launches[0].kernel} {name} {value > used[name]}")


def _unspecialised(launches: Sequence[LaunchSite], kinds: Sequence[int]) -> Iterator[Candidate]:
    """Stop specialising all arguments that are 1, or all multiples of 16. The search takes back the needless ones."""
    place = launches[0].kernel, launches[0].kernel_file, launches[0].kernel_line
    for kind in kinds:
        names = dict.fromkeys(name for each in launches for name, own in each.specialised.items() if own == kind)
        if names:
            yield Candidate(tuple(Change("general", name, 0, *place) for name in names))


def _tiles(flex: LaunchSite) -> Iterator[Candidate]:
    _, names, each_sizes = _FLEX[flex.kernel]
    for sizes in each_sizes:
        yield Candidate(tuple(Change("flex", *pair) for pair in zip(names, sizes, strict=True)), f"{flex.kernel} tiles")


def _sizes(launches: Sequence[LaunchSite]) -> Iterator[Candidate]:
    """Yield a half and a quarter of each power of two. One that the grid does not follow may be the data's size."""
    for divisor in (2, 4):
        for name, sizes in constants_of(launches).items():
            if min(sizes).bit_count() == 1 and (size := min(sizes) // divisor) >= SMALLEST_BLOCK:
                follows = all(name in launch.blocks for launch in launches)
                yield Candidate(_setting(launches, name, size), f"{launches[0].kernel} {name}", not follows)


def _flags(launches: Sequence[LaunchSite]) -> Iterator[Candidate]:
    for name, values in constants_of(launches).items():
        for value in dict.fromkeys(each for each in values if isinstance(each, bool)):
            yield Candidate(_setting(launches, name, not value), is_long_shot=True)


def _is_lowered(launch: LaunchSite, name: str, value: int) -> bool:
    """Return whether the call passes a higher number. A limit then spares the callers that pass a lower one."""
    return not isinstance(value, bool) and name in launch.given and value < launch.passed.get(name, 0)


def _setting(launches: Sequence[LaunchSite], name: str, value: int) -> Changes:
    if launches[0].is_flex:
        return (Change("flex", _FLEX[launches[0].kernel][0] + name, value),)
    changes = (
        Change("configurations", name, value, each.kernel, each.kernel_file, each.kernel_line)
        if any(name in values for values in each.configurations)
        else Change("argument", name, value, each.kernel, each.file, each.line, at_most=_is_lowered(each, name, value))
        for each in launches
    )
    return tuple(dict.fromkeys(changes))
