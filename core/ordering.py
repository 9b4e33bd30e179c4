"""Decides in which order environments and targets are shown, and what they are called."""

from __future__ import annotations

import re

from packaging.version import InvalidVersion, Version

from triton_compat.core.model import Environment, Results

KINDS = ("release", "nightly", "fork", "wheel")


def environments_in_order(results: Results) -> list[Environment]:
    """Sort the environments: releases by version, then nightlies by date, then forks and wheels."""
    return sorted(results.environments, key=lambda each: (age(each), _version(each.torch), each.column, each.id))


def targets_in_order(results: Results) -> list[str]:
    return sorted({result.target for result in results.results}, key=_naturally)


def age(environment: Environment) -> tuple[int, str, str, Version]:
    """Return a key that sorts the Triton builds of each kind from old to new."""
    date = environment.built if environment.kind == "nightly" else None
    name = environment.distribution if environment.kind == "fork" else ""
    return KINDS.index(environment.kind), name, date or "", _version(environment.triton)


def release_of(environment: Environment) -> Version | None:
    """Return the environment's published, final release of Triton. A nightly, a fork or a local build has none."""
    if environment.kind != "release" or environment.distribution != "triton":
        return None
    version = _version(environment.triton)
    return None if version == Version("0") or version.is_prerelease or version.local else version


def describe(environment: Environment) -> str:
    """Return the environment's column, with the exact Triton where the column does not say it."""
    if environment.triton is None or environment.triton in environment.column:
        return environment.column
    return f"{environment.column} ({environment.triton})"


def _version(text: str | None) -> Version:
    try:
        return Version(text or "0")
    except InvalidVersion:  # what was asked for, in an environment that could not be built
        return Version("0")


def _naturally(text: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(8), text)
