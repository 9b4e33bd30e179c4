"""`triton-compat pin` prints a requirement to standard output, and what it rests on to standard error."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from triton_compat.cli.allow_unknown import add_allow_unknown, allowed_unknown
from triton_compat.core.errors import COMPLETE, GATE_NOT_MET, INCOMPLETE
from triton_compat.matrix.config.keys import convert
from triton_compat.reports.analysis.selection import select_cases
from triton_compat.reports.folder import load
from triton_compat.reports.pin import pin


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="read this results folder")
    parser.add_argument(
        "cases",
        nargs="*",
        default=[],
        metavar="CASE",
        help="count only these cases, each named by its node id, file or function; by default all count",
    )
    parser.add_argument(
        "--arch", action="append", default=[], help="count only this target, such as sm_90 or H100; repeats"
    )
    add_allow_unknown(parser)


def main(arguments: argparse.Namespace) -> int:
    targets = convert("arch", arguments.arch, "--arch", None)
    results = load(arguments.folder)
    results.allow_unknown = allowed_unknown(arguments) or results.allow_unknown
    select_cases(results, arguments.allow_unknown)  # refuses a mistyped name
    answer = pin(results, arguments.cases, targets)
    for note in filter(None, [*answer.notes, answer.warning]):
        print(note, file=sys.stderr)
    if answer.requirement is not None:
        print(answer.requirement)
    if not answer.complete:
        return INCOMPLETE
    return GATE_NOT_MET if answer.requirement is None else COMPLETE
