"""`triton-compat check` runs a command once, and tries its launches on other releases."""

from __future__ import annotations

import argparse

from triton_compat.cli import launches
from triton_compat.cli.options import add_options
from triton_compat.core.secrets import SECRETS
from triton_compat.matrix.launches.check import Check
from triton_compat.matrix.launches.command import check_exists

_OPTIONS = (*launches.OPTIONS, "stop-after", "keep-data", "against")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND ..."
    parser.epilog = "The command runs in your own environment, whose Triton is a column too. Each kernel is a case."
    add_options(parser, _OPTIONS, "The command goes after --, as in: check -- python train.py")


def main(arguments: argparse.Namespace) -> int:
    settings = launches.settings_from(arguments, _OPTIONS)
    check_exists(command := list(map(SECRETS.restore, arguments.pytest_args)))
    return launches.run(Check(settings, command, launches.tell), settings)
