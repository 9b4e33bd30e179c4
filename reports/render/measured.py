"""Says how many numbers and times were compared, and which of them moved."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from triton_compat.core.model import Output, Result, Results
from triton_compat.core.wording import counted, percent
from triton_compat.reports.analysis.drift import IN_BASELINE
from triton_compat.reports.render.by_kernel import compared, judged
from triton_compat.reports.render.labels import names

OUTCOMES = {
    "agrees": "agree",
    "drifted": "drifted",
    "wrong": "wrong",
    "unjudged": "not judged",
    "failed": "failed to compile or run",
    "compiled": "compiled, and not run",
}


class Movement(NamedTuple):
    size: float
    result: Result
    text: str


def has_moved(output: Output) -> bool:
    """Tell whether an output is within tolerance, yet further from the anchor's than rounding and noise explain."""
    return output.within and output.has_drifted


def anchored(results: Results) -> list[Output]:
    return [each for result in results.results for each in result.outputs if each.anchor is not None]


def of_numbers(results: Results) -> str:
    """Say what came of comparing numbers. A launch or an output counts once in each cell."""
    launches = judged(results.results)
    outputs = anchored(results)
    sentences = []
    if compared(launches) or launches["unjudged"]:
        rest = f"; {launches['unjudged']:,} could not be judged" if launches["unjudged"] else ""
        drifted, wrong = launches["drifted"], launches["wrong"]
        sentences.append(f"Launches: {compared(launches):,} compared, {drifted:,} drifted, {wrong:,} wrong{rest}.")
    if outputs:
        moved, same = sum(map(has_moved, outputs)), sum(bool(each.identical) for each in outputs)
        sentences.append(f"Outputs: {len(outputs):,} compared, {moved:,} drifted, {same:,} identical bit for bit.")
    if sentences:
        if failing := sum(result.own_verdict == "wrong" for result in results.results):
            cells = counted(failing, "cell")
            sentences.append(f"Apart from these comparisons, {cells} failed a check or overran a tensor.")
        return " ".join(sentences)
    if all(result.mode == "compile" for result in results.results):
        return "Drift was not measured, since no kernel ran."
    return "Drift was not measured: that takes a second release or a baseline."


def of_times(results: Results) -> str:
    """Say why there are no totals of time, if there are none."""
    if results.speeds:
        return ""
    if any(timing.compared for result in results.results for timing in result.timings):
        return "Only what `compare` times was compared. Each kernel's time takes a second release in the same run."
    if all(result.mode != "gpu" for result in results.results):
        return "Speed was not measured, since no kernel ran on a GPU."
    return "No time was compared: that takes a second release."


def drifts(results: Results) -> list[Movement]:
    """Return what drifted, the largest first."""
    called = _names(results)

    def moved(result: Result) -> Iterator[Movement]:
        for each in result.outputs:
            if each.drift is not None and each.drift_allowed is not None and each.drift > each.drift_allowed:
                origin, allowed = called.get(str(each.anchor), each.anchor), percent(each.drift_allowed)
                text = f"{each.name} moved by {percent(each.drift)} from {origin}; rounding and noise explain {allowed}"
                yield Movement(each.drift, result, text)
        yield from (Movement(each.distance, result, each.message) for each in result.found("drifted"))

    found = (each for result in results.results if result.verdict == "drifted" for each in moved(result))
    return sorted(found, key=lambda each: -each.size)


def slowdowns(results: Results) -> list[Movement]:
    """Return the slowdowns of what `compare` times, the largest first, in cells with no compared kernel."""
    called, found = _names(results), []
    for result in (each for each in results.results if not any(time.before for time in each.times)):
        for each in result.timings:
            if each.slower_than and each.slowdown:
                faster = called.get(each.slower_than, each.slower_than)
                text = (
                    f"{each.name} takes {each.seconds * 1e6:,.0f} µs, {each.slowdown:.2f} times as long as on {faster}"
                )
                where = f", mostly in {each.kernel}" if each.kernel else ""
                found.append(Movement(each.slowdown, result, text + where))
    return sorted(found, key=lambda each: -each.size)


def _names(results: Results) -> dict[str, str]:
    named = names(results.environments).items()
    return {key + mark: f"{name}{mark}" for key, name in named for mark in ("", IN_BASELINE)}
