"""Finds the launch of a kernel's old version that does the same work as a new launch, for `--against`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from triton_compat.core.wording import listed
from triton_compat.harness.protocol.launches import Launch, View
from triton_compat.matrix.launches.pairing import differing_values
from triton_compat.matrix.launches.places import case_of


def old_version(new: Launch, recorded: Sequence[Launch]) -> tuple[Launch, str | None] | None:
    """Return the old launch, set to use the new one's storages, and why it may rightly give another result.

    Tensors must have the same layouts. They are paired by the names of their parameters, or else by their order. Each
    version keeps its own scalars, since the edit may have changed what the caller passes.
    """
    named = [each for each in recorded if each.name == new.name and each.kernel and not each.gaps and not each.ahead]
    candidates = [each for each in named if case_of(each) == case_of(new)] or named
    fitting = [(old, views) for old in candidates if not old.failed and (views := _paired(old, new)) is not None]
    if not fitting:
        return None
    old, views = min(fitting, key=lambda each: (len(differing_values(each[0], new)), -each[0].calls))
    reasons = []
    if [view.name for view in views] != [view.name for view in old.views]:
        reasons.append("their tensors have other names, and were paired by their order")
    if differing := differing_values(old, new):
        reasons.append(f"they were launched with other values of {listed(differing)}")
    renamed = [replace(view, name=own.name) for view, own in zip(views, old.views, strict=True)]
    launch = replace(old, storages=new.storages, views=renamed)
    return launch, " and ".join(reasons) or None


def _paired(old: Launch, new: Launch) -> list[View] | None:
    """Return the new launch's views in the order of the old one's, or None if their layouts differ."""
    views = list(new.views)
    if sorted(view.name for view in views) == sorted(view.name for view in old.views):
        order = [view.name for view in old.views]
        views.sort(key=lambda view: order.index(view.name))
    return views if [view.layout for view in views] == [view.layout for view in old.views] else None
