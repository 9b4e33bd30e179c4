"""Remembers how long each case took in an environment. This decides the order of cases, and nothing else."""

from __future__ import annotations

from pathlib import Path

from triton_compat.matrix.environments import files


def load(file: Path) -> dict[str, float]:
    return files.load(file, dict[str, float]) or {}


def save(file: Path, seconds: dict[str, float]) -> None:
    files.remember(file, load(file) | seconds)
