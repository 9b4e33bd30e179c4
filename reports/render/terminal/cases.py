"""Cases by environments, in the roomiest layout that the terminal's width allows."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from triton_compat.core.wording import counted, listed
from triton_compat.reports.render import labels
from triton_compat.reports.render.grid import Grid, Row, split_case
from triton_compat.reports.render.terminal.text import plain, styled

MOST_CASES = 30
ROOMY_NAME = 40  # characters: a layout that leaves less for longer names is passed over
NARROWEST_NAME = 16


@dataclass(frozen=True)
class Layout:
    headings: list[list[Text]]  # lines, each with a text for every column
    cells: list[list[Text]]
    in_letters: bool

    @property
    def widths(self) -> list[int]:
        return [1 + max(text.cell_len for text in column) for column in zip(*self.headings, *self.cells, strict=True)]


def case_table(grid: Grid, names: dict[str, labels.Name], width: int) -> Iterator[Text]:
    rows, remark = _worth_showing(grid)
    if rows:
        longest = max(_name(row).cell_len for row in rows) + 1
        letters = [_letters(grid, row) for row in rows]
        choices = [
            (_in_words(grid, rows, names), ROOMY_NAME),
            (Layout(_headings(list(names.values())), letters, in_letters=True), ROOMY_NAME),
            (Layout(_headings(_shortened(names)), letters, in_letters=True), NARROWEST_NAME),
        ]
        layout = next((each for each, kept in choices if min(longest, kept) + sum(each.widths) <= width), None)
        if layout is None:
            remark = "The table of cases is too wide for this terminal; the page has it."
        else:
            yield from _lines(layout, rows, min(longest, width - sum(layout.widths)))
            yield from _legend(grid, rows) if layout.in_letters else ()
    if remark:
        yield plain(remark, "dim")


def _worth_showing(grid: Grid) -> tuple[list[Row], str]:
    if len(grid.rows) <= MOST_CASES:
        return grid.rows, ""
    rows = [row for row in grid.rows if _fails(row) or grid.differs(row)]
    shown = {row.case for row in sorted(rows, key=lambda row: not _fails(row))[:MOST_CASES]}
    remark = f"Of {counted(len(grid.rows), 'case')}, {len(rows):,} fail or differ"
    remark += f"; the page has the {len(rows) - len(shown):,} not shown here." if len(rows) > len(shown) else "."
    return [row for row in rows if row.case in shown], remark


def _fails(row: Row) -> bool:
    return any(cell and cell.standing == "fails" for cell in row.cells)


def _name(row: Row) -> Text:
    return plain(f"  {row.case.partition('::')[2] or '(all of it)'}")


def _in_words(grid: Grid, rows: Sequence[Row], names: dict[str, labels.Name]) -> Layout:
    modes = {platform.mode for platform in grid.platforms}
    headings = [
        (
            *names[each.environment.id],
            each.platform.target,
            "" if modes in ({"gpu"}, {"compile"}) else each.platform.mode,
        )
        for each in grid.columns
    ]
    cells = [[styled(labels.verdict_of(cell)) + " " for cell in row.cells] for row in rows]
    return Layout(_headings(headings), cells, in_letters=False)


def _letters(grid: Grid, row: Row) -> list[Text]:
    """For each environment, a letter for each platform."""
    marks = {
        (column.environment.id, column.platform): styled(verdict, labels.MARKS[verdict].letter)
        for column, verdict in zip(grid.columns, map(labels.verdict_of, row.cells), strict=True)
    }
    return [
        Text.assemble(*(marks.get((each.id, platform), " ") for platform in grid.platforms))
        for each in grid.environments
    ]


def _shortened(names: dict[str, labels.Name]) -> list[tuple[str]]:
    """`3.6`, or else the environment's number in the list below the table."""
    minors = [re.sub(r"^(\d+\.\d+)\.\d+$", r"\1", name.triton) for name in names.values()]
    return [(each if len(each) <= 7 and minors.count(each) == 1 else f"#{at}",) for at, each in enumerate(minors, 1)]


def _headings(columns: Sequence[tuple[str, ...]]) -> list[list[Text]]:
    return [[plain(text, "bold") for text in line] for line in zip(*columns, strict=True) if any(line)]


def _lines(layout: Layout, rows: Sequence[Row], room: int) -> Iterator[Text]:
    """No name is cut: where names are too long, a function gets a heading, and a name a line of its own."""
    widths = layout.widths

    def line(name: Text, cells: list[Text]) -> Text:
        parts = zip([name, *cells], [room, *widths], strict=True)
        text = Text.assemble(*(piece for part, width in parts for piece in (part, " " * (width - part.cell_len))))
        text.rstrip()
        return text

    yield from (line(Text(), heading) for heading in layout.headings)
    cramped = any(_name(row).cell_len >= room for row in rows)
    last = ("", "", "")
    for row, cells in zip(rows, layout.cells, strict=True):
        file, function, parameters = parts = split_case(row.case)
        name = plain(f"    {parameters}") if cramped and parameters else _name(row)
        if file != last[0]:
            yield plain(file, "bold")
        if cramped and parameters and parts[:2] != last[:2]:
            yield plain(f"  {function}")
        yield from [line(name, cells)] if name.cell_len < room else [name, line(Text(), cells)]
        last = parts


def _legend(grid: Grid, rows: Sequence[Row]) -> Iterator[Text]:
    used = {labels.verdict_of(cell) for row in rows for cell in row.cells}
    marks = [(verdict, mark.letter) for verdict, mark in labels.MARKS.items() if verdict in used]
    yield Text("  ").join(Text.assemble(styled(name, letter), f" {styled(name)}") for name, letter in marks)
    yield plain(f"A letter for each of: {listed(f'{target} ({mode})' for target, mode in grid.platforms)}.", "dim")
