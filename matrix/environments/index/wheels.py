"""Lists the wheels that pip would see, and reads their requirements without installing them."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from email.parser import BytesHeaderParser
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from triton_compat.core.errors import CompatError
from triton_compat.core.secrets.finding import without_login
from triton_compat.matrix.environments import files
from triton_compat.matrix.environments.index.pip_settings import PipSettings

if TYPE_CHECKING:
    from triton_compat.matrix.environments.index.web import Client


class Unavailable(CompatError):
    """The request makes sense, but cannot be met on this machine today."""


class NoAnswer(Unavailable):
    """The request is for whatever is newest, and the place that would know could not be asked."""


@dataclass(frozen=True)
class Wheel:
    name: str
    version: Version
    tags: frozenset[Tag]
    url: str = field(default="", repr=False)  # empty if it is here already
    requires_python: str | None = None
    uploaded: str | None = None
    yanked: bool = False


class Index:
    def __init__(self, pip: PipSettings) -> None:
        self.pip = pip
        self.listed: dict[str, list[Wheel]] = {}
        self._errors: dict[str, str] = {}
        self._in_main: set[str] = set()  # the names of which the first index lists a wheel

    def wheels(self, name: str) -> list[Wheel]:
        if name not in self.listed:
            pages = [f"{index.rstrip('/')}/{name}/" for index in self.pip.indexes]
            found = {place: self._wheels_at(place, name) for place in [*self.pip.several("find-links"), *pages]}
            if pages and found[pages[0]]:
                self._in_main.add(name)
            self.listed[name] = list(chain(*found.values()))
        return self.listed[name]

    def error(self, name: str) -> str | None:
        """Return the error of the first place that did not answer, and so may hold more wheels of `name`."""
        self.wheels(name)
        return self._errors.get(name)

    def main_lists(self, name: str) -> bool:
        """Tell whether the main index has a wheel of `name`. A missing page or a login page answers with none."""
        self.wheels(name)
        return name in self._in_main

    def requirements(self, wheel: Wheel) -> list[str]:
        """Return a wheel's requirements. They never change, so they are read once and kept."""
        url = wheel.url.partition("#")[0]
        path = Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None
        key = files.digest(without_login(wheel.url), path and files.stamp(path))
        file = files.home() / "requirements" / f"{key}.json"
        if (lines := files.load(file, list[str])) is None:
            with _reading(url):
                metadata = _metadata_in(zipfile.ZipFile(path)) if path else self._metadata(url)
            files.remember(file, lines := BytesHeaderParser().parsebytes(metadata).get_all("Requires-Dist", []))
        return lines

    def _wheels_at(self, place: str, name: str) -> list[Wheel]:
        try:
            with _reading(place), suppress(FileNotFoundError):
                return [
                    replace(wheel, requires_python=link.requires_python, uploaded=uploaded, yanked=link.is_yanked)
                    for link, uploaded in self._client.links(place)
                    if (wheel := wheel_at(link.url)) and wheel.name == name
                ]
        except Unavailable as error:
            self._errors.setdefault(name, str(error))
        return []

    def _metadata(self, url: str) -> bytes:
        with suppress(OSError):
            if b"Metadata-Version:" in (separate := self._client.get(f"{url}.metadata").content):
                return separate
        return _metadata_in(self._client.archive(url))

    @cached_property
    def _client(self) -> Client:
        from triton_compat.matrix.environments.index.web import Client  # slow to import, and most runs ask no index

        return Client(self.pip)


def wheel_at(url: str) -> Wheel | None:
    """Return the wheel that `url` names, or None if it names anything else."""
    try:
        name, version, _, tags = parse_wheel_filename(unquote(urlsplit(url).path.rpartition("/")[2]))
    except (InvalidWheelFilename, InvalidVersion):
        return None
    return Wheel(name, version, tags, url)


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"{place}: {error}") from None
    except Exception as error:  # its text may quote half of a password
        raise Unavailable(f"{place} cannot be read ({type(error).__name__})") from None


def _metadata_in(archive: zipfile.ZipFile) -> bytes:
    with archive:
        return archive.read(min(name for name in archive.namelist() if name.partition("/")[2] == "METADATA"))
