"""Every string for the terminal goes through `plain`, so users' text is never markup or an escape sequence."""

from __future__ import annotations

from rich.text import Text

from triton_compat.core.wording import printable
from triton_compat.reports.render.labels import ABSENT, Name

Names = dict[str, Name]  # by the environment's id

FAILURE = "bold red"
# What is not named here is a failure.
STYLES = {
    **dict.fromkeys(("passed", "passes", "holds"), "green"),
    **dict.fromkeys(("compiled", "compiles", "interprets"), "cyan"),
    **dict.fromkeys(("drifted", "partial", "untested", ABSENT, "missing"), "yellow"),
    **dict.fromkeys(("unknown", "unfinished", "not built"), "yellow"),
    "skipped": "dim",
}


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def styled(name: str, text: str | None = None) -> Text:
    """Return the name of a verdict, a standing or a change in its colour, or return `text` in that colour."""
    return plain(text or name.replace(ABSENT, "not observed"), STYLES.get(name, FAILURE))
