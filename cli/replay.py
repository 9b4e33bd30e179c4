"""`triton-compat replay` tries the launches of a results folder on other releases and cards."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

from triton_compat.cli import launches
from triton_compat.cli.options import add_options
from triton_compat.core.errors import UsageError
from triton_compat.matrix.launches.replay import Replay

_OPTIONS = (*launches.OPTIONS, "python")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, metavar="DIR", help="read the launches from these results of `run` or `check`"
    )
    parser.epilog = "It runs code from the results folder, so use it only on results that you trust."
    add_options(parser, _OPTIONS, "replay takes one folder, and no command")


def main(arguments: argparse.Namespace) -> int:
    if arguments.pytest_args:
        raise UsageError("replay runs no program, so nothing follows --")
    settings = launches.settings_from(arguments, _OPTIONS)
    if settings.out.resolve() == arguments.folder.resolve():
        if arguments.out is not None:
            raise UsageError(f"--out would replace the results in {arguments.folder}, which replay reads")
        settings = replace(settings, out=settings.out / "replay")
    return launches.run(Replay(settings, arguments.folder, launches.tell), settings)
