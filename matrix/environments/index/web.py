"""Reads from an index with unearth, using pip's credentials, certificates, proxy, timeout and retries."""

from __future__ import annotations

import io
import os
import re
import ssl
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, cast

import certifi
import httpx2
import tenacity
from remotezip import RemoteZip
from unearth import Link, collector
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from triton_compat.matrix.environments.index.pip_settings import PipSettings

_LARGEST = 100 * 2**20  # bytes; a wheel of torch is not downloaded whole only for its requirements
_TEMPORARY = (408, 429, 500, 502, 503, 504)
_UNCOMPRESSED = {"Accept-Encoding": "identity"}


class Client(PyPIClient):
    """A failed request raises `OSError`: `FileNotFoundError` if the server says that there is no such thing."""

    def __init__(self, pip: PipSettings) -> None:
        context = _trusting(pip.certificates)
        if certificate := pip.options.get("client-cert"):
            context.load_cert_chain(certificate)
        super().__init__(
            auth=MultiDomainBasicAuth(prompting=False, index_urls=pip.indexes),
            follow_redirects=True,
            headers={"User-Agent": "triton-compat (unearth)"},
            proxy=re.sub(r"^(?!\w+://)(?=.)", "http://", pip.options.get("proxy", "")) or None,
            timeout=pip.number("timeout", 15),  # pip's default, in seconds
            trusted_hosts=pip.several("trusted-host"),
            verify=context,
        )
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((httpx2.RequestError, _Busy)),
            stop=tenacity.stop_after_attempt(1 + int(pip.number("retries", 3))),
            wait=tenacity.wait_exponential(0.25, max=30),
            reraise=True,
        )
        self._silent: dict[bytes, str] = {}  # hosts that are not waited for twice

    def links(self, place: str) -> Iterator[tuple[Link, str | None]]:
        """Return the files on a page or in a folder, each with the time of its upload."""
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

    def archive(self, url: str) -> zipfile.ZipFile:
        """Open a wheel on a server. If the server sends ranges, only the parts that are read are fetched."""
        first = self.get(url, headers={"Range": "bytes=0-0", **_UNCOMPRESSED})
        if first.status_code != httpx2.codes.PARTIAL_CONTENT:
            return zipfile.ZipFile(io.BytesIO(first.content))
        session = _Session(self, size=first.headers["Content-Range"].rpartition("/")[2])
        return cast(zipfile.ZipFile, RemoteZip(url, session=session, support_suffix_range=False, headers=_UNCOMPRESSED))

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if (host := request.url.netloc) not in self._silent:
            try:
                return self._retrying.copy()(self._send_once, request, options)
            except httpx2.RequestError as error:
                self._silent[host] = str(error) or type(error).__name__
        raise ConnectionError(self._silent[host])

    def _send_once(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        response = super().send(request, **{**options, "stream": True})
        status = response.status_code
        if response.is_success and int(response.headers.get("Content-Length", 0)) <= _LARGEST:
            response.read()
            return response
        response.close()
        # S3, where PyTorch keeps its indexes, says 403 for what it lacks.
        is_absent = status in (404, 410) or (status == 403 and response.headers.get("Server") == "AmazonS3")
        reason = "it can be read only as a whole" if response.is_success else f"HTTP {status} {response.reason_phrase}"
        raise (FileNotFoundError if is_absent else _Busy if status in _TEMPORARY else OSError)(reason)


class _Busy(OSError):
    """The server may answer if it is asked again."""


@dataclass(frozen=True)
class _Session:
    """This gives our client the shape of the session of `requests` that remotezip expects."""

    client: Client
    size: str  # known already, since a signed URL may refuse HEAD

    def head(self, url: str, headers: dict[str, str]) -> SimpleNamespace:
        return SimpleNamespace(headers={"Content-Length": self.size}, raise_for_status=lambda: None)

    def get(self, url: str, headers: dict[str, str], stream: bool) -> SimpleNamespace:
        part = self.client.get(url, headers=headers)
        return SimpleNamespace(headers=part.headers, raw=io.BytesIO(part.content), raise_for_status=lambda: None)


def _trusting(bundle: str | None) -> ssl.SSLContext:
    """Return a context that trusts `bundle`, or else the system's authorities and Mozilla's, as pip does."""
    if bundle:
        context = ssl.create_default_context(**{"capath" if os.path.isdir(bundle) else "cafile": bundle})  # type: ignore[arg-type]
    else:
        (context := httpx2.create_ssl_context()).load_verify_locations(certifi.where())
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the default from Python 3.13, which many a company's CA fails
    return context
