"""Describes builds of Triton and torch, and reads what is installed in a site-packages folder."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Literal

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from triton_compat.core.secrets.finding import without_login
from triton_compat.matrix.environments import defaults

Kind = Literal["release", "nightly", "fork", "wheel"]
Origin = Literal["index", "nightly", "wheel", "url", "system"]


class Package(msgspec.Struct, frozen=True):
    """A package is one build of Triton or torch."""

    name: str
    version: str  # empty if only installing it will tell
    origin: Origin = "index"
    location: str = ""  # the nightly index, the file or the URL; may hold credentials
    content: str = ""  # a digest, where the version does not identify the build
    built: str | None = None

    @property
    def title(self) -> str:
        return self.version if self.name == "triton" and self.version else f"{self.name} {self.version}".strip()

    @property
    def public(self) -> Package:
        """Return the package without the login of its location, so that it can be saved."""
        return msgspec.structs.replace(self, location=without_login(self.location))

    @property
    def kind(self) -> Kind:
        if self.origin in ("wheel", "url"):
            return "wheel" if self.version else "fork"
        if self.name not in defaults.NIGHTLY_NAMES:
            return "fork"
        is_release = self.name == "triton" and self.origin != "nightly" and not re.search(r"dev|\+", self.version)
        return "release" if is_release else "nightly"


class InstalledPackage(PathDistribution):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.folder = folder  # its .dist-info

    @property
    def commit(self) -> str | None:
        """Return the commit that it was installed from, if it came from a repository."""
        origin = json.loads(self.read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"]) if "vcs_info" in origin else None


def installed(sites: Iterable[Path]) -> dict[str, InstalledPackage]:
    """Return the packages in these folders by name. An earlier folder hides a later one, as on `sys.path`."""
    folders = [folder for site in sites for folder in sorted(site.glob("*-info"))]
    return {canonicalize_name(folder.stem.partition("-")[0]): InstalledPackage(folder) for folder in reversed(folders)}


def parse_requirements(lines: Iterable[str] | None, markers: dict[str, str] | None = None) -> list[Requirement]:
    """Parse requirements, and give them canonical names. A line that only old tools accept is skipped.

    If `markers` describe a Python, only the requirements that apply to it are returned.
    """
    requirements = []
    for line in lines or []:
        with suppress(InvalidRequirement):
            requirement = Requirement(line)
            requirement.name = canonicalize_name(requirement.name)
            if not markers or not requirement.marker or requirement.marker.evaluate({**markers, "extra": ""}):
                requirements.append(requirement)
    return requirements
