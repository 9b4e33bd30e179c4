"""Finds jumps, which are the compiler's signs that a working kernel is likely to cost more than on the release before.

Only a GPU gives a time. A rise in registers is no such sign, since it predicts little of the time.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from triton_compat.core import binaries
from triton_compat.core.architectures import ARCHITECTURES
from triton_compat.core.model import STANDING, Kernel, Result, Results, config_text
from triton_compat.core.ordering import environments_in_order
from triton_compat.core.wording import listed
from triton_compat.reports.analysis import speed
from triton_compat.reports.analysis.slowdown import precedes

_MOST_CONSTANTS = 5  # of a configuration; its blocks and options come last
_GENERATED = re.compile(r"triton_([a-z]{3}_|$|_)")  # Inductor's kernels, whose names change with torch
# These costs only rank the jumps. They are on the scale of `binaries.KernelDifference.cost`.
_LOST_KERNEL, _NEW_KERNEL, _LARGE, _SLOW_TO_COMPILE = 2.0, 0.02, 0.05, 0.01
_TUNED = 0.25  # a tuned kernel's cost counts this much, since its autotuner may choose another configuration


class Jump(NamedTuple):
    result: Result
    kernel: str
    cost: float
    text: str


def apply(results: Results) -> None:
    """Note each jump in its cell, and list the costliest of each kernel and column. No verdict changes."""
    for result in results.results:
        result.forget("jump")
    costliest: dict[tuple[str, str, str], str] = {}
    for jump in sorted(_jumps(results), key=lambda each: -each.cost):
        jump.result.remark("jump", f"Jump: {jump.text}")
        costliest.setdefault((jump.kernel, jump.result.environment, jump.result.target), f"{jump.text}.")
    results.jumps = list(dict.fromkeys(costliest.values()))


def _jumps(results: Results) -> Iterator[Jump]:
    """Compare each kernel with itself in the same case, on the newest earlier release where it works."""
    newest_first, names = environments_in_order(results)[::-1], speed.names(results)
    earlier = {one.id: [other.id for other in newest_first if precedes(other, one)] for one in newest_first}
    rows: dict[tuple[str, str, str], dict[str, Result]] = defaultdict(dict)
    for result in results.results:
        if result.mode != "interpret":
            rows[result.case, result.target, result.mode][result.environment] = result
    for row in (row for row in rows.values() if len(row) > 1):
        kernels = {environment: _working(result) for environment, result in row.items()}
        for environment, result in row.items():
            before = [each for each in earlier[environment] if each in row]
            for other in [each for each in before if _is_whole(row[each]) and _is_whole(result)][:1]:
                yield from _other_kernels(result, row[other], names)
            for key, kernel in kernels[environment].items():
                for other in [each for each in before if key in kernels[each]][:1]:
                    yield from _other_binary(result, kernel, kernels[other][key], names[environment], names[other])


def _other_kernels(result: Result, earlier: Result, names: dict[str, str]) -> Iterator[Jump]:
    """Yield the kernels that only one of two cells launches.

    A library that cannot import its fast path often goes on without it.
    """
    now, then = ({each.name for each in it.kernels if not _GENERATED.match(each.name)} for it in (result, earlier))
    for only, cost, (one, other) in (
        (then - now, _LOST_KERNEL, (earlier, result)),
        (now - then, _NEW_KERNEL, (result, earlier)),
    ):
        if only:
            where = f"on {names[one.environment]}, and not on {names[other.environment]}"
            yield Jump(result, min(only), cost, f"{result.case} launches {listed(sorted(only), 3)} {where}")


def _other_binary(result: Result, now: Kernel, before: Kernel, name: str, earlier: str) -> Iterator[Jump]:
    """Yield what has changed in a kernel's binary. Where its time was measured, no sign of a slowdown is needed."""
    is_timed = any(each.kernel == now.name and each.before and not each.unclear for each in result.times)
    found = [each for each in binaries.differences(before, now) if each.cost and not is_timed]
    found += [*_shared_memory(now, before, result.target), *_compile_time(now, before)]
    if found:
        config = config_text(dict(list(now.config.items())[-_MOST_CONSTANTS:]))
        what = ", ".join(each.text for each in found)
        cost = sum(each.cost for each in found) * (_TUNED if now.tuned else 1)
        yield Jump(
            result, now.name, cost, f"From {earlier} to {name}, {now.name} has {what} ({result.target}, {config})"
        )


def _shared_memory(now: Kernel, before: Kernel, target: str) -> Iterator[binaries.KernelDifference]:
    """Yield a rise of a quarter in shared memory, if the kernel then needs over a third of the limit.

    Few blocks fit at once from there on, and a smaller card may refuse the kernel.
    """
    limit, new, old = ARCHITECTURES.get(target), now.shared_bytes, before.shared_bytes
    if limit and new and old is not None and new > limit.shared_bytes / 3 and new >= 1.25 * old:
        text = f"{new:,} bytes of shared memory in place of {old:,}, of at most {limit.shared_bytes:,}"
        yield binaries.KernelDifference("shared memory", text, _LARGE)


def _compile_time(now: Kernel, before: Kernel) -> Iterator[binaries.KernelDifference]:
    """Yield a compile time that has tripled, and has also risen by 2 seconds."""
    new, old = now.compile_seconds, before.compile_seconds
    if new and old is not None and new >= max(3 * old, old + 2):
        yield binaries.KernelDifference(
            "compile time", f"a compile time of {new:.1f} s in place of {old:.1f}", _SLOW_TO_COMPILE
        )


def _is_whole(result: Result) -> bool:
    """Tell whether a cell has every kernel that its case launches there."""
    return (result.standing == "holds" and not result.stopped) or (bool(result.idle) and result.verdict != "skipped")


def _working(result: Result) -> dict[object, Kernel]:
    """Return the cell's kernels that hold. One that no longer fits is a failure already."""
    return {speed.kernel_key(kernel): kernel for kernel in result.kernels if STANDING[kernel.verdict] == "holds"}
