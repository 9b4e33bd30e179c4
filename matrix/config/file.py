"""Reads `[tool.triton-compat]` and its named matrices from the nearest pyproject.toml."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from triton_compat.matrix.config import secrets
from triton_compat.matrix.config.keys import KEYS, convert
from triton_compat.matrix.config.spelling import closest, unknown
from triton_compat.matrix.config.toml import read_toml
from triton_compat.reports.errors import UsageError

Table = dict[str, Any]
SECTION = "triton-compat"


def read_project(folder: Path) -> tuple[Table, dict[str, Table]]:
    """The checked settings, and those of each named matrix."""
    root = next((parent for parent in (folder, *folder.parents) if (parent / "pyproject.toml").is_file()), None)
    if root is None:
        return {}, {}
    file = Path(os.path.relpath(root / "pyproject.toml"))
    tools = _table(read_toml(file).get("tool", {}), f"{file}: [tool]")
    if SECTION not in tools and (misspelt := closest(SECTION, tools, cutoff=0.85)):
        raise UsageError(f"{file}: [tool.{misspelt}] is not read. Did you mean [tool.{SECTION}]?")
    where = f"{file}: [tool.{SECTION}]"
    table = _table(tools.get(SECTION, {}), where)
    secrets.learn(table)
    group = "matrix" if isinstance(table.get("matrix"), dict) else "matrices"
    matrices = {}
    for name, matrix in _table(table.pop(group, {}), f"{where} {group}").items():
        inside = f"{file}: [tool.{SECTION}.{group}.{name}]"
        matrices[name] = _checked(_table(matrix, inside), inside, root, [key for key in KEYS if key != "matrix"])
    return _checked(table, where, root, list(KEYS)), matrices


def _table(value: object, where: str) -> Table:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a table")
    return value


def _checked(table: Table, where: str, root: Path, known: list[str]) -> Table:
    checked = {}
    for written, value in table.items():
        key = {"j": "jobs"}.get(written, written.lower().replace("_", "-"))
        if key not in known:
            raise UsageError(
                f"{where}: {unknown('key', written, [*known, 'matrices'] if 'matrix' in known else known)}"
            )
        if key in checked:
            raise UsageError(f"{where}: {key} is set twice")
        checked[key] = convert(key, value, f"{where} {written}", root)
    return checked
