"""Tells which launches of one case are the same launch on different releases.

Most have the same record everywhere. But a program may choose a kernel's source, its constants or its options by
Triton's version, and releases differ in the stages that an autotuner's configuration has by default.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from triton_compat.core.wording import listed
from triton_compat.harness.protocol.launches import Launch

Records = Mapping[str, Launch]  # of one launch, by environment


def counterpart(launch: Launch, environment: str, known: Iterable[Records]) -> int | None:
    """Return the place among `known` of the launch that this one is on `environment`, if it is there."""
    ranked = [
        (rank, place)
        for place, records in enumerate(known)
        if environment not in records or records[environment].id == launch.id
        for other in records.values()
        if (rank := _unlikeness(launch, other)) is not None
    ]
    return min(ranked)[1] if ranked else None


def why_inexact(one: Launch, other: Launch) -> str | None:
    """Say why two records of one launch may rightly give different results."""
    if differing := differing_values(one, other):
        return f"they were launched with other values of {listed(differing)}"
    if one.grid != other.grid:
        return "they were launched on other grids"
    functions = [[text for text in each.definitions if "def " in text] for each in (one, other)]
    return "the kernel's source is not the same on both" if functions[0] != functions[1] else None


def differing_values(one: Launch, other: Launch) -> list[str]:
    """Return the parameters that both have, that are not tensors, and whose values differ."""
    ours, theirs = one.values, other.values
    return [
        name
        for name in one.parameters
        if name in ours and name in theirs and ours[name] != theirs[name]
        if "make_tensor(" not in ours[name]
    ]


def _unlikeness(launch: Launch, other: Launch) -> int | None:
    """Rank how unlike two records are, or return None if they are of different launches.

    What Inductor writes under one name may do other work on another release.
    """
    if launch.id == other.id:
        return 0
    same_tensors = (launch.name, launch.storages, launch.views) == (other.name, other.storages, other.views)
    if not same_tensors or launch.generated or launch.gaps or other.gaps:
        return None
    differing = differing_values(launch, other)
    if launch.tuning or other.tuning:
        same_warps = launch.keywords.get("num_warps") == other.keywords.get("num_warps")
        return 1 + (launch.keywords != other.keywords) if same_warps and not differing else None
    return 1 + bool(differing) if set(differing) <= {*launch.constants, *other.constants} else None
