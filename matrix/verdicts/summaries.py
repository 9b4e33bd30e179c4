"""Sums up a launch for the view by kernel: where it is made, with what, and what came of it."""

from __future__ import annotations

import re

from triton_compat.core.model import GENERATED, LaunchOutcome, LaunchSummary, Mode, Result
from triton_compat.core.wording import first_line, listed
from triton_compat.harness.protocol.launches import Launch

_TENSOR = re.compile(r"make_tensor\((?:torch\.)?([\w.]+), \((.*?),?\)")
_MOST_TENSORS = 4
_NOT_COMPARED = "It ran, and was compared with nothing"


def as_observed(launch: Launch, mode: Mode) -> LaunchSummary:
    """Sum up a launch that was only seen, and not tried."""
    if launch.failed:
        return _summary(launch, "failed")
    is_run = mode != "compile" and not launch.ahead
    return _summary(launch, "unjudged", _NOT_COMPARED) if is_run else _summary(launch, "compiled")


def as_tried(launch: Launch, result: Result) -> LaunchSummary:
    """Sum up a launch from the result that it has as a case of its own."""
    text = result.failure.message if result.failure else next(iter(result.notes), "")
    if result.standing == "fails":
        return _summary(launch, "wrong" if result.verdict == "wrong" else "failed", text)
    if result.standing == "unknown":
        return _summary(launch, "unjudged", text)
    if result.verdict == "compiled":
        return _summary(launch, "compiled")
    if result.verdict == "drifted":
        return _summary(launch, "drifted", text)
    is_compared = result.launches is not None and result.launches.compared
    return _summary(launch, "agrees", text) if is_compared else _summary(launch, "unjudged", _NOT_COMPARED)


def file_of(launch: Launch) -> str:
    place = launch.defined_at or launch.site
    return GENERATED if launch.generated else place.file if place else "unknown"


def _summary(launch: Launch, outcome: LaunchOutcome, text: str = "") -> LaunchSummary:
    site = f"{launch.site.file}:{launch.site.line}" if launch.site and not launch.generated else ""
    calls = launch.calls + launch.other_calls
    return LaunchSummary(launch.name, file_of(launch), _arguments(launch), outcome, site, calls, first_line(text, 500))


def _arguments(launch: Launch) -> str:
    """Name what a reader knows a launch by: its kinds of tensor, and the values that are compiled in."""
    given = launch.values
    tensors = dict.fromkeys(f"{dtype}[{shape}]" for each in given.values() for dtype, shape in _TENSOR.findall(each))
    fixed = [name for name in given if name in launch.constants or name not in launch.parameters]
    parts = listed(tensors, _MOST_TENSORS), ", ".join(f"{name}={first_line(given[name], 40)}" for name in fixed)
    return "; ".join(filter(None, parts))
