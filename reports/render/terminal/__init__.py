"""The summary that closes a run gives the answer first, and then as many details as fit on a screen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace
from rich.console import Console, RenderableType
from rich.text import Text

from triton_compat.core.model import Results
from triton_compat.core.ordering import environments_in_order
from triton_compat.core.wording import counted, listed
from triton_compat.reports.merge import spread
from triton_compat.reports.pin import pin
from triton_compat.reports.render import labels
from triton_compat.reports.render.terminal.answer import answer
from triton_compat.reports.render.terminal.details import LAST_RANK, Detail, details
from triton_compat.reports.render.terminal.text import plain

# The screen has a fixed size, so that a terminal and a log show the same details.
SCREEN_ROWS, SCREEN_COLUMNS = 30, 100
_FRAME_ROWS = 3  # two blank lines, and the count of what was left out


def print_summary(results: Results, console: Console, following: Sequence[str] = ()) -> None:
    """Print the summary, and leave room on the screen for the `following` lines, which the caller prints."""
    results = replace(results, results=spread(results.results))
    names, pinned = labels.names(environments_in_order(results)), pin(results)
    top, every_detail = list(answer(results, pinned, names)), list(details(results, pinned, names))
    shown = _fitting(every_detail, SCREEN_ROWS - _FRAME_ROWS - _rows([*top, *map(Text, following)]))
    below = [line for each in every_detail if each in shown for line in each.lines]
    left_out = Counter(each.noun for each in every_detail if each not in shown and each.under in {None, *shown})
    if left_out:
        counts = (counted(count, f"more {noun}") for noun, count in left_out.items())
        below.append(plain(f"The page has {listed(counts)}.", "dim"))
    _print(top, console)
    _print(below, console)


def _print(section: Sequence[RenderableType], console: Console) -> None:
    if section:
        console.print()
    for part in section:
        # A line of text is not broken, so that a message or the pin can be searched for and copied.
        console.print(part, soft_wrap=isinstance(part, Text))


def _fitting(every_detail: Iterable[Detail], room: int) -> set[Detail]:
    """Choose details in the order of their ranks, while there is room. Those of rank 0 are chosen even without room."""
    shown: set[Detail] = set()
    for each in sorted(every_detail, key=lambda each: each.rank):
        if each.rank <= LAST_RANK and each.under in {None, *shown}:
            rows = _rows(each.lines)
            if rows <= room or each.rank == 0:
                shown.add(each)
                room -= rows
    return shown


def _rows(parts: Iterable[RenderableType]) -> int:
    screen = Console(width=SCREEN_COLUMNS)
    return sum(len(screen.render_lines(part)) for part in parts)
