"""Holds what `check` and `replay` share: their options, and how they begin and end."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triton_compat.cli.closing import check_early, conclude, judge
from triton_compat.cli.log import show_log
from triton_compat.core.secrets.stored import hide_in_results
from triton_compat.matrix import config
from triton_compat.matrix.config.keys import KEYS
from triton_compat.matrix.launches.check import Check
from triton_compat.matrix.launches.replay import Replay
from triton_compat.matrix.settings import Settings
from triton_compat.reports import folder

OPTIONS = (
    "triton", "torch", "env", "nightly-index", "arch", "mode", "matrix", "out", "timeout", "memory", "jobs",
    "baseline", "require", "max-slowdown", "allow-unknown", "anchor", "fill", "verbose",
)  # fmt: skip
_HOW = {"gpu": "run on the GPU", "interpret": "run in Triton's interpreter", "compile": "compiled, and not run"}


def settings_from(arguments: argparse.Namespace, options: Sequence[str]) -> Settings:
    """Read these options from the command line and pyproject.toml. Its keys for `run` alone are passed over."""
    given = {name: value for name in options if (value := getattr(arguments, KEYS[name].field)) is not None}
    loaded = config.load(given, Path.cwd())
    show_log(loaded.verbose)
    return replace(Settings(), **{KEYS[name].field: getattr(loaded, KEYS[name].field) for name in options})


def run(work: Check | Replay, settings: Settings) -> int:
    check_early(settings)
    tell(f"Mode {work.mode}: kernels are {_HOW[work.mode]}.")
    with folder.reserved(settings.out):
        published = judge(hide_in_results(work.run()), settings)
    return conclude(published, settings.out)


def tell(line: str) -> None:
    print(f"triton-compat: {line}", file=sys.stderr, flush=True)
