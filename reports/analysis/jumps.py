"""Jumps: a kernel that still compiles, but takes much more of something than on the release before."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from triton_compat.core.model import STANDING, Kernel, Result, Results, config_text
from triton_compat.core.ordering import describe, environments_in_order
from triton_compat.reports.analysis.slowdown import precedes

_MOST_CONSTANTS = 5  # of a configuration; its blocks and options come last


class Measure(NamedTuple):
    field: str  # of a `Kernel`
    title: str
    factor: float  # a jump is at least this many times as much,
    step: float  # and at least this much more
    unit: str  # a format


MEASURES = (
    Measure("shared_bytes", "shared memory", 1.25, 4096, "{:,} bytes"),
    Measure("spills", "spills", 2, 32, "{:,} words"),
    Measure("compile_seconds", "compile time", 3, 2, "{:.1f} s"),
)


class Jump(NamedTuple):
    result: Result
    subject: tuple[str, str, str]  # the measure, the kernel's name and the environment
    size: float  # in steps
    text: str


def apply(results: Results) -> None:
    """Note each jump in its cell, and list the largest of each measure, kernel and environment. No verdict changes."""
    for result in results.results:
        result.forget("jump")
    largest: dict[tuple[str, str, str], str] = {}
    for jump in sorted(_jumps(results), key=lambda each: -each.size):
        jump.result.remark("jump", f"Jump: {jump.text}")
        largest.setdefault(jump.subject, f"{jump.text}.")
    results.jumps = list(largest.values())


def _jumps(results: Results) -> Iterator[Jump]:
    """A kernel is compared with itself in the same case, on the newest earlier release that has that measure."""
    newest_first = environments_in_order(results)[::-1]
    names = {each.id: describe(each) for each in newest_first}
    earlier = {one.id: [other.id for other in newest_first if precedes(other, one)] for one in newest_first}
    rows: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
    for result in results.results:
        if result.kernels:
            rows[result.case, result.target, result.mode].append(result)
    for row in (row for row in rows.values() if len(row) > 1):
        kernels = {result.environment: _working(result) for result in row}
        for result in row:
            before = [each for each in earlier[result.environment] if each in kernels]
            for key, kernel in kernels[result.environment].items():
                rivals = [(names[each], kernels[each][key]) for each in before if key in kernels[each]]
                yield from _compare(result, names[result.environment], kernel, rivals)


def _compare(result: Result, name: str, kernel: Kernel, rivals: list[tuple[str, Kernel]]) -> Iterator[Jump]:
    for field, title, factor, step, unit in MEASURES:
        figures = ((rival, getattr(other, field)) for rival, other in rivals)
        rival, before = next((each for each in figures if each[1] is not None), ("", None))
        now = getattr(kernel, field)
        if now and before is not None and now >= max(factor * before, before + step):
            rise = f"from {unit.format(before)} on {rival} to {unit.format(now)} on {name}"
            config = config_text(dict(list(kernel.config.items())[-_MOST_CONSTANTS:]))
            text = f"The {title} of {kernel.name} rose {rise} ({result.target}, {config})"
            yield Jump(result, (field, kernel.name, name), (now - before) / step, text)


def _working(result: Result) -> dict[object, Kernel]:
    """One that no longer fits is a failure already."""
    kernels = (kernel for kernel in result.kernels if STANDING[kernel.verdict] == "holds")
    return {(kernel.name, kernel.signature, *kernel.config.items()): kernel for kernel in kernels}
