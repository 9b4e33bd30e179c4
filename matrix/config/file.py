"""Reads `[tool.triton-compat]` and its named matrices from the nearest pyproject.toml."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from triton_compat.core.errors import UsageError
from triton_compat.matrix.config import secrets
from triton_compat.matrix.config.keys import KEYS, convert
from triton_compat.matrix.config.spelling import closest, unknown
from triton_compat.matrix.config.toml import read_toml

Table = dict[str, Any]
SECTION = "triton-compat"


def read_project(folder: Path) -> tuple[Table, dict[str, Table]]:
    """Return the checked settings of the table, and those of each named matrix."""
    if (found := _section(folder)) is None:
        return {}, {}
    table, file, root = found
    where = f"{file}: [tool.{SECTION}]"
    secrets.learn(table)
    group = "matrix" if isinstance(table.get("matrix"), dict) else "matrices"
    matrices = {}
    for name, matrix in _table(table.pop(group, {}), f"{where} {group}").items():
        inside = f"{file}: [tool.{SECTION}.{group}.{name}]"
        matrices[name] = _checked(_table(matrix, inside), inside, root, [key for key in KEYS if key != "matrix"])
    return _checked(table, where, root, list(KEYS)), matrices


def read_setting(folder: Path, key: str) -> Any:
    """Return one checked setting, or None. The others are not checked, since they may name files that are not here."""
    if (found := _section(folder)) is None:
        return None
    table, file, root = found
    own = {written: value for written, value in table.items() if _key(written) == key}
    return _checked(own, f"{file}: [tool.{SECTION}]", root, [key]).get(key)


def _section(folder: Path) -> tuple[Table, Path, Path] | None:
    """Return our table as it is written, its file and that file's folder, or None if there is no pyproject.toml."""
    root = next((parent for parent in (folder, *folder.parents) if (parent / "pyproject.toml").is_file()), None)
    if root is None:
        return None
    file = Path(os.path.relpath(root / "pyproject.toml"))
    tools = _table(read_toml(file).get("tool", {}), f"{file}: [tool]")
    if SECTION not in tools and (misspelt := closest(SECTION, tools, cutoff=0.85)):
        raise UsageError(f"{file}: [tool.{misspelt}] is not read. Did you mean [tool.{SECTION}]?")
    return _table(tools.get(SECTION, {}), f"{file}: [tool.{SECTION}]"), file, root


def _key(written: str) -> str:
    return {"j": "jobs"}.get(written, written.lower().replace("_", "-"))


def _table(value: object, where: str) -> Table:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a table")
    return value


def _checked(table: Table, where: str, root: Path, known: list[str]) -> Table:
    checked = {}
    for written, value in table.items():
        key = _key(written)
        if key not in known:
            raise UsageError(
                f"{where}: {unknown('key', written, [*known, 'matrices'] if 'matrix' in known else known)}"
            )
        if key in checked:
            raise UsageError(f"{where}: {key} is set twice")
        checked[key] = convert(key, value, f"{where} {written}", root)
    return checked
