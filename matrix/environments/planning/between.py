"""Lists the builds that `bisect` searches: releases, dated nightlies, or a folder of wheels."""

from __future__ import annotations

from pathlib import Path

from packaging.version import Version

from triton_compat.core.errors import UsageError
from triton_compat.matrix.config.specs import Spec, parse_triton
from triton_compat.matrix.config.spelling import unknown
from triton_compat.matrix.environments import defaults
from triton_compat.matrix.environments.index.catalogue import Catalogue
from triton_compat.matrix.environments.index.nightlies import age, date_in, looks_nightly
from triton_compat.matrix.environments.index.wheels import wheel_at
from triton_compat.matrix.environments.planning.columns import Column
from triton_compat.matrix.environments.planning.planner import Planner, distinct
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.settings import Settings

Line = list[tuple[str, Spec]]  # versions and their builds, oldest first


def builds_between(settings: Settings, mode: str, gpu: Gpu | None, good: str, bad: str) -> list[Column]:
    """Return the columns from one end to the other, oldest first, with those that cannot be built."""
    planner = Planner(settings, mode, gpu)
    ends = [_end(planner, text, settings.wheels) for text in (good, bad)]
    folder = settings.wheels or next((Path(end.value).parent for end in ends if end.form == "wheel"), None)
    line = _wheels(folder) if folder else _published(planner.catalogue, ends)
    first, last = sorted(_position(end, line) for end in ends)
    if first == last:
        raise UsageError("--good and --bad are the same build")
    columns = [list(planner.columns((spec,))) for _, spec in line[first : last + 1]]
    if any(len(each) > 1 for each in columns):
        raise UsageError("bisect varies Triton alone: give one --torch, one --python and one --env")
    return distinct([column for (column,) in columns])


def _end(planner: Planner, text: str, folder: Path | None) -> Spec:
    if folder and text.endswith(".whl") and (folder / text).is_file():
        text = str(folder / text)
    spec, *below = parse_triton(text)
    if spec.form == "nightly":
        newest = planner.catalogue.newest_nightly("triton", list(planner.interpreters.in_order())).package
        return Spec("exact", newest.name, newest.version)
    matches = [spec] if folder else planner.catalogue.matching(spec)
    if below or len(matches) > 1 or spec.form == "url":
        raise UsageError(f"an end of the search is one version or one wheel file, not {text!r}")
    return matches[0]


def _published(catalogue: Catalogue, ends: list[Spec]) -> Line:
    nightly = [looks_nightly(end.name, Version(end.value)) for end in ends]
    if not any(nightly):
        # With no index to list it, an end may be the system's own Triton.
        unlisted = [Version(end.value) for end in ends if catalogue.index.pip.no_index]
        versions = sorted({*catalogue.versions(ends[0].name), *unlisted})
        return [(str(version), Spec("exact", ends[0].name, str(version))) for version in versions]
    if not all(nightly):
        raise UsageError("a release has no place among nightlies: give two releases, or two nightlies")
    seen: Line = []
    names = list(dict.fromkeys([*(end.name for end in ends), *defaults.NIGHTLY_NAMES]))
    for url in catalogue.nightlies.urls:
        listings = catalogue.nightlies.listings(url, names)
        packages = {listing.package.version: listing.package for listing in sorted(listings, key=age)}
        line = [(each.version, Spec("exact", each.name, each.version)) for each in packages.values() if each.built]
        if all(end.value in packages for end in ends):
            if not all(packages[end.value].built for end in ends):
                raise UsageError(f"{url} does not say when its builds were made. Put them in a folder for --wheels")
            return line
        seen += line
    return seen


def _wheels(folder: Path) -> Line:
    """Order a folder's wheels by the dates in their versions, if all have one, and otherwise by version.

    Commits of one version are ordered by the times of their files.
    """
    found = {file: wheel for file in sorted(folder.glob("*.whl")) if (wheel := wheel_at(file.absolute().as_uri()))}
    found = {file: wheel for file, wheel in found.items() if "triton" in wheel.name}
    if not found:
        raise UsageError(f"there is no wheel of Triton in {folder}")
    all_dated = all(date_in(wheel.version) for wheel in found.values())

    def place(file: Path) -> tuple[object, ...]:
        version = found[file].version
        date = date_in(version) if all_dated else ""
        if version.local and not version.local.replace(".", "").isdecimal():  # a commit's name has no order
            return date, Version(version.public), file.stat().st_mtime_ns
        return date, version, 0

    # Of one build's wheels for several Pythons, that for the Python which is tried first.
    preferred = f"-cp{defaults.PYTHON.replace('.', '')}-"
    builds = {
        (found[file].version, *file.name.split("-")[2:-3]): file
        for file in sorted(found, key=lambda file: preferred in file.name)
    }
    line = sorted(builds.values(), key=place)
    places = [place(file) for file in line if found[file].version.local]
    if len(set(places)) < len(places):
        raise UsageError(f"the wheels in {folder} have no order: neither their versions nor their files' times tell it")
    return [(str(found[file].version), Spec("wheel", found[file].name, str(file))) for file in line]


def _position(end: Spec, line: Line) -> int:
    for position, (version, spec) in reversed(list(enumerate(line))):
        if end.form == "wheel" and Path(end.value).name == Path(spec.value).name:
            return position
        if end.value == version or (end.form == "range" and f"=={version}.".startswith(end.value.removesuffix("*"))):
            return position
    if end.form == "latest":
        return len(line) - 1
    raise unknown("build", str(end), [version for version, _ in line][-40:])
