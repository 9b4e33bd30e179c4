"""Finds nightly builds, and tells which is the newest."""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone

from msgspec.structs import replace
from packaging.version import Version

from triton_compat.core.errors import UsageError
from triton_compat.matrix.environments import defaults
from triton_compat.matrix.environments.index.interpreters import Interpreter
from triton_compat.matrix.environments.index.pairing import declares, triton_pins
from triton_compat.matrix.environments.index.pip_settings import PipSettings
from triton_compat.matrix.environments.index.wheels import Index, NoAnswer, Unavailable, Wheel
from triton_compat.matrix.environments.packages import Origin, Package


@dataclass(frozen=True)
class Listing:
    """A listing is a build with the wheels in which it comes. With none, only the installer can tell where it runs."""

    package: Package
    wheels: Sequence[Wheel] = ()

    def runs_on(self, interpreter: Interpreter) -> bool:
        return not self.wheels or any(map(interpreter.loads, self.wheels))


class Nightlies:
    def __init__(self, urls: Sequence[str], pip: PipSettings) -> None:
        self.urls = list(urls or ([] if pip.no_index else defaults.NIGHTLY_INDEXES))
        self.are_named = bool(urls)
        self._indexes = {url: Index(pip.only(url)) for url in self.urls}

    def listings(self, url: str, names: Sequence[str]) -> list[Listing]:
        """Return the nightlies of these distributions on one index. Raise `Unavailable` if it does not answer."""
        index = self._indexes[url]
        if error := next(filter(None, map(index.error, names)), None):
            raise Unavailable(error)
        wheels = (wheel for name in names for wheel in index.wheels(name) if not wheel.yanked)
        return as_listings((wheel for wheel in wheels if looks_nightly(wheel.name, wheel.version)), url)

    def newest(self, name: str, interpreters: Sequence[Interpreter]) -> Listing:
        """Return the newest nightly of `name` across the indexes. Raise `Unavailable` if there is none to be had."""
        found, problems, undated = [], [], []
        # Of the default indexes, only the last still gets new builds.
        for url in self.urls if self.are_named else self.urls[-1:]:
            try:
                listings = self.listings(url, defaults.NIGHTLY_NAMES if name == "triton" else [name])
                listings = [listing for listing in listings if any(map(listing.runs_on, interpreters))]
                newest = _newest_by_date(listings) or self._pinned_by_newest_torch(url, listings, interpreters)
            except Unavailable as error:
                raise NoAnswer(f"the newest nightly of {name} cannot be looked up: {error}") from None
            if newest or len({listing.package.version for listing in listings}) == 1:
                found.append(newest or listings[0])
            undated += [listing.package for listing in listings if not listing.package.built]
            problems.append(f"{url} has no nightly of {name} for a Python on this machine")
        if found:
            return max(found, key=age)
        if undated:
            example = max(undated, key=lambda package: Version(package.version))
            raise UsageError(
                f"{example.location} does not say when its builds were made, so the newest cannot be told. "
                f"Name a version, such as --{name} {example.name}=={example.version}"
            )
        raise Unavailable("; ".join(problems) or "pip is set to use no index, and no --nightly-index is given")

    def torch_for(self, triton: Package, interpreter: Interpreter) -> Listing | None:
        """Return the newest nightly torch that pins this nightly Triton, from the index that the Triton came from."""
        if triton.location in self._indexes:
            for torch in self._torches(triton.location, interpreter):
                if self._declares(triton.location, torch, triton, interpreter):
                    return torch
        return None

    def branch_of(self, triton: Listing, interpreters: Sequence[Interpreter]) -> str | None:
        """Return a nightly's branch if PyTorch pins it, since that pin follows a release branch. No index names one."""
        with suppress(Unavailable):
            if self._pinned_by_newest_torch(triton.package.location, [triton], interpreters):
                return "release/{}.{}.x".format(*Version(triton.package.version).release)
        return None

    def _pinned_by_newest_torch(
        self, url: str, listings: list[Listing], interpreters: Sequence[Interpreter]
    ) -> Listing | None:
        """Return the Triton that the newest torch pins. PyTorch's index dates its torches, and not its Tritons."""
        for interpreter in interpreters if listings else []:
            if torches := self._torches(url, interpreter):
                pinned = (each for each in listings if self._declares(url, torches[0], each.package, interpreter))
                return next((self._dated(url, each, torches, interpreter) for each in pinned), None)
        return None

    def _dated(self, url: str, triton: Listing, torches: list[Listing], interpreter: Interpreter) -> Listing:
        """Give an undated Triton the date of the first torch that pins it, since a pin may stand for months."""
        if triton.package.built:
            return triton
        count = bisect(torches, False, key=lambda torch: not self._declares(url, torch, triton.package, interpreter))
        return Listing(replace(triton.package, built=torches[count - 1].package.built), triton.wheels)

    def _torches(self, url: str, interpreter: Interpreter) -> list[Listing]:
        dated = [
            listing
            for listing in self.listings(url, ["torch"])
            if listing.package.built and listing.runs_on(interpreter)
        ]
        return sorted(dated, key=age, reverse=True)

    def _declares(self, url: str, torch: Listing, triton: Package, interpreter: Interpreter) -> bool:
        wheel = next(filter(interpreter.loads, torch.wheels))
        return declares(triton_pins(self._indexes[url].requirements(wheel), interpreter), triton)


