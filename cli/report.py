"""`triton-compat report`: merge results folders, apply the gates, and draw the report again."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from rich.console import Console

from triton_compat.reports import folder, require
from triton_compat.reports.merge import merge_folders
from triton_compat.reports.publish import publish
from triton_compat.reports.terminal import print_summary


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help="shards, or runs from different GPUs")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="where to write; may be one of the DIRs")
    parser.add_argument("--baseline", type=Path, metavar="DIR", help="exit with 1 if a cell regressed since that run")
    parser.add_argument("--require", metavar="SPECIFIER", help="exit with 1 unless all cases hold on these releases")
    parser.add_argument("--anchor", metavar="TRITON", help="measure drift from this build, not the oldest that passed")


def main(arguments: argparse.Namespace) -> int:
    if arguments.require is not None:
        require.parse(arguments.require)
    folder.check_writable(arguments.out)
    published = publish(
        merge_folders(arguments.folders, arguments.out),
        arguments.out,
        baseline=arguments.baseline,
        require=arguments.require,
        anchor=arguments.anchor,
        merged=True,
    )
    print_summary(published.results, Console())
    print(f"Report: {arguments.out / 'index.html'}")
    for reason in published.reasons:
        print(f"triton-compat: {reason}", file=sys.stderr)
    return published.exit_code
