"""Parses the values of --triton, --torch and --with, as people write them."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from triton_compat.core.errors import UsageError
from triton_compat.matrix.config.spelling import closest
from triton_compat.matrix.config.toml import read_toml

OVER = " over "
FILES_ONLY = "files:"  # before a requirement of --with, it asks for the Python files alone
_WORDS = {"triton": ("latest", "nightly"), "torch": ("paired", "system", "latest", "nightly")}
_FORMS = {
    "triton": "3.1.0, '>=3.0', latest, nightly, NAME==VERSION, 'NAME @ URL', a wheel file, or 'BUILD over BUILD'",
    "torch": "2.8.0, '>=2.6', paired, system, latest or nightly",
}


@dataclass(frozen=True)
class Spec:
    """A spec asks for builds of the distribution `name`. Its `value` is a version, a specifier, a path or a URL."""

    form: Literal["exact", "range", "wheel", "url", "latest", "nightly", "paired", "system"]
    name: str
    value: str = ""

    def __str__(self) -> str:
        prefix = "" if self.name in _WORDS else self.name
        match self.form:
            case "exact":
                return f"{prefix}=={self.value}" if prefix else self.value
            case "range":
                return prefix + self.value
            case "url":
                return f"{self.name} @ {self.value}"
            case _:
                return self.value or self.form


@dataclass(frozen=True)
class Extra:
    """An extra is a value of --with: a requirement, or a project folder or an archive with the extras it names."""

    text: str
    path: Path | None = None
    extras: tuple[str, ...] = ()
    library: str | None = None  # the value of --library that it is installed for
    file: str | None = None  # the value of --with-requirements that lists it
    settings: tuple[tuple[str, str], ...] = ()  # the settings of pip that this file makes

    @property
    def requirement(self) -> Requirement | None:
        """Return the requirement that it states. A folder or an archive states none."""
        return None if self.path else Requirement(self.text.removeprefix(FILES_ONLY))

    @property
    def name(self) -> str | None:
        return canonicalize_name(requirement.name) if (requirement := self.requirement) else None

    @property
    def project(self) -> dict[str, Any]:
        """Return the [project] table of a folder's pyproject.toml, or an empty one."""
        file = self.path / "pyproject.toml" if self.path else None
        return dict(read_toml(file).get("project", {})) if file and file.is_file() else {}


def parse_triton(text: str, root: Path | None = None) -> tuple[Spec, ...]:
    """Return the distributions that a value of --triton installs, the topmost first."""
    parts = [text] if _path(text, root).is_file() else text.split(OVER)
    specs = tuple(_parse_build(part.strip(), root) for part in parts)
    if len(specs) > 1 and any(spec.form == "range" for spec in specs):
        raise UsageError(f"{text!r}: each side of 'over' is one build, such as 2.0.0, and not a range")
    return specs


def parse_torch(text: str) -> Spec:
    spec = _parse_versions(text.strip(), "torch")
    if spec.name != "torch":
        raise _not_understood(text, "torch")
    return spec


def parse_extra(text: str, root: Path | None = None) -> Extra:
    text = text.strip().removeprefix("-e ").strip()
    if text.startswith(FILES_ONLY):
        if (rest := parse_extra(text.removeprefix(FILES_ONLY), root)).path:
            raise UsageError(f"{FILES_ONLY} takes a requirement, such as {FILES_ONLY}mamba-ssm, and not a path")
        return Extra(FILES_ONLY + rest.text)
    if listing := re.fullmatch(
        r"(?:-r|--requirement)[ =]*(.+)|([^@<>=;]*\.(?:txt|pip))|(\S*requirements\S*\.(?:in|lock))", text
    ):
        file = shlex.quote(next(filter(None, listing.groups())))
        raise UsageError(f"{file} is a requirements file, and no package. Write --with-requirements {file}")
    location, bracket, extras = text.partition("[") if text.endswith("]") else (text, "", "")
    is_archive = location.endswith((".whl", ".tar.gz", ".zip"))
    if "://" in text or not (is_archive or "/" in location or location.startswith((".", "~"))):
        try:
            Requirement(text)
        except InvalidRequirement:
            forms = "einops, 'einops>=0.8', 'NAME @ URL', a wheel file, or a project folder such as . or '.[test]'"
            raise UsageError(f"{text!r} is no requirement. Write {forms}") from None
        return Extra(text)
    path = _path(location, root)
    if not any(file.is_file() for file in (path, path / "pyproject.toml", path / "setup.py")):
        raise UsageError(f"{location} is neither a package file nor a folder with a pyproject.toml or a setup.py")
    shown = str(path) if path.is_absolute() or str(path).startswith(".") else f"./{path}"
    return Extra(shown + bracket + extras, path.resolve(), tuple(re.findall(r"[\w.-]+", extras)))


