"""`triton-compat report` merges results folders, applies the gates, and draws the report again."""

from __future__ import annotations

import argparse
from pathlib import Path

from triton_compat.cli.allow_unknown import add_allow_unknown, allowed_unknown
from triton_compat.cli.closing import conclude
from triton_compat.matrix.config.keys import KEYS, convert
from triton_compat.reports import folder
from triton_compat.reports.analysis import drift
from triton_compat.reports.merge import gather, merge
from triton_compat.reports.publish import earlier_results, publish, redraw

_JUDGING = ("baseline", "require", "max-slowdown", "anchor")  # as for `run`


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folders",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="merge these results folders, such as shards or runs on different GPUs",
    )
    parser.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="write the report here; it may be one of the DIRs"
    )
    for name in _JUDGING:
        parser.add_argument(f"--{name}", dest=name, metavar=KEYS[name].metavar, help=KEYS[name].help)
    add_allow_unknown(parser)


def main(arguments: argparse.Namespace) -> int:
    given = {name: value for name in _JUDGING if (value := getattr(arguments, name)) is not None}
    judging = {KEYS[name].field: convert(name, value, f"--{name}", None) for name, value in given.items()}
    allowed = allowed_unknown(arguments)
    earlier_results(judging.get("baseline"), arguments.out)
    for source in arguments.folders:
        folder.check_has_results(source)
    with folder.reserved(arguments.out):
        parts = gather(arguments.folders, arguments.out)
        if len(parts) == 1 and not judging:
            published = redraw(parts[0], arguments.out, allowed)
        else:
            results = drift.measured(merge(parts), arguments.out, judging.pop("anchor", None), judging.get("baseline"))
            published = publish(results, arguments.out, allow_unknown=allowed, merged=True, **judging)
    return conclude(published, arguments.out)
