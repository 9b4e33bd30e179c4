"""What is installed in a site-packages folder, read from outside."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name


@dataclass(frozen=True)
class Distribution:
    name: str
    folder: Path  # its .dist-info

    @cached_property
    def _metadata(self) -> importlib.metadata.Distribution:
        return importlib.metadata.Distribution.at(self.folder)

    @cached_property
    def version(self) -> str:
        return self._metadata.version

    @cached_property
    def requirements(self) -> list[Requirement]:
        return parse_requirements(self._metadata.requires or [])

    @property
    def files(self) -> list[str]:
        return [line.partition(",")[0] for line in (self._metadata.read_text("RECORD") or "").splitlines()]


def installed(sites: Iterable[Path]) -> dict[str, Distribution]:
    """By name. An earlier folder hides a later one, as on `sys.path`."""
    found: dict[str, Distribution] = {}
    for site in sites:
        for folder in sorted(site.glob("*-info")):
            name = canonicalize_name(folder.stem.partition("-")[0])
            found.setdefault(name, Distribution(name, folder))
    return found


def parse_requirements(lines: Iterable[str]) -> list[Requirement]:
    """With canonical names. A line that old tools wrote and today's refuse is passed over."""
    requirements = []
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        requirement.name = canonicalize_name(requirement.name)
        requirements.append(requirement)
    return requirements


def applying(requirements: Iterable[Requirement], markers: dict[str, str], extra: str = "") -> list[Requirement]:
    return [each for each in requirements if not each.marker or each.marker.evaluate({**markers, "extra": extra})]