def relative(text: str, root: Path | None) -> str:
    """Return the way from the working directory to a path that is written in the pyproject.toml of `root`."""
    text = os.path.expanduser(text)
    return text if root is None or os.path.isabs(text) else os.path.relpath(root / text)


def split_words(text: str) -> list[str]:
    """Split `text` as a shell does."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(str(error).lower()) from None


def _path(text: str, root: Path | None) -> Path:
    return Path(relative(text, root))


def _parse_build(text: str, root: Path | None) -> Spec:
    if "://" in text:
        if named := re.fullmatch(r"([\w.-]+)\s*@\s*([a-z+]+://\S+)", text):
            return Spec("url", canonicalize_name(named[1]), named[2])
        return Spec("url", _wheel_name(re.split("[?#]", text)[0].replace("%2B", "+")), text)
    if not text.endswith(".whl"):
        return _parse_versions(text, "triton")
    path = _path(text, root)
    if not path.is_file():
        guess = closest(path.name, [wheel.name for wheel in path.parent.glob("*.whl")])
        raise UsageError(f"there is no file {path}." + (f" Did you mean {path.with_name(guess)}?" if guess else ""))
    return Spec("wheel", _wheel_name(text), str(path))


def _wheel_name(location: str) -> str:
    try:
        return parse_wheel_filename(location.rpartition("/")[2])[0]
    except (InvalidWheelFilename, InvalidVersion):
        raise UsageError(f"{location} is not named like a wheel: NAME-VERSION-PYTHON-ABI-PLATFORM.whl") from None


def _parse_versions(text: str, default: str) -> Spec:
    word = text.lower()
    if word in _WORDS[default]:
        return Spec(word, default)  # type: ignore[arg-type]
    named = re.fullmatch(r"([a-z][\w.-]*)\s*([<>=!~].*)", word)
    name, rest = (canonicalize_name(named[1]), named[2]) if named else (default, word)
    try:
        if series := re.fullmatch(r"v?(\d+\.\d+)(?:\.[*x])?|v?(\d+)\.[*x]", rest):
            return Spec("range", name, f"=={series[1] or series[2]}.*")
        if exact := re.fullmatch(r"(?:={2,3}\s*)?(v?\d+\.[^*,]+)", rest):
            version = Version(exact[1])
            return Spec("exact", name, f"{version}.0" if re.fullmatch(r"\d+\.\d+", str(version)) else str(version))
        if specifier := SpecifierSet(rest):
            return Spec("range", name, str(specifier))
    except (InvalidVersion, InvalidSpecifier):
        pass
    raise _not_understood(text, default)


def _not_understood(text: str, name: str) -> UsageError:
    numbers = re.findall(r"\d+", text.lower().replace("o", "0") if text[:1].isdigit() else text)
    comparison = next((sign + "=" for sign in "<>" if sign in text), "")
    guess = closest(text, _WORDS[name]) or (numbers and comparison + ".".join([*numbers, "0"][: max(2, len(numbers))]))
    suggestion = f" Did you mean {guess!r}?" if guess and "/" not in text else ""
    return UsageError(f"{text!r} names no build of {name}.{suggestion} Write {_FORMS[name]}")
