"""Works out how environments stand on each target, for all cases and for each library."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from triton_compat.core.architectures import ARCHITECTURES
from triton_compat.core.model import Results
from triton_compat.core.ordering import targets_in_order
from triton_compat.reports.analysis.standing import weigh
from triton_compat.reports.pin import Pin, pin
from triton_compat.reports.render import labels


class LibraryRow(NamedTuple):
    """A row tells of one library on one target."""

    title: str
    file: str
    target: str
    words: dict[str, str]  # by environment
    pin: Pin


def titles(results: Results) -> dict[str, str]:
    """Name each target with a card: the one that ran, or else a well-known one."""
    cards = {name: architecture.cards[0] for name, architecture in ARCHITECTURES.items()}
    cards |= {result.target: result.gpu.removeprefix("NVIDIA ") for result in results.results if result.gpu}
    return {name: f"{name} ({cards[name]})" if name in cards else name for name in targets_in_order(results)}


def standings(results: Results, cases: Collection[str] | None = None) -> dict[str, dict[str, str]]:
    """Return a word of `labels.standing_word` for each environment and target."""
    found: dict[str, dict[str, str]] = {environment.id: {} for environment in results.environments}
    for target in targets_in_order(results):
        for column in weigh(results, cases, [target]).columns:
            found[column.environments[0].id][target] = labels.standing_word(column)
    return found


def libraries(results: Results) -> list[LibraryRow]:
    rows = []
    for file, title in sorted({each for run in results.runs for each in run.libraries.items()}):
        cells = [result for result in results.results if result.case.partition("::")[0] == file]
        by_environment = standings(results, {cell.case for cell in cells})
        for target in targets_in_order(results):
            if any(cell.target == target for cell in cells):
                words = {environment: each[target] for environment, each in by_environment.items()}
                rows.append(LibraryRow(title, file, target, words, pin(results, [file], [target])))
    return rows
