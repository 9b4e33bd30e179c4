"""Finds the shortest range of versions that admits the releases which hold, and no other release."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import Version

from triton_compat.core.model import Results
from triton_compat.reports.analysis.standing import Standings

# An index may be down, or mirror only some releases, so a range also leaves out those of these that were not tested.
PUBLISHED = frozenset(
    map(
        Version,
        (
            *("2.0.0", "2.1.0", "2.2.0", "2.3.0", "2.3.1", "3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.3.1", "3.4.0"),
            *("3.5.0", "3.5.1", "3.6.0", "3.7.0", "3.7.1", "3.8.0", "3.9.0"),
        ),
    )
)


@dataclass(frozen=True)
class Bounds:
    admitted: list[Version]  # oldest first, as are the other lists
    cut_off: list[Version]  # they hold, but it is not known which releases lie between them and the admitted one
    others: list[Version]  # every other release that is known, tested or not

    @property
    def specifier(self) -> str | None:
        if len(self.admitted) < 2:
            return f"=={self.admitted[0]}" if self.admitted else None
        oldest, newest = self.admitted[0], self.admitted[-1]
        holes = dict.fromkeys(_without(each, self.admitted) for each in self.others if oldest < each < newest)
        return ",".join([f">={oldest}", *holes, f"<={newest}"])


def bounds(standings: Standings, results: Results) -> Bounds:
    holding = list(standings.holding)
    lists = [set(map(Version, run.releases)) for run in results.runs]
    # Beyond the releases above, only an index that lists all of them is trusted to list the newer ones too.
    surveyed = max(max(each) for each in [PUBLISHED, *lists] if each >= PUBLISHED)
    admitted = holding[-1:] if holding and holding[-1] > surveyed else holding
    others = sorted({*standings.releases, *untested(standings, results)}.difference(admitted))
    return Bounds(admitted, [each for each in holding if each not in admitted], others)


def untested(standings: Standings, results: Results) -> list[Version]:
    """Return the final releases that are known and that no run tested, oldest first."""
    known = PUBLISHED.union(Version(text) for run in results.runs for text in run.releases)
    return sorted(each for each in known.difference(standings.releases) if not each.is_prerelease and not each.local)


def _without(version: Version, admitted: Sequence[Version]) -> str:
    """Return the widest exclusion of `version` that spares the admitted releases, such as 3.*, 3.5.* or 3.5.1."""
    for length in (1, 2):
        if all(each.release[:length] != version.release[:length] for each in admitted):
            return f"!={'.'.join(map(str, version.release[:length]))}.*"
    return f"!={version}"
