"""Puts the totals of time into words, for the terminal, the page and the summary alike."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from triton_compat.core.model import KernelSpeed, Results, Speed
from triton_compat.core.wording import counted, listed
from triton_compat.reports.analysis import speed

_MOST_CHANGES = 3  # of one binary
_LEAST_COMPILE_SECONDS = 0.5


class Account(NamedTuple):
    """An account tells of one environment's time in kernels."""

    speed: Speed
    headline: str
    kernels: list[tuple[KernelSpeed, str]]


def accounts(results: Results) -> list[Account]:
    called, several = speed.names(results), len({each.target for each in results.speeds}) > 1
    return [
        Account(
            each,
            " ".join(_headline(each, called[each.environment] + f" for {each.target}" * several, called)),
            [(kernel, _line(kernel, each)) for kernel in each.kernels],
        )
        for each in results.speeds
    ]


def duration(seconds: float) -> str:
    scale, unit = next((each for each in ((1, "s"), (1e3, "ms")) if seconds * each[0] >= 1), (1e6, "µs"))
    return f"{float(f'{seconds * scale:.3g}'):,g} {unit}"


def _headline(own: Speed, name: str, called: dict[str, str]) -> Iterator[str]:
    where = speed.where(own.against[0], called)
    if not own.launches:
        yield f"Time in kernels on {name} is unknown."
    elif own.unclear and not own.is_clear and own.margin > own.before / 10:
        yield f"Time in kernels on {name} is unclear."
    else:
        size = speed.change(own) if own.margin else "the same binaries"
        yield (
            f"Time in kernels on {name}: {size} ({duration(own.seconds)} against {duration(own.before)} {where},"
            f" over {counted(own.launches, 'distinct launch')})."
        )
    if others := [called.get(each, each) for each in own.against[1:]]:
        yield f"What fails {where} is compared with {listed(others)}."
    alone = {"no earlier release can run them" if own.alone > 1 else "no earlier release can run it": own.alone}
    for counts, verb in ((own.unclear, "unclear"), (own.untimed | (alone if own.alone else {}), "left out")):
        if counts:
            count = sum(counts.values())
            because = f"{'mostly ' * (len(counts) > 1)}because {next(iter(counts))}"
            yield f"{counted(count, 'launch')} {'is' if count == 1 else 'are'} {verb}, {because}."
    if max(own.compile_seconds, own.compile_before) >= _LEAST_COMPILE_SECONDS:
        yield f"Compiling takes {own.compile_seconds:,.1f} s against {own.compile_before:,.1f} s."


def _line(kernel: KernelSpeed, whole: Speed) -> str:
    """Return the rest of a sentence that begins with the kernel's name."""
    share = f"{'adds' if kernel.rise > 0 else 'saves'} {100 * abs(kernel.rise) / whole.before:,.1f}% of the total"
    changes = f" It has {', '.join(kernel.changes[:_MOST_CHANGES])}." if kernel.changes else ""
    return f"takes {speed.ratio(kernel)}, which {share}.{changes}"
