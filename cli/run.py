"""`triton-compat run` plans the columns, runs the cases and publishes the results."""

from __future__ import annotations

import argparse
from collections import Counter
from dataclasses import replace

from rich.console import Console
from rich.table import Table
from rich.text import Text

from triton_compat.cli.closing import check_early, conclude, judge
from triton_compat.cli.listing import list_cases
from triton_compat.cli.options import add_run_options, settings_from
from triton_compat.cli.progress import Display
from triton_compat.core.errors import COMPLETE
from triton_compat.core.model import Results
from triton_compat.harness.protocol.job import Mode
from triton_compat.matrix import environments
from triton_compat.matrix.execution import shards
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.launches import beside
from triton_compat.matrix.runner import Runner, compares_launches
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.targets import amd_notice, choose_mode, platforms
from triton_compat.reports import folder
from triton_compat.reports.analysis import drift


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [PATH ...] [options] [-- PYTEST ARGS]"
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="run these tests, or this script; the default is the built-in suite"
    )
    add_run_options(parser)


def main(arguments: argparse.Namespace) -> int:
    settings = settings_from(arguments, arguments.paths)
    baseline = check_early(settings)
    console = Console(stderr=True, highlight=False, soft_wrap=True)
    mode, gpus = choose_mode(settings)
    gpu = gpus[0] if gpus else None
    plan = environments.plan(settings, mode, gpu)
    earlier: list[environments.Column] = []
    if baseline is not None and compares_launches(settings, mode):
        earlier, notes = beside.of_baseline(baseline, plan.columns, settings, mode, gpu)
        plan = replace(plan, notes=[*plan.notes, *notes])
    for line in (_mode_line(settings, mode, gpus), *plan.notes):
        console.print(Text(line))
    if settings.anchor is not None:
        planned = [column.record() for column in plan.columns]
        drift.check_anchor(settings.anchor, planned + (baseline.environments if baseline else []))
    if settings.dry_run:
        own, _ = shards.split(plan.columns, settings.shard, compared=compares_launches(settings, mode))
        print_plan(replace(plan, columns=own))
        return COMPLETE
    if settings.list_cases or {"--collect-only", "--collectonly", "--co"} & {*settings.pytest_args}:
        return list_cases(settings, plan, console)

    with folder.reserved(settings.out):
        results = _run(settings, plan, earlier, baseline, console)
        published = judge(drift.measured(results, settings.out, settings.anchor, settings.baseline), settings)
    return conclude(published, settings.out)


def _run(
    settings: Settings,
    plan: environments.Plan,
    earlier: list[environments.Column],
    baseline: Results | None,
    console: Console,
) -> Results:
    display = Display(console)
    runner = Runner(settings, plan.columns, settings.out, display, earlier)
    try:
        with display.bars:
            runner.run(baseline)
    except KeyboardInterrupt:
        console.print(
            "Interrupted. If the project stays unchanged, the same command without --fresh goes on from here."
        )
    results = runner.results()
    results.runs[0].notes[:0] = plan.notes
    results.runs[0].releases = plan.releases
    return results


def _mode_line(settings: Settings, mode: Mode, gpus: list[Gpu]) -> str:
    chosen = platforms(settings, mode, gpus)
    targets = ", ".join(each.target.name + (" (compile only)" if each.mode != mode else "") for each in chosen)
    if mode == "gpu":
        cards = " and ".join(f"{count} x {name}" for name, count in Counter(gpu.name for gpu in gpus).items())
        return f"Mode gpu, on {cards}: {targets}."
    if mode == "interpret":
        return "Mode interpret: numbers on the CPU, which say nothing of a release's compiler."
    why = ", since there is no NVIDIA GPU here" if settings.mode == "auto" else ""
    return f"Mode compile{why}: kernels are compiled for {targets}, and not run. {amd_notice() or ''}".rstrip()


def print_plan(plan: environments.Plan) -> None:
    table = Table("column", "Triton", "torch", "Python", "environment", box=None)
    for row in environments.describe(plan, environments.Store(environments.home())):
        table.add_row(*map(Text, row))
    Console().print(table)
