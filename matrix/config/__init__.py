"""Turns the command line and `[tool.triton-compat]` into `Settings`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from triton_compat.matrix.config import secrets
from triton_compat.matrix.config.file import read_project
from triton_compat.matrix.config.keys import KEYS, convert
from triton_compat.matrix.config.spelling import unknown
from triton_compat.matrix.settings import Settings

BUILT_IN_MATRICES: dict[str, dict[str, Any]] = {"full": {"triton": (">=2.0",)}}
_WHAT_TO_RUN = {"paths", "script", "library"}  # a layer that sets one of these replaces all three


def load(options: Mapping[str, object], folder: Path) -> Settings:
    """Merge the settings. `options` outrank the named matrix, which outranks the rest of the nearest pyproject.toml."""
    table, matrices = read_project(folder)
    secrets.learn(options)
    given = {key: convert(key, value, f"--{key}", None) for key, value in options.items()}
    name = given.get("matrix", table.get("matrix"))
    if name is not None and name not in (known := [*matrices, *BUILT_IN_MATRICES]):
        raise unknown("matrix", name, known)
    chosen = {**BUILT_IN_MATRICES.get(name, {}), **matrices.get(name, {})} if name else {}
    merged: dict[str, Any] = {}
    for layer in (table, chosen, given):
        replaced = _WHAT_TO_RUN if layer.keys() & _WHAT_TO_RUN else set()
        merged = {key: value for key, value in merged.items() if key not in replaced} | layer
    return secrets.supply(Settings(**{KEYS[key].field: value for key, value in merged.items()}))
