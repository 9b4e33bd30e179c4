"""Takes a package's Python files out of its source archive, and builds nothing."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.version import Version

from triton_compat.core.secrets.finding import without_login
from triton_compat.matrix.environments.index.pip_settings import PipSettings
from triton_compat.matrix.environments.store.installer import InstallError

if TYPE_CHECKING:
    from unearth import Link, PackageFinder, Source

_EXTENSION = re.compile(r"""Extension\(\s*(?:name\s*=\s*)?["']([\w.]+)["']""")
_NOT_THE_PACKAGE = ("test", "tests", "benchmarks", "examples", "docs")
_PLACEHOLDER = '''"""In place of an extension that was not built, so that the package can be imported."""

import unittest


def __getattr__(name):
    def missing(*args, **kwargs):
        raise unittest.SkipTest(f"{__name__}.{name} is native code, which `--with files:` does not build")

    if name.startswith("__"):
        raise AttributeError(name)
    return missing
'''


def unpack(requirement: str, pip: PipSettings, site: Path) -> None:
    with tempfile.TemporaryDirectory(dir=site) as scratch:
        root = _download(Requirement(requirement), pip, Path(scratch))
        metadata = (root / "PKG-INFO").read_text(encoding="utf-8")
        name, version = (re.findall(rf"^{field}: (.+)", metadata, re.MULTILINE)[0] for field in ("Name", "Version"))
        name = re.sub(r"[-.]", "_", name).lower()
        packages = [file.parent for file in (*root.glob("*/__init__.py"), *root.glob("src/*/__init__.py"))]
        packages = [each for each in packages if each.name == name] or packages
        if not (packages := [each for each in packages if each.name not in _NOT_THE_PACKAGE]):
            raise InstallError(f"the source archive of {requirement} has no Python package at its top or in src/")
        for package in packages:
            shutil.rmtree(site / package.name, ignore_errors=True)
            shutil.move(package, site)
        setup = "".join(file.read_text(errors="replace") for file in root.glob("setup.py"))
    for extension in _EXTENSION.findall(setup):
        module = site.joinpath(*extension.split(".")).with_suffix(".py")
        module.parent.mkdir(parents=True, exist_ok=True)
        module.write_text(_PLACEHOLDER)
    (info := site / f"{name}-{version}.dist-info").mkdir(exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    (info / "RECORD").write_text("".join(f"{package.name}/__init__.py,,\n" for package in packages))


def look_up(requirement: str, pip: PipSettings) -> str:
    """Return the name of the archive that `unpack` would take."""
    with _fetching(parsed := Requirement(requirement), pip) as finder:
        return without_login(parsed.url) if parsed.url else _newest(parsed, pip, finder).filename


def _download(requirement: Requirement, pip: PipSettings, folder: Path) -> Path:
    from unearth import Link

    with _fetching(requirement, pip) as finder:
        link = Link(requirement.url) if requirement.url else _newest(requirement, pip, finder)
        return finder.download_and_unpack(link, folder / "source")


@contextmanager
def _fetching(requirement: Requirement, pip: PipSettings) -> Iterator[PackageFinder]:
    from unearth import PackageFinder

    from triton_compat.matrix.environments.index.web import Client

    try:
        yield PackageFinder(Client(pip), no_binary=[requirement.name])  # type: ignore[arg-type]
    except InstallError:
        raise
    except Exception as error:  # its text may quote half of a password
        raise InstallError(f"{requirement} could not be fetched ({type(error).__name__})") from None


def _newest(requirement: Requirement, pip: PipSettings, finder: PackageFinder) -> Link:
    """Return the newest source archive. Each place is asked alone, since one that lacks it would end the search."""
    places: list[Source] = [{"url": url, "type": "index"} for url in pip.indexes]
    places += [{"url": url, "type": "find_links"} for url in pip.several("find-links")]
    found: list[tuple[Version, Link]] = []
    for place in places:
        finder.sources = [place]
        with suppress(FileNotFoundError):
            found += [(Version(each.version or "0"), each.link) for each in finder.find_matches(requirement)]
    if not found:
        raise InstallError(f"no source archive of {requirement} was found")
    return max(found, key=lambda each: (not each[0].is_prerelease, each[0]))[1]
