"""Reads from an index with unearth, using pip's credentials, certificates, proxy, timeout and retries."""

from __future__ import annotations

import io
import os
import re
import ssl
import time
from collections.abc import Iterator
from typing import Any

import httpx2
from unearth import Link, collector
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from triton_compat.matrix.environments.index.sources import Sources

LARGEST = 100 * 2**20
_TEMPORARY = (408, 429, 500, 502, 503, 504)


class Client(PyPIClient):
    """A failed request raises `OSError`: `FileNotFoundError` if the server says that there is no such thing."""

    def __init__(self, sources: Sources) -> None:
        bundle = sources.certificates
        context = ssl.create_default_context(**{"capath" if os.path.isdir(bundle or "") else "cafile": bundle})  # type: ignore[arg-type]
        if certificate := sources.options.get("client-cert"):
            context.load_cert_chain(certificate)
        super().__init__(
            auth=MultiDomainBasicAuth(prompting=False, index_urls=sources.indexes),
            follow_redirects=True,
            headers={"User-Agent": "triton-compat (unearth)"},
            proxy=re.sub(r"^(?!\w+://)(?=.)", "http://", sources.options.get("proxy", "")) or None,
            timeout=sources.number("timeout", 15),
            trusted_hosts=sources.several("trusted-host"),
            verify=context,
        )
        self._retries = int(sources.number("retries", 3))
        self._silent: dict[bytes, str] = {}  # hosts that are not waited for twice

    def links(self, place: str) -> Iterator[tuple[Link, str | None]]:
        """The files on a page or in a folder, each with the time of its upload."""
        # unearth sends a token with no password only if a colon follows it.
        link = Link(re.sub(r"(://[^/:@]+)@", r"\1:@", place)) if "://" in place else Link.from_path(place)
        times = {}
        if link.is_file or link.is_wheel:
            found = collector.collect_links_from_location(self, link, expand=True) if link.is_file else [link]  # type: ignore[arg-type]
        elif "json" in (page := collector.fetch_page(self, link)).content_type:  # type: ignore[arg-type]
            found = collector.parse_json_response(page)
        else:  # unearth passes over the upload times on an HTML page
            found, parser = list(collector.parse_html_page(page)), collector.IndexHTMLParser()
            parser.feed(page.content.decode(errors="replace"))
            anchors = [anchor for anchor in parser.anchors if anchor.get("href") is not None]
            times = {each: anchor.get("data-upload-time") for each, anchor in zip(found, anchors, strict=True)}
        return ((each, each.upload_time.isoformat() if each.upload_time else times.get(each)) for each in found)

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        for attempt in range(0 if request.url.netloc in self._silent else self._retries + 1):
            time.sleep(attempt and 0.125 * 2**attempt)
            try:
                response = super().send(request, **{**options, "stream": True})
                if response.status_code in _TEMPORARY and attempt < self._retries:
                    response.close()
                else:
                    return _read(response)
            except httpx2.RequestError as error:
                if attempt == self._retries:
                    self._silent[request.url.netloc] = str(error) or type(error).__name__
        raise ConnectionError(self._silent[request.url.netloc])


def _read(response: httpx2.Response) -> httpx2.Response:
    status = response.status_code
    if response.is_success and int(response.headers.get("Content-Length", 0)) <= LARGEST:
        response.read()
        return response
    response.close()
    # S3, where PyTorch keeps its indexes, says 403 for what it lacks.
    is_absent = status in (404, 410) or (status == 403 and response.headers.get("Server") == "AmazonS3")
    reason = "it can be read only as a whole" if response.is_success else f"HTTP {status} {response.reason_phrase}"
    raise (FileNotFoundError if is_absent else OSError)(reason)


class RemoteFile(io.RawIOBase):
    """A file on a server, read in ranges: enough for `zipfile` to take one member out of a large wheel."""

    def __init__(self, client: Client, url: str) -> None:
        self._client, self._url, self._position = client, url, 0
        first = self._get(0, 0)
        self._whole = None if first.status_code == 206 else first.content
        self._size = len(self._whole) if self._whole else int(first.headers["Content-Range"].rpartition("/")[2])

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = self._size if size < 0 else min(self._size, start + size)
        if self._position <= start:
            return b""
        return self._whole[start : self._position] if self._whole else self._get(start, self._position - 1).content

    def _get(self, first: int, last: int) -> httpx2.Response:
        return self._client.get(self._url, headers={"Range": f"bytes={first}-{last}", "Accept-Encoding": "identity"})
