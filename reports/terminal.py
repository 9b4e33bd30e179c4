"""The table that closes a run."""

from __future__ import annotations

from rich.console import Console
from rich.table import Table
from rich.text import Text

from triton_compat.reports.model import Results


def print_summary(results: Results, console: Console) -> None:
    table = Table("case", "environment", "target", "verdict", "message")
    for result in results.results:
        message = result.failure.message if result.failure else "; ".join(result.notes)
        table.add_row(*map(Text, (result.case, result.environment, result.target, result.verdict, message)))
    console.print(table)
