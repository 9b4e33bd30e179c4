"""Finds the builds that can be had: on the user's indexes, on nightly indexes, as files, or in the store."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.version import Version

from triton_compat.core.errors import UsageError
from triton_compat.core.secrets.finding import without_login
from triton_compat.matrix.config.specs import Spec
from triton_compat.matrix.config.spelling import closest, unknown
from triton_compat.matrix.environments import defaults, files
from triton_compat.matrix.environments.index import git
from triton_compat.matrix.environments.index.interpreters import Interpreter
from triton_compat.matrix.environments.index.nightlies import (
    Listing,
    Nightlies,
    age,
    as_listings,
    commit_in,
    date_in,
    in_utc,
    looks_nightly,
)
from triton_compat.matrix.environments.index.pairing import is_release
from triton_compat.matrix.environments.index.pip_settings import PipSettings
from triton_compat.matrix.environments.index.wheels import Index, NoAnswer, Unavailable, Wheel, wheel_at
from triton_compat.matrix.environments.layers import layers_in
from triton_compat.matrix.environments.packages import Package
from triton_compat.reports.analysis.bounds import PUBLISHED

_FAR_OFF = Version("9999")  # only a range with no end holds it


class NotListed(UsageError):
    """An index answered, and has no such build. That is most likely a typing mistake."""

    def __init__(self, name: str, mistake: UsageError | str) -> None:
        super().__init__(str(mistake))
        self.name = name


class NotAhead(Unavailable):
    """The newest nightly has nothing that the latest release lacks, as is usual for some weeks after a release."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(reason)
        self.name = name


