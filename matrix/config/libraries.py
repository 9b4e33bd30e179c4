"""Reads the libraries of `kernels/libraries/libraries.toml`, and the values of --library."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from triton_compat.core.errors import UsageError
from triton_compat.matrix.config.specs import FILES_ONLY, Extra
from triton_compat.matrix.config.spelling import unknown
from triton_compat.matrix.settings import Settings

ALL = "all"
FOLDER = "kernels/libraries"


class Library(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    version: str
    package: str | None = None
    files: bool = False
    needs: tuple[str, ...] = ()


_TABLE = Path(__file__).parents[2] / FOLDER / "libraries.toml"
LIBRARIES = msgspec.toml.decode(_TABLE.read_bytes(), type=dict[str, Library])


def parse_library(text: str) -> str:
    """Check a value of --library, and return it as `all`, `NAME` or `NAME==VERSION` with the table's own name."""
    if text.lower() == ALL:
        return ALL
    word, *version = re.split(r"\s*==\s*", text, maxsplit=1)
    names = {alias: name for name, library in LIBRARIES.items() for alias in (library.package, name)}
    if re.search(r"[<>=!~]", word):
        raise UsageError(f"{text!r}: a library is tested in one version, as in liger-kernel==0.8.7")
    if (name := names.get(canonicalize_name(word))) is None:
        raise unknown("library", word, [*LIBRARIES, ALL])
    try:
        return "==".join([name, *(str(Version(each)) for each in version)])
    except InvalidVersion:
        raise UsageError(f"{version[0]!r} is no version of {name}") from None


def tests_of(name: str) -> str:
    return f"{FOLDER}/test_{name.replace('-', '_')}.py"


def versions(settings: Settings) -> dict[str, str]:
    """Return the version of each library that was asked for, by --library or by the id of one of its tests."""
    files = {str(PurePosixPath(path.partition("::")[0])) for path in settings.paths}
    everything = ALL in settings.libraries or FOLDER in files
    named: dict[str, str] = {}
    for name, _, version in (text.partition("==") for text in settings.libraries):
        if version and named.setdefault(name, version) != version:
            raise UsageError(f"--library names two versions of {name}. Give each a run of its own")
    return {
        name: named.get(name, library.version)
        for name, library in LIBRARIES.items()
        if everything or name in named or name in settings.libraries or tests_of(name) in files
    }


def extras(settings: Settings) -> list[Extra]:
    """Return the packages to install for the libraries that were asked for."""
    found = []
    for name, version in versions(settings).items():
        library = LIBRARIES[name]
        own = f"{FILES_ONLY * library.files}{library.package or name}=={version}"
        found += [Extra(text, library=f"{name}=={version}") for text in (own, *library.needs)]
    return found
