"""Makes sure that the paths which pytest collects are the ones that the user named."""

from __future__ import annotations

import os
import shlex
from pathlib import Path
from typing import Any

import pytest
from _pytest import main

from triton_compat.harness.adapters.patching import Function, wrap


def take_literally(paths: set[str]) -> None:
    """Keep pytest from reading a bracket in these paths as the start of a test's parameters."""

    def resolve(original: Function, folder: Path, argument: str, *args: Any, **kwargs: Any) -> Any:
        if argument not in paths:
            return original(folder, argument, *args, **kwargs)
        return original(Path(argument), os.curdir, *args, **{**kwargs, "as_pypath": False})

    wrap(main, "resolve_collection_argument", resolve)


def refuse_other_paths(config: pytest.Config, select: list[str]) -> None:
    """Refuse a path after `--`, whose tests would be collected and never run. Only pytest knows what is a path."""
    standing = {*config.getini("addopts"), *shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))}
    ours = {entry.partition("::")[0] for entry in select}
    for word in config.option.file_or_dir:
        path, separator, name = word.partition("::")
        path = os.path.abspath(path)
        if word in ours or word in standing or path + separator + name in select:
            continue
        if not any(Path(path).is_relative_to(entry) for entry in select):
            raise pytest.UsageError(f"{word} comes after --, where only pytest's options go. Put test paths before --.")
