"""Gathers, for the reports, the names that the project uses and a release lacks."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from triton_compat.core.model import Environment, MissingName, Results
from triton_compat.core.ordering import environments_in_order

_IMPORTED_BY_NAME = "triton.language.extra."  # some releases load its modules only for `from ... import`


@dataclass(frozen=True)
class Missing:
    """This is one name, with the environments that lack it and have the same replacement."""

    name: str
    environments: list[Environment]
    uses: list[MissingName]  # one for each line
    advice: str


def missing(results: Results) -> list[Missing]:
    """Return the missing names. Those that the newest Triton lacks come first, since an upgrade meets them."""
    in_order = environments_in_order(results)
    groups: dict[tuple[str, str], list[MissingName]] = defaultdict(list)
    for use in (use for run in results.runs for use in run.missing_names):
        offer = f"Replacement: {short(use.replacement.removeprefix(_IMPORTED_BY_NAME))}." if use.replacement else ""
        groups[short(use.name), f"{offer} {use.advice or ''}".strip()].append(use)
    found = []
    for (name, advice), uses in groups.items():
        lacking = {use.environment for use in uses}
        if environments := [each for each in in_order if each.id in lacking]:
            found.append(Missing(name, environments, list({use.source: use for use in uses}.values()), advice))
    return sorted(found, key=lambda each: (-in_order.index(each.environments[-1]), -len(each.uses), each.name))


def short(name: str) -> str:
    return name.replace("triton.language.", "tl.")


def place(use: MissingName) -> str:
    kernel = f" in {use.kernel}" if use.kernel else ""
    return f"{use.source.file}:{use.source.line}{kernel}{', in a branch that may be dead' if use.conditional else ''}"