class Catalogue:
    def __init__(self, nightly_indexes: Sequence[str]) -> None:
        self.index = Index(PipSettings.read())
        self.notes: list[str] = []
        self.nightlies = Nightlies(nightly_indexes, self.index.pip)
        self._commits: dict[git.GitUrl, str] = {}

    def versions(self, name: str) -> list[Version]:
        """Return the releases of `name` from 2.0 on, oldest first. Offline, those that are built count too."""
        if error := self.index.error(name):
            self.notes.append(f"Only what is on this machine counts as a release of {name}: {error}")
        return self._versions(name)

    def _versions(self, name: str) -> list[Version]:
        found = set(_releases_in(self.index, name))
        if self.index.error(name) or self.index.pip.no_index:
            found |= {Version(each.package.version) for each in self.built(name) if each.package.origin == "index"}
        if name == "torch":
            found = {Version(version.public) for version in found}
        return sorted(found)

    def matching(self, spec: Spec, also: Sequence[Version] = ()) -> list[Spec]:
        """Turn a range into the newest patch of each of its minor versions, and `latest` into the newest release.

        Any other spec stays as it is. `also` are releases that need no index, such as the system's own. `NoAnswer` is
        raised if there may be newer releases than this machine can see.
        """
        if spec.form in ("range", "latest"):
            self._check_listed(spec, also)
        elif spec.form == "exact":
            self._check_not_dropped(spec, also)
        return self.matching_here(spec, also)

    def matching_here(self, spec: Spec, also: Sequence[Version] = ()) -> list[Spec]:
        """Do as `matching` does, among the releases that this machine can see, though there may be newer ones."""
        if spec.form not in ("range", "latest"):
            return [spec]
        if self.index.pip.no_index:
            self.notes.append(f"pip is set to use no index, so this run could not check for a newer {spec.name}.")
        versions = sorted({*self.versions(spec.name), *also})
        if spec.form == "latest":
            allowed = list(self.index.pip.constraint(spec.name).filter(versions))[-1:]
        else:
            by_minor = {version.release[:2]: version for version in SpecifierSet(spec.value).filter(versions)}
            allowed = list(by_minor.values())
        if not allowed:
            raise self._absent(spec, versions)
        return [Spec("exact", spec.name, str(version)) for version in allowed]

    def listings(self, spec: Spec) -> list[Listing]:
        """Return the builds that one version, file or URL stands for. A torch may have several, such as +cpu."""
        if (url := git.parse(spec.value)) and not url.is_commit:
            return [self._from_git(spec, url)]
        if spec.form != "exact":
            return [direct(spec)]
        wheels = self.index.wheels(spec.name)
        listings, built = _of_version(spec, as_listings(wheels)), _of_version(spec, self.built(spec.name))
        if not listings and looks_nightly(spec.name, Version(spec.value)):
            listings = built or self._nightly(spec)
        if listings or built:
            return listings + built
        if self.index.error(spec.name):  # the installer may have ways to log in that we lack
            return [Listing(Package(spec.name, spec.value))]
        raise self._absent(spec, sorted({wheel.version for wheel in wheels}))

    def newest_nightly(self, name: str, interpreters: Sequence[Interpreter]) -> Listing:
        """Return the newest nightly of `name`. Raise `NotAhead` if it would say nothing of the next release."""
        listing = self.nightlies.newest(name, interpreters)
        build = listing.package
        branch = self.nightlies.branch_of(listing, interpreters) if name == "triton" else None
        described = f"{build.name} {build.version}" + (f", of {build.built[:10]}" if build.built else "")
        if error := self.index.error(name):
            raise NoAnswer(f"whether {described} is ahead of the latest release cannot be looked up: {error}")
        for latest in self.versions(name)[-1:]:
            if not self._is_ahead(build, branch, name, latest):
                raise NotAhead(
                    name,
                    f"the newest nightly, {described}, is not ahead of the release {latest}, which --{name} latest "
                    f"tests. To test that nightly all the same, write --{name} {build.name}=={build.version}",
                )
        origin = f" {_origin(build, branch)}" if name == "triton" else ""
        self.notes.append(f"The nightly is {described}, from {build.location}.{origin}")
        return listing

    def _is_ahead(self, build: Package, branch: str | None, name: str, latest: Version) -> bool:
        """Tell whether a nightly has something that the latest release lacks.

        The version on main may lag behind the releases, so the date decides, except for an older release branch.
        """
        version = Version(build.version)
        if branch and version.release[:2] < latest.release[:2]:
            return False
        released = [in_utc(wheel.uploaded or "") for wheel in self.index.wheels(name) if wheel.version == latest]
        if build.built and (date := min(filter(None, released), default=None)):
            return version.release > latest.release or build.built >= date
        return version >= latest

    def _check_not_dropped(self, spec: Spec, also: Sequence[Version]) -> None:
        """Refuse a nightly from before 2.0.0, which old advice names and PyPI dropped, unless a mirror kept it."""
        version = Version(spec.value)
        if spec.name != "triton" or not version.is_devrelease or version > Version("2.0.0") or version in also:
            return
        listings = [*as_listings(self.index.wheels(spec.name)), *self.built(spec.name)]
        for url in self.nightlies.urls if self.nightlies.are_named else ():
            listings += self.nightlies.listings(url, [spec.name])
        if not (_of_version(spec, listings) or self.index.error(spec.name)):
            raise NotListed(
                spec.name,
                f"PyPI no longer has Triton {version}, or any other nightly from before 2.0.0. If you kept its wheel, "
                "give the file: --triton FILE.whl. Give a fork as --triton NAME==VERSION, or as "
                "--triton 'NAME @ git+URL@BRANCH#subdirectory=python'. The nearest release is 2.0.0",
            )

    def _nightly(self, spec: Spec) -> list[Listing]:
        """Return the listings of a nightly that is named by its version, from the first nightly index that has it."""
        others, errors = [], []
        for url in self.nightlies.urls:
            try:
                others += self.nightlies.listings(url, [spec.name])
            except Unavailable as error:
                errors.append(str(error))
            if found := _of_version(spec, others):
                return found
        if errors:
            raise Unavailable("; ".join(errors))
        if others:
            versions = [listing.package.version for listing in sorted(others, key=age)]
            mistake = unknown(f"nightly of {spec.name}", spec.value, versions[-5:], closest(spec.value, versions))
            raise NotListed(spec.name, mistake)
        return []

    def built(self, name: str) -> list[Listing]:
        return [listing for listing in self._built if listing.package.name == name]

    def releases(self) -> list[str]:
        """Return Triton's releases, or none unless every index has answered just now."""
        pip, index = self.index.pip, self.index
        if "triton" not in index.listed:  # the run does not depend on the answer, so it waits 5 seconds at most
            impatient = {"retries": "0", "timeout": str(min(5, pip.number("timeout", 5)))}
            index = Index(PipSettings(pip.options | impatient))
        return [] if pip.no_index or index.error("triton") else list(map(str, _releases_in(index, "triton")))

    def _check_listed(self, spec: Spec, also: Sequence[Version]) -> None:
        """Raise `NoAnswer` unless the indexes can say which releases a range or `latest` stands for.

        With no index, a folder of wheels may stand for a range that has an end, and never for the newest of all.
        """
        is_endless = spec.form == "latest" or _FAR_OFF in SpecifierSet(spec.value)
        unasked = "pip is set to use no index" if self.index.pip.no_index and is_endless else None
        if why := self.index.error(spec.name) or unasked or (is_endless and self._why_stale(spec.name)):
            here = ", ".join(map(str, sorted({*self._versions(spec.name), *also})))
            advice = f". Name exact versions instead; this machine has {here}" if here else ""
            raise NoAnswer(f"the newest {spec.name}{spec.value} cannot be looked up: {why}{advice}")

    def _why_stale(self, name: str) -> str | None:
        """Return why the newest Triton that was seen cannot count as the latest, if it is older than one we know of.

        A mirror that only lags behind is still the user's index, and gets a note. But pip's other sources do not stand
        in for an index that lists no Triton at all.
        """
        newest = max(self._versions(name), default=None)
        if name != "triton" or newest is None or newest >= max(PUBLISHED):
            return None
        if not self.index.main_lists(name):
            return f"the index lists no Triton, and pip's other sources end at {newest}"
        self.notes.append(f"The index ends at Triton {newest}, though {max(PUBLISHED)} has been released.")
        return None

    def _from_git(self, spec: Spec, url: git.GitUrl) -> Listing:
        """Return the build of the commit that a branch stands at, or of the one last built if git gets no answer."""
        if url not in self._commits:
            try:
                commit = url.commit_now(self.index.pip.number("timeout", 15))
            except NoAnswer as error:
                if not (commit := files.load(url.memo, str) or ""):
                    raise
                self.notes.append(f"This run could not check for a newer commit of {spec.name}: {error}")
            self.notes.append(f"{spec} is tested at commit {commit}.")
            self._commits[url] = commit
        return direct(Spec("url", spec.name, url.at(self._commits[url])))

    @cached_property
    def _built(self) -> list[Listing]:
        listings = []
        for manifest in filter(None, (layer.manifest for layer in layers_in(files.home() / "layers"))):
            if (package := manifest.package) and package.origin in ("index", "nightly"):
                tags = frozenset([Tag(manifest.abi.rstrip("dt"), "none", "any")])
                listings.append(Listing(package, [Wheel(package.name, Version(package.version), tags)]))
        return listings

    def _absent(self, spec: Spec, versions: Sequence[Version]) -> Exception:
        """Return the error for a build that was not found: a mistake if the index answered, or else `Unavailable`."""
        wanted = spec.name + {"exact": f" {spec.value}", "range": spec.value}.get(spec.form, "")
        listed = [str(version) for version in versions if version.major >= 2 or spec.name != "triton"]
        if error := self.index.error(spec.name):
            return Unavailable(f"no {wanted} is on this machine, and the index did not answer: {error}")
        if self.index.pip.no_index:
            others = f", only {', '.join(listed)}" if listed else ""
            return Unavailable(f"pip is set to use no index, and its find-links have no {wanted}{others}")
        if listed:
            written = spec.value.removeprefix("==").removesuffix(".*") or spec.form
            mistake = unknown(f"version of {spec.name}", written, listed[-40:], _nearest(written, versions))
            return NotListed(spec.name, mistake)
        if spec.name not in defaults.UNDER_TEST and closest(spec.name, defaults.TRITON_NAMES, cutoff=0.82):
            return NotListed(spec.name, unknown("distribution", spec.name, sorted(defaults.TRITON_NAMES)))
        return Unavailable(f"the index has no wheel of {wanted}")


