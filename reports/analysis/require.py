"""Decides `--require`, by which every tested release in a range must hold, and there must be one."""

from __future__ import annotations

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from triton_compat.core.errors import UsageError
from triton_compat.core.model import Required, Results
from triton_compat.core.wording import listed
from triton_compat.reports.analysis.bounds import untested
from triton_compat.reports.analysis.standing import advice_on_unknown, left_out, weigh


def parse(text: str) -> SpecifierSet:
    try:
        return SpecifierSet(text)
    except InvalidSpecifier:
        raise UsageError(f"--require {text!r} is not a range of versions, such as '>=3.2'") from None


def check(results: Results, text: str, *, whole: bool = True) -> Required:
    """Decide the gate. One shard, which is not the `whole`, can find it broken or without an answer, but never met."""
    specifier = parse(text)
    standings = weigh(results)
    in_range = {version: release for version, release in standings.releases.items() if version in specifier}
    versions = list(map(str, in_range))
    against = {version: release for version, release in in_range.items() if release.standing != "holds"}
    if not whole:
        against = {version: each for version, each in against.items() if each.failing or each.unanswered}
        if not against:
            return Required(text, None, versions, ["Nothing in this shard breaks it; the merged report decides."])
    if not in_range:
        why = (
            f"No tested release is in that range; tested: {listed(standings.releases)}."
            if standings.releases
            else "No release was tested; nightlies, forks, wheels and interpret mode do not count."
        )
        return Required(text, False, versions, [why])
    notes = [line for version, release in against.items() for line in release.why_not_holding(version)]
    if whole and any(release.unfinished for release in against.values()):
        notes.append("No release can hold until the results are complete.")
    notes += advice_on_unknown(against.values()) + left_out(in_range.values())
    if any(cell.sampled for release in in_range.values() for cell in release.holding):
        notes.append("It rests on a sample of the autotune configurations.")
    if whole and (guessed := [version for version in untested(standings, results) if version in specifier]):
        notes.append(f"In that range, but not tested: {listed(guessed, 50)}. Add --fill to test them.")
    no_answer = bool(against) and not any(release.failing for release in against.values())
    return Required(text, not against, versions, notes, no_answer)
