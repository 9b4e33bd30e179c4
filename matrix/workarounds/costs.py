"""Works out what a change costs: by the kernels' time on a GPU, and by the signs of their binaries without one."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from triton_compat.core.architectures import maker
from triton_compat.core.binaries import KernelDifference, differences
from triton_compat.core.model import Kernel, Result
from triton_compat.matrix.workarounds import switches
from triton_compat.matrix.workarounds.trials import Trial

# Times within this ratio count as equal, and the signs decide, since trials that run side by side disturb each other.
_AS_FAST = 1.05
_DEFAULT_STAGES = {"nvidia": 3, "amd": 2}


class CostReference(NamedTuple):
    """Holds a result of the case in which the kernel that a change is for has not been changed."""

    where: str  # such as "on 3.2.0"
    result: Result


def seconds_in(result: Result, kernels: Collection[str] | None = None) -> float | None:
    """Return the time of all runs of these kernels, or of all kernels. It is None unless each launch has a time."""
    times = [each for each in result.times if kernels is None or each.kernel in kernels]
    timed = [each.runs * each.seconds for each in times if each.seconds]
    return sum(timed) if timed and len(timed) == len(times) else None


def losses(result: Result, others: Sequence[Result]) -> dict[str, list[KernelDifference]]:
    """Return, for each kernel that the others have a binary of, the signs that it is slower than the best of those."""
    found: dict[str, list[KernelDifference]] = {}
    for before in (kernel for other in others for kernel in other.kernels if _has_binary(kernel)):
        signs = [[each for each in differences(before, now) if each.cost] for now in _counterparts(before, result)]
        if signs:
            found[before.name] = max(found.get(before.name, []), min(signs, key=_total), key=_total)
    return found


def reductions(result: Result, before: Result, kernel: str) -> dict[str, tuple[int, int]]:
    """Return the kernel's stages and sizes that are now lower, each as it was and as it is. No sign prices those."""
    found = {}
    old, new = _values(before, kernel), _values(result, kernel)
    for name in (each for each in old if each in new and each != "num_warps"):
        was = max(old[name] - new[name], default=0)
        if lower := {each for each in new[name] if each < was}:
            found[name] = was, max(lower - old[name] or lower)
    return found


def _values(result: Result, kernel: str) -> dict[str, set[int]]:
    found: dict[str, set[int]] = {}
    default = {"num_stages": _DEFAULT_STAGES[maker(result.target)]}
    for config in (default | each.config for each in result.kernels if each.name == kernel):
        for name, value in config.items():
            if type(value) is int:
                found.setdefault(name, set()).add(value)
    return found


def cost(trial: Trial, others: Sequence[Result]) -> float:
    """Estimate the share of their time that the change adds to the kernels."""
    return sum(map(_total, losses(trial.result, others).values())) + switches.cost(trial.changes)


def ranked(trials: Sequence[Trial], references: Sequence[CostReference]) -> list[Trial]:
    """Sort the trials by their cost.

    Of two that cost the same, the earlier stays first, as it is the smaller change.
    """
    others = [each.result for each in references] + [each.result for each in trials]
    by_signs = sorted(trials, key=lambda each: cost(each, others))
    seconds = {each.changes: seconds_in(each.result) or 0.0 for each in trials if each.result.standing == "holds"}
    if len(seconds) < len(trials) or not all(seconds.values()):
        return by_signs
    return sorted(by_signs, key=lambda each: max(seconds[each.changes], _AS_FAST * min(seconds.values())))


def slowness(trial: Trial, kernels: Collection[str], others: Sequence[Result]) -> float | None:
    """Return the time of these kernels, as a multiple of the least that they take in the others."""
    now, before = seconds_in(trial.result, kernels), [seconds_in(each, kernels) for each in others]
    return now / min(filter(None, before)) if now and any(before) else None


def is_free(trial: Trial, kernels: Collection[str], references: Sequence[CostReference]) -> bool:
    """Return whether these kernels were seen to lose nothing by the change, so that no other need be tried."""
    others = [each.result for each in references]
    if trial.result.mode == "gpu" and trial.result.standing == "holds":
        return (slowness(trial, kernels, others) or math.inf) <= _AS_FAST
    return set(kernels) <= losses(trial.result, others).keys() and not cost(trial, others)


def _counterparts(before: Kernel, result: Result) -> list[Kernel]:
    """Return the binaries that now do this kernel's work. An autotuner may choose any of its own, so all count."""

    def distance(now: Kernel) -> tuple[bool, int]:
        differing = sum(now.config.get(name) != value for name, value in before.config.items())
        return now.signature != before.signature, 0 if now.tuned else differing

    same = [each for each in result.kernels if each.name == before.name and _has_binary(each) and not each.failure]
    return [each for each in same if distance(each) == min(map(distance, same))]


def _has_binary(kernel: Kernel) -> bool:
    return kernel.code is not None or kernel.spills is not None


def _total(signs: Sequence[KernelDifference]) -> float:
    return sum(each.cost for each in signs)