def as_listings(wheels: Iterable[Wheel], nightly_index: str = "") -> list[Listing]:
    builds: dict[tuple[str, Version], list[Wheel]] = {}
    for wheel in wheels:
        builds.setdefault((wheel.name, wheel.version), []).append(wheel)
    origin: Origin = "nightly" if nightly_index else "index"
    return [
        Listing(Package(name, str(version), origin, nightly_index, built=_date(version, own)), own)
        for (name, version), own in builds.items()
    ]


def looks_nightly(name: str, version: Version) -> bool:
    if name == "torch":
        return version.is_devrelease
    return name == "triton-nightly" or bool(version.local or version.is_devrelease or version.is_postrelease)


def age(listing: Listing) -> tuple[str, Version]:
    return listing.package.built or "", Version(listing.package.version)


def commit_in(version: str) -> str | None:
    """Return the commit in a version such as 3.7.0+git1a2b3c4d or 2.1.0+e650d3708b."""
    found = re.search(r"\+(?:git)?([0-9a-f]{7,40})\b", version)
    return found[1] if found else None


def date_in(version: Version) -> str | None:
    """Return the time in a version such as 2.1.0.dev20230822000928 or 3.0.0.post20240716052845."""
    if digits := re.search(r"(?:dev|post)(20\d{6})(\d{6})?(?!\d)", version.public):
        with suppress(ValueError):
            return datetime.strptime(digits[1] + (digits[2] or "000000"), "%Y%m%d%H%M%S").isoformat() + "Z"
    return None


def _date(version: Version, wheels: list[Wheel]) -> str | None:
    """Return when a nightly was built. A mirror's upload times are the copy's, so a date in the version comes first."""
    if not looks_nightly(wheels[0].name, version):
        return None
    return date_in(version) or min(filter(None, (in_utc(wheel.uploaded or "") for wheel in wheels)), default=None)


def in_utc(uploaded: str) -> str | None:
    try:
        time = datetime.fromisoformat(re.sub(r"\.\d+", "", uploaded).replace("Z", "+00:00"))
    except ValueError:
        return None
    return f"{time.astimezone(timezone.utc) if time.tzinfo else time:%Y-%m-%dT%H:%M:%SZ}"


def _newest_by_date(listings: list[Listing]) -> Listing | None:
    """Return the newest nightly, or None if another could be as new.

    That is one which was uploaded in the same second, or which is undated and of no older release.
    """
    dated = sorted((listing for listing in listings if listing.package.built), key=age)
    if not dated:
        return None
    best = dated[-1].package
    for other in (listing.package for listing in listings if listing.package.version != best.version):
        is_tied = other.built == best.built and not date_in(Version(best.version))
        if is_tied or (not other.built and Version(other.version).release >= Version(best.version).release):
            return None
    return dated[-1]
