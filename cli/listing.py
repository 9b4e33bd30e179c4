"""`run --list` prints the cases that would run, as one environment collects them."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.text import Text

from triton_compat.cli.streams import say
from triton_compat.core.errors import COMPLETE, INCOMPLETE, CompatError
from triton_compat.core.wording import counted, printable
from triton_compat.matrix import environments
from triton_compat.matrix.runner import execute
from triton_compat.matrix.settings import Settings
from triton_compat.reports.analysis.summary import cases_left_out


def list_cases(settings: Settings, plan: environments.Plan, console: Console) -> int:
    """Collect the cases in the newest environment that is built already, or else in the newest."""
    store = environments.Store(environments.home())
    column = max(reversed(plan.columns), key=lambda each: (store.is_built(each), not each.choice.error))
    with tempfile.TemporaryDirectory(prefix="triton-compat-") as scratch:
        listing = replace(settings, list_cases=True, shard=None, arch=settings.arch[:1])
        results = execute(listing, [column], Path(scratch))
    if error := results.environments[0].error:
        raise CompatError(f"the environment {column.label} could not be used: {error}")
    failed = {result.case: result.failure.message for result in results.results if result.failure}
    cases = list(dict.fromkeys(result.case for result in results.results if result.case not in failed))
    say(*cases)
    for node, message in failed.items():
        console.print(Text(printable(f"{node} could not be collected: {message}")))
    sample = f" --cases leaves out {left_out:,} more." if (left_out := cases_left_out(results)) else ""
    console.print(Text(f"{counted(len(cases), 'case')} on {column.label}.{sample} Nothing was run."))
    return INCOMPLETE if failed or not cases else COMPLETE
