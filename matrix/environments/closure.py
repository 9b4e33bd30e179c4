"""Installs what some requirements need, a level at a time, leaving out Triton and torch.

pip cannot be told to ignore a dependency, and uv does not see the layers below, so the walk is ours.
The installer still picks each version.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from triton_compat.matrix.environments.distributions import Distribution, applying, installed
from triton_compat.matrix.environments.installer import Installer, InstallError

ROUNDS = 40


class Demand(NamedTuple):
    requirement: Requirement
    by: Distribution | None = None  # None: it was asked for

    def __str__(self) -> str:
        wanted = f"{self.requirement.name}{self.requirement.specifier}"
        return f"{self.by.name} {self.by.version} needs {wanted}" if self.by else f"{wanted} is asked for"


@dataclass(frozen=True)
class Closure:
    below: Sequence[Path]  # folders whose packages serve, where they fit
    markers: dict[str, str]
    ignored: Collection[str]

    def unmet(self, roots: Sequence[Requirement], own: Sequence[Path] = ()) -> dict[str, list[Demand]]:
        """For each package that is missing or does not fit, all that is asked of it."""
        mine, present = installed(own), installed([*own, *self.below])
        asked = [Demand(root) for root in applying(roots, self.markers)]
        queue = deque(asked)
        demands: dict[str, list[Demand]] = {}
        unmet, walked = set(), set()
        while queue:
            demand = queue.popleft()
            name = demand.requirement.name
            if name in self.ignored:
                continue
            demands.setdefault(name, []).append(demand)
            found = (mine if demand.requirement.url else present).get(name)
            binding = [demand, *(each for each in asked if each.requirement.name == name)]
            if found is None or not _admits(_together(binding), found.version):
                unmet.add(name)
                continue
            # What lies below came with its own dependencies.
            for extra in sorted(demand.requirement.extras | ({""} if name in mine else set())):
                if (name, extra) not in walked:
                    walked.add((name, extra))
                    queue.extend(Demand(each, found) for each in applying(found.requirements, self.markers, extra))
        return {name: demands[name] for name in sorted(unmet)}

    def install(self, roots: Sequence[Requirement], installer: Installer) -> None:
        roots, conflict = list(roots), ""
        for _ in range(ROUNDS):
            unmet = self.unmet(roots, installer.layer.sites)
            if not unmet:
                return
            if clash := next(filter(_cannot_agree, unmet.values()), None):
                conflict = conflict or f"requirements conflict: {', but '.join(map(str, clash))}"
                last = clash[-1].by
                if last is None or last.folder.joinpath("direct_url.json").exists():
                    break
                roots.append(Requirement(f"{last.name}<{last.version.partition('+')[0]}"))
                continue
            try:
                installer.install([_line(name, demands) for name, demands in unmet.items()])
            except InstallError as error:
                raise InstallError(conflict or str(error)) from None
        raise InstallError(conflict or f"the installer does not provide {', '.join(unmet)}")


def _line(name: str, demands: list[Demand]) -> str:
    url = next((demand.requirement.url for demand in demands if demand.requirement.url), None)
    return f"{name} @ {url}" if url else f"{name}{_together(demands)}"


def _together(demands: list[Demand]) -> SpecifierSet:
    return reduce(and_, (demand.requirement.specifier for demand in demands))


def _cannot_agree(demands: list[Demand]) -> bool:
    """Any version that fits all of them is at a bound, just above one, or below all."""
    together = _together(demands)
    bounds = [clause.version.removesuffix(".*") for clause in together]
    candidates = ["0.0.1", "99999", *bounds, *(f"{bound}{step}" for bound in bounds for step in (".0.0.1", ".99999"))]
    return len(demands) > 1 and not any(_admits(together, candidate) for candidate in candidates)


def _admits(specifier: SpecifierSet, version: str) -> bool:
    try:
        return not specifier or specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False