def _origin(nightly: Package, branch: str | None) -> str:
    commit = commit_in(nightly.version)
    which = f"It is commit {commit}" if commit else "Its version names no commit"
    if branch:
        return f"{which}. PyTorch's nightly pins it, and follows Triton's branch {branch}, which is not main."
    return f"{which}, and the index does not say of which branch."


def _releases_in(index: Index, name: str) -> list[Version]:
    found = {
        wheel.version for wheel in index.wheels(name) if is_release(wheel) and not looks_nightly(name, wheel.version)
    }
    return sorted(each for each in found if each.major >= 2 or name not in defaults.UNDER_TEST)


def _of_version(spec: Spec, listings: list[Listing]) -> list[Listing]:
    """Return the listings of the spec's version. A version of torch stands for each of its flavours, such as +cpu."""

    def matches(version: Version) -> bool:
        return Version(spec.value) in (version, Version(version.public) if spec.name == "torch" else None)

    return [listing for listing in listings if matches(Version(listing.package.version))]


def direct(spec: Spec) -> Listing:
    """Describe a wheel file or a URL. A file is known by its members' checksums, so a rebuilt one is another build."""
    if spec.form == "url":
        wheel = wheel_at(spec.value)
        version, content = str(wheel.version) if wheel else "", files.digest(without_login(spec.value))
        return Listing(Package(spec.name, version, "url", spec.value, content), [wheel] if wheel else [])
    path = Path(spec.value).absolute()
    wheel = wheel_at(path.as_uri())
    assert wheel, "its name was checked with the settings"
    try:
        with zipfile.ZipFile(path) as archive:
            content = files.digest([(member.filename, member.CRC, member.file_size) for member in archive.infolist()])
    except zipfile.BadZipFile:
        content = "unreadable"  # the installer will say so
    package = Package(wheel.name, str(wheel.version), "wheel", str(path), content, date_in(wheel.version))
    return Listing(package, [wheel])


def _nearest(written: str, versions: Sequence[Version]) -> str | None:
    """Return the newest patch of the same minor version, or else the version that is spelt most alike."""
    bare = written.lstrip("<>=~!")
    same = [version for version in versions if f"{version}.".startswith(".".join(bare.split(".")[:2]) + ".")]
    return str(same[-1]) if same else closest(bare, map(str, versions), cutoff=0.7) or str(versions[-1])
