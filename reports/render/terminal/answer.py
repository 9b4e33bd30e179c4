"""The top of the summary says which releases hold, what to pin, and how the gates came out.

Nothing here is ever cut, so whatever weakens the answer belongs here.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from triton_compat.core.model import Results
from triton_compat.core.ordering import environments_in_order, targets_in_order
from triton_compat.core.wording import counted, listed, printable
from triton_compat.reports.analysis import baseline, completeness, summary
from triton_compat.reports.analysis.standing import Assessment, Standings, weigh
from triton_compat.reports.pin import Pin
from triton_compat.reports.render import labels, measured, targets
from triton_compat.reports.render.terminal.text import FAILURE, Names, plain, styled

_WIDTH_OF_NAMES = 32  # Four releases fit on a line, and leave the counts their room.


def answer(results: Results, pinned: Pin, names: Names) -> Iterator[RenderableType]:
    findings = weigh(results)
    if results.incomplete:
        first, *others = results.incomplete
        rest = f" ({counted(len(others), 'more reason')})" if others else ""
        yield Text.assemble(plain("These results are incomplete.", FAILURE), plain(f" {first}{rest}"))
    if findings.columns:
        yield _standings(results, findings, names)
    yield from _what_was_observed(results)
    if results.results and not completeness.is_lone_shard(results):
        yield from _pins(results, pinned, findings)
    yield from _gates(results)
    yield from (plain(caution, "yellow") for caution in summary.cautions(results))


def _standings(results: Results, findings: Standings, names: Names) -> Table:
    """Return a table in which neighbouring environments share a row if their standing and their counts are equal."""

    def name(column: Assessment) -> str:
        (environment,) = column.environments
        return printable(f"{names[environment.id]}{'*' if environment.declared is False else ''}")

    table = Table(box=None, pad_edge=False)
    tested = listed(targets_in_order(results), 4)
    table.add_column("Triton", overflow="fold", max_width=max(_WIDTH_OF_NAMES, *map(len, map(name, findings.columns))))
    table.add_column("standing")
    table.add_column(plain(f"cells of each, for {tested}" if tested else "cells"), overflow="fold")
    rows = groupby(findings.columns, lambda column: (labels.standing_word(column), labels.counts(column)))
    for (standing, counts), columns in rows:
        cells = Text(", ").join(styled(verdict, f"{count:,} {styled(verdict)}") for verdict, count in counts)
        table.add_row(plain(", ".join(map(name, columns))), styled(standing), cells)
    return table


def _what_was_observed(results: Results) -> Iterator[Text]:
    for sentence in dict.fromkeys(filter(None, map(labels.unofficial, environments_in_order(results)))):
        yield plain(f"* {sentence}", "dim")
    modes = {result.mode for result in results.results}
    if "compile" in modes:
        yield plain("`compiled` means that nothing ran, so no number was checked.")
    if "interpret" in modes:
        yield plain("Interpret mode says nothing of a release's compiler.")
    if modes - {"compile"}:
        yield plain(measured.of_numbers(results))
    if "gpu" in modes and not results.speeds:
        yield plain(measured.of_times(results))


def _pins(results: Results, pinned: Pin, findings: Standings) -> Iterator[Text]:
    if pinned.requirement:
        yield _pin_line("Pin", pinned)
    else:
        yield plain(f"There is nothing to pin: {_why_none(findings)}.", "bold")
        for target, each in labels.pins_by_target(results).items():
            yield _pin_line(f"Pin for {target} alone", each)
    yield from (_pin_line(f"Pin for {row.title} on {row.target}", row.pin) for row in targets.libraries(results))
    if pinned.warning:
        yield plain(pinned.warning, "yellow")


def _pin_line(title: str, pinned: Pin) -> Text:
    caveats = f"  ({'; '.join(pinned.caveats)})" if pinned.caveats else ""
    return Text.assemble(plain(f"{title}: "), plain(pinned.requirement or "none", "bold"), plain(caveats, "yellow"))


def _why_none(findings: Standings) -> str:
    if not findings.releases:
        return "nightlies, forks, wheels and interpret mode do not speak for a release"
    if unknown := [version for version, release in findings.releases.items() if release.standing == "unknown"]:
        return f"there is no answer for {listed(unknown, 4)}, and `triton-compat pin` says why"
    return "every tested release fails"


def _gates(results: Results) -> Iterator[Text]:
    if comparison := results.comparison:
        whole = not results.incomplete and not completeness.is_lone_shard(results)
        outcome = "is not met" if not comparison.met else "is met" if whole else "is undecided"
        yield _gate_line(f"--baseline {outcome}: {baseline.tally(comparison)}.", comparison.met)
        yield from (plain(note, "yellow") for note in comparison.notes)
    if required := results.required:
        yield _gate_line(f"--require {required.specifier!r} {required.outcome}.", required.met)
        if required.met:  # The notes of a gate that is not met are among the reasons for the exit code.
            yield from (plain(note, "yellow") for note in required.notes)
    if gate := results.max_slowdown:
        yield _gate_line(f"{gate.option} {gate.outcome}.", gate.met)


def _gate_line(text: str, met: bool | None) -> Text:
    return plain(text, FAILURE if met is False else "bold")
