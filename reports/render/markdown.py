"""Writes a short summary in Markdown, for a CI job's page or a comment."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from triton_compat.core.model import Comparison, Required, Results, SpeedGate
from triton_compat.core.ordering import describe
from triton_compat.core.wording import first_line, listed
from triton_compat.reports.analysis import baseline, completeness, summary
from triton_compat.reports.analysis.names import missing, place
from triton_compat.reports.analysis.standing import weigh
from triton_compat.reports.pin import Pin, pin
from triton_compat.reports.render import labels, measured, speed, targets

# These keep it far below the 1 MiB that GitHub takes for a step's summary.
MOST_ROWS = 20
MOST_ENVIRONMENTS = 100
WIDEST_TEXT = 300
_WIDEST_PIN = 5000  # it is there to be copied, so it must not be cut


def render(results: Results) -> str:
    """Return the summary. It begins with the answer, and with whatever weakens that."""
    blocks = ["## Triton compatibility"]
    if results.incomplete:
        blocks += ["**These results are incomplete.**", _bullets(results.incomplete)]
    blocks += [*_standings(results), *_pin(results), _bullets(summary.cautions(results)), *_libraries(results)]
    if results.comparison:
        blocks += _comparison(results.comparison, results)
    if results.required:
        blocks += _gate("Required", results.required.specifier, results.required)
    if results.max_slowdown:
        blocks += _gate("Time", results.max_slowdown.option, results.max_slowdown)
    blocks += [
        *_causes(results),
        *_missing_names(results),
        *_measured(results),
        *_section("What the compiler changed", summary.largest_jumps(results)),
        *_section("Notes", list(dict.fromkeys(note for run in results.runs for note in run.notes))),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return [f"### {title}", _bullets(lines)] if lines else []


def _gate(title: str, asked: str, gate: Required | SpeedGate) -> Iterator[str]:
    outcome = f"**{gate.outcome}**" if gate.met is False else gate.outcome
    yield f"### {title}: {_code(asked)} {outcome}"
    yield _bullets(gate.notes)


def _comparison(comparison: Comparison, results: Results) -> Iterator[str]:
    names = {environment.id: describe(environment) for environment in results.environments}
    changed, dropped = baseline.noteworthy(comparison), baseline.dropped(results)
    yield "### Since the baseline" + ("" if comparison.met else ": **not met**")
    yield f"{baseline.tally(comparison)}."
    yield _bullets(comparison.notes)
    rows = [
        (
            each.change,
            _code(each.case),
            _code(f"{each.target}, {each.mode}"),
            f"{each.before} on {_code(each.against)}" if each.against else "absent",
            f"{each.after} on {_code(names[each.environment])}",
        )
        for each in changed[:MOST_ROWS]
    ]
    yield _table(("change", "case", "target", "before", "now"), rows)
    yield _more(len(changed) - len(rows))
    yield _bullets([f"The {lost.kind} {lost.name} {lost.account}" for lost in dropped])


def _standings(results: Results) -> Iterator[str]:
    columns = weigh(results).columns
    rows = [
        (
            _code(describe(column.environments[0])),
            _code(column.environments[0].torch or "none"),
            "**fails**" if column.standing == "fails" else labels.standing_word(column),
            listed(f"{count:,} {name.replace(labels.ABSENT, 'absent')}" for name, count in labels.counts(column)[::-1]),
        )
        for column in columns[:MOST_ENVIRONMENTS]
    ]
    yield _table(("Triton", "torch", "standing", "cells"), rows)
    yield _more(len(columns) - len(rows))
    modes = {result.mode for result in results.results}
    if "compile" in modes:
        yield "`compiled` means that every kernel compiled and fits. Nothing ran, so it says nothing of the numbers."
    if "interpret" in modes:
        yield "Interpret mode checks a kernel's logic on the CPU. It says nothing of a release's compiler."


def _libraries(results: Results) -> Iterator[str]:
    rows = [(row.title, row.target, row.pin.requirement or "none") for row in targets.libraries(results)]
    if rows:
        yield "### Libraries"
        yield _table(("library", "target", "pin"), [map(_code, row) for row in rows])


def _measured(results: Results) -> Iterator[str]:
    if any(result.mode != "compile" for result in results.results):
        yield "### Numbers and speed"
        yield f"{measured.of_numbers(results)} {measured.of_times(results)}".strip()
        moved = [*measured.drifts(results), *measured.slowdowns(results)]
        yield _bullets([f"{each.result.case}: {each.text}" for each in moved])
        for account in speed.accounts(results)[:MOST_ROWS]:
            yield _code(account.headline, 2 * WIDEST_TEXT)
            yield _bullets([f"{kernel.kernel} {text}" for kernel, text in account.kernels])


def _pin(results: Results) -> Iterator[str]:
    if completeness.is_lone_shard(results):
        return
    pinned = pin(results)
    if pinned.requirement:
        yield _pin_line("**Pin:**", pinned)
    else:
        yield "**There is nothing to pin.**"
        for target, each in labels.pins_by_target(results).items():
            yield _pin_line(f"Pin for {_code(target)} alone:", each)
    if pinned.warning:
        yield f"**Warning:** {_code(pinned.warning)}"
    yield f"<details><summary>Why</summary>\n\n{_bullets(pinned.notes, 3 * MOST_ROWS)}\n\n</details>"


def _pin_line(title: str, pinned: Pin) -> str:
    caveats = f" ({'; '.join(map(_code, pinned.caveats))})" if pinned.caveats else ""
    return f"{title} {_code(str(pinned.requirement), _WIDEST_PIN)}{caveats}"


def _causes(results: Results) -> Iterator[str]:
    groups = summary.failure_groups(results)
    rows = [
        (
            f"{len(group.results):,}",
            _code(group.failure.cause),
            _code(group.failure.message),
            _code(where) if (where := labels.whereabouts(group)) else "",
            _code(listed(map(describe, group.environments), 6)),
            _code(listed(group.cases, 2)),
            _code(labels.what_to_try(group, results), 2 * WIDEST_TEXT),
        )
        for group in groups[:MOST_ROWS]
    ]
    if rows:
        yield "### Failures by cause"
        yield _table(("cells", "cause", "message", "where", "environments", "cases", "what to try"), rows)
        yield _more(len(groups) - len(rows))


def _missing_names(results: Results) -> Iterator[str]:
    found = missing(results)
    if found:
        yield "### Names that a release lacks"
    for each in found[:MOST_ROWS]:
        yield f"{_code(each.name)} is missing from {_code(listed(map(describe, each.environments), 6))}."
        yield _code(each.advice) if each.advice else ""
        yield _bullets([place(use) for use in each.uses], 2 * MOST_ROWS)
    yield _more(len(found) - MOST_ROWS)


def _table(header: Sequence[str], rows: Sequence[Iterable[str]]) -> str:
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in [header, ["---"] * len(header), *rows])
    return "\n".join(f"| {line} |" for line in lines) if rows else ""


def _bullets(lines: Sequence[str], limit: int = MOST_ROWS) -> str:
    items = [*map(_code, lines[:limit]), _more(len(lines) - limit)]
    return "\n".join(f"- {item}" for item in items if item)


def _more(count: int) -> str:
    return f"{count:,} more in `index.html`." if count > 0 else ""


def _code(text: str, width: int = WIDEST_TEXT) -> str:
    """Return text as a code span. Anywhere else, GitHub makes links of addresses, @names and #numbers."""
    line = "".join(each if each.isprintable() else " " for each in first_line(text, width))
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line or not line else f"{fence}{line}{fence}"
