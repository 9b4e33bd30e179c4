"""Gives `--allow-unknown` to the commands that read results and run nothing."""

from __future__ import annotations

import argparse
from pathlib import Path

from triton_compat.matrix.config.file import read_setting
from triton_compat.matrix.config.keys import KEYS, convert

_NAME = "allow-unknown"


def add_allow_unknown(parser: argparse.ArgumentParser) -> None:
    key = KEYS[_NAME]
    parser.add_argument(f"--{_NAME}", action="append", default=[], metavar=key.metavar, help=f"{key.help}; repeats")


def allowed_unknown(arguments: argparse.Namespace) -> list[str]:
    """Return the option's values, or else those of pyproject.toml. With neither, the results keep their own."""
    given = convert(_NAME, arguments.allow_unknown, f"--{_NAME}", None)
    return list(given or read_setting(Path.cwd(), _NAME) or ())
