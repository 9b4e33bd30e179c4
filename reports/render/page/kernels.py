"""Describes the view by kernel for the scripts: a few words for each cell, and the launches behind each row."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, NamedTuple, get_args

from triton_compat.core.model import GENERATED, STANDING, LaunchOutcome, LaunchSummary, LaunchTime, Mode, Result
from triton_compat.core.wording import counted
from triton_compat.reports.analysis import speed
from triton_compat.reports.render import labels
from triton_compat.reports.render.by_kernel import KernelCell, KernelRow, compared
from triton_compat.reports.render.grid import Grid
from triton_compat.reports.render.speed import duration

_SEVERITY = {outcome: rank for rank, outcome in enumerate(get_args(LaunchOutcome))}
_MOST_REASONS = 3  # of one launch


class State(NamedTuple):
    look: str  # the verdict whose colour and symbol it borrows
    word: str
    detail: str = ""


def in_order(rows: list[KernelRow], grid: Grid) -> list[KernelRow]:
    """Put first the kernels that fail, then those that drift or lose time, and then the user's own."""

    def rank(row: KernelRow) -> tuple[object, ...]:
        looks = {_state(cell, column.platform.mode).look for cell, column in zip(row.cells, grid.columns, strict=True)}
        totals = [speed.total(cell.times) for cell in row.cells]
        loss = max([0.0, *(each.rise for each in totals if each.is_clear)])
        fails = any(labels.MARKS[look].standing == "fails" for look in looks)
        seconds = max((_seconds(cell.times) for cell in row.cells), default=0.0)
        rest = row.file == GENERATED, "partial" not in looks, -seconds, row.file, row.name
        return not fails, "drifted" not in looks, -loss, *rest

    return sorted(rows, key=rank)


def describe_kernels(rows: list[KernelRow], grid: Grid) -> list[dict[str, Any]]:
    """Describe the rows as they look before one is opened."""

    def described(cell: KernelCell, mode: Mode) -> list[object]:
        return [*_state(cell, mode), *_time(cell.times), sorted(cell.outcomes)]

    modes = [column.platform.mode for column in grid.columns]
    return [
        {"name": row.name, "file": row.file, "cases": row.cases, "cells": list(map(described, row.cells, modes))}
        for row in rows
    ]


def describe_unexplained(cells: list[Result]) -> State | None:
    """Describe the cells of one column that no kernel accounts for."""
    if failing := [cell for cell in cells if cell.standing == "fails"]:
        rest = len(cells) - len(failing)
        return State("error", f"{len(failing):,} failed", f"{rest:,} unknown" if rest else "")
    return State("partial", f"{len(cells):,} unknown") if cells else None


def opened(row: KernelRow) -> list[dict[str, Any]]:
    """Describe what a row opens to. Launches that look alike are one line, with the worst outcome in each column."""
    lines: dict[tuple[str, str], dict[int, list[LaunchSummary]]] = defaultdict(lambda: defaultdict(list))
    for at, cell in enumerate(row.cells):
        for launch in (each for part in cell.parts for each in part.launches):
            lines[launch.site, launch.arguments][at].append(launch)
    return [
        {"site": site, "arguments": arguments, "columns": {at: _line(own) for at, own in columns.items()}}
        for (site, arguments), columns in lines.items()
    ]


def _line(launches: list[LaunchSummary]) -> dict[str, Any]:
    ordered = sorted(launches, key=lambda each: -_SEVERITY[each.outcome])
    return {
        "outcomes": Counter(each.outcome for each in ordered),
        "calls": sum(each.calls for each in launches),
        "texts": list(dict.fromkeys(each.text for each in ordered if each.text))[:_MOST_REASONS],
    }


def _state(cell: KernelCell, mode: Mode) -> State:
    """Put a cell into words. Only a kernel of which every launch was judged gets the tick."""
    outcomes = cell.outcomes
    judged, ran = compared(outcomes), compared(outcomes) + outcomes["unjudged"]
    share = f"{judged:,} of {ran:,} judged" if ran else ""
    if failure := cell.failure:
        return State(failure, failure, f"{outcomes['wrong']:,} of {counted(ran, 'launch')}" * bool(outcomes["wrong"]))
    if not cell.parts:
        return State(labels.ABSENT, "not reached" if cell.lacking else "not launched")
    if cell.may_fail:
        return State("partial", "may fail")
    if doubts := cell.unexplained("wrong", "flaky") if outcomes["unjudged"] else 0:
        return State("partial", "may be wrong", f"in {counted(doubts, 'failing case')}")
    if cell.lacking:
        return State("partial", "partial", f"unknown in {counted(cell.lacking, 'case')}")
    if outcomes["drifted"]:
        return State("drifted", "drifted", share)
    if doubts := cell.unexplained("drifted"):
        return State("drifted", "may drift", f"in {counted(doubts, 'drifted case')}")
    skipped = sum(each.skipped and STANDING[each.verdict] == "fails" for it in cell.parts for each in it.binaries)
    skips = "the autotuner skips a failure" if skipped else ""
    if judged and judged == ran:
        return State("passed", "agrees", skips or share)
    return State("compiled", "ran" if ran or mode == "interpret" else "compiles", skips or share)


def _time(times: list[LaunchTime]) -> tuple[str, str]:
    """Return the change of time in words, or else the time itself, and whether it is `slower` or `faster`."""
    against = [each for each in times if each.against]
    if not against:
        return duration(_seconds(times)) if times and all(each.seconds for each in times) else "", ""
    total = speed.total(against)
    tone = "" if not total.is_clear else "slower" if total.rise > 0 else "faster"
    if not total.before or (not tone and any(each.unclear for each in against)):
        return "time unclear", ""
    part = ", in part" if any(each.before is None for each in times) else ""
    return (speed.change(total) if total.margin else "same binary") + part, tone


def _seconds(times: list[LaunchTime]) -> float:
    return sum(each.runs * (each.seconds or 0.0) for each in times)
