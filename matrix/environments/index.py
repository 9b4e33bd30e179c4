"""Lists the wheels that pip would see, and reads their requirements without installing them."""

from __future__ import annotations

import json
import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from email.parser import BytesHeaderParser
from html.parser import HTMLParser
from pathlib import Path
from typing import IO, NamedTuple, cast
from urllib.parse import unquote, urljoin, urlsplit

from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from triton_compat.matrix.credentials import redact
from triton_compat.matrix.environments.sources import Sources
from triton_compat.matrix.environments.web import RemoteFile, Unreachable, Web

_JSON = "application/vnd.pypi.simple.v1+json"


class Link(NamedTuple):
    url: str
    requires_python: str | None = None
    uploaded: str | None = None
    yanked: bool = False


@dataclass(frozen=True)
class Wheel:
    name: str
    version: Version
    tags: frozenset[Tag]
    link: Link = field(default=Link(""), repr=False)  # no URL: it is here already


@dataclass(frozen=True)
class Listing:
    wheels: list[Wheel]
    errors: list[str]  # of places that did not answer, which may hold more


class Index:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._web = Web(sources)
        self._listings: dict[str, Listing] = {}

    def listing(self, name: str) -> Listing:
        if name not in self._listings:
            places = [f"{index.rstrip('/')}/{name}/" for index in self.sources.indexes]
            with ThreadPoolExecutor() as pool:
                pages = [pool.submit(self._links, place) for place in [*self.sources.several("find-links"), *places]]
            listing = Listing([], [])
            for page in pages:
                try:
                    listing.wheels.extend(wheel for link in page.result() if (wheel := wheel_at(link, name)))
                except Unreachable as error:
                    listing.errors.append(str(error))
            self._listings[name] = listing
        return self._listings[name]

    def asked(self, name: str) -> bool:
        return name in self._listings

    def requirements(self, wheel: Wheel) -> list[str]:
        url = wheel.link.url.partition("#")[0]
        try:
            if path := local_path(url):
                metadata = _metadata_in(path)
            elif separate := self._separate_metadata(url):
                metadata = separate
            else:
                metadata = _metadata_in(cast(IO[bytes], RemoteFile(self._web, url)))
        except (OSError, zipfile.BadZipFile, StopIteration):
            raise Unreachable(f"{redact(url)} is not a readable wheel") from None
        return BytesHeaderParser().parsebytes(metadata).get_all("Requires-Dist", [])

    def _separate_metadata(self, url: str) -> bytes | None:
        try:
            page = self._web.get(f"{url}.metadata")
        except Unreachable:
            return None
        return page.body if page and b"Metadata-Version:" in page.body else None

    def _links(self, place: str) -> list[Link]:
        if path := local_path(place):
            return _local_links(path)
        page = self._web.get(place, Accept=f"{_JSON}, text/html;q=0.1")
        if page is None:
            return []
        if page.content_type != _JSON:
            return _Anchors(page.url, page.body).links
        try:
            return [
                Link(
                    urljoin(page.url, file["url"]),
                    file.get("requires-python"),
                    file.get("upload-time"),
                    bool(file.get("yanked")),
                )
                for file in json.loads(page.body)["files"]
            ]
        except (ValueError, KeyError, TypeError):
            raise Unreachable(f"{redact(place)} did not answer with a list of files") from None


def wheel_at(link: Link, name: str | None = None) -> Wheel | None:
    """None if the link is to anything but a wheel (of `name`)."""
    filename = unquote(urlsplit(link.url).path.rpartition("/")[2])
    if name and canonicalize_name(filename.partition("-")[0]) != name:
        return None
    try:
        distribution, version, _, tags = parse_wheel_filename(filename)
    except (InvalidWheelFilename, InvalidVersion):
        return None
    return Wheel(distribution, version, tags, link)


def local_path(place: str) -> Path | None:
    if place.startswith("file:"):
        return Path(unquote(urlsplit(place).path))
    return None if "://" in place else Path(place)


def _local_links(path: Path) -> list[Link]:
    page = path / "index.html" if path.is_dir() else path
    links = [Link(file.as_uri()) for file in path.glob("*.whl")]
    if page.suffix == ".whl":
        return [Link(page.as_uri())]
    return links + (_Anchors(page.as_uri(), page.read_bytes()).links if os.path.isfile(page) else [])


def _metadata_in(file: Path | IO[bytes]) -> bytes:
    with zipfile.ZipFile(file) as archive:
        members = (name for name in archive.namelist() if name.partition("/")[2] == "METADATA")
        return archive.read(next(members))


class _Anchors(HTMLParser):
    def __init__(self, url: str, page: bytes) -> None:
        super().__init__()
        self._url = url
        self.links: list[Link] = []
        self.feed(page.decode(errors="replace"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        found = dict(attrs)
        if tag == "a" and found.get("href"):
            url = urljoin(self._url, found["href"])
            self.links.append(
                Link(url, found.get("data-requires-python"), found.get("data-upload-time"), "data-yanked" in found)
            )
