"""Reads from an index over HTTP, with pip's credentials, certificates and proxy."""

from __future__ import annotations

import base64
import io
import netrc
import os
import ssl
import urllib.request
from contextlib import suppress
from functools import cached_property
from http.client import HTTPException, InvalidURL
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from triton_compat.matrix.credentials import redact
from triton_compat.matrix.environments.sources import Sources

TIMEOUT = 10.0
LARGEST = 100 * 2**20


class Unreachable(Exception):
    """The server gave no usable answer. The message holds no credentials."""


class Response(NamedTuple):
    url: str
    content_type: str
    content_range: str | None
    body: bytes


class Web:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._logins: dict[str, str] = {}  # by host: a page's links do not repeat them
        self._silent: dict[str, str] = {}  # hosts that are not waited for twice

    def get(self, url: str, **headers: str) -> Response | None:
        """None if the server says that there is no such thing."""
        parts = urlsplit(url)
        user_info, _, host = parts.netloc.rpartition("@")
        if user_info:
            self._logins[host] = unquote(user_info if ":" in user_info else f"{user_info}:")
        if host in self._silent:
            raise Unreachable(self._silent[host])
        request = urllib.request.Request(parts._replace(netloc=host, fragment="").geturl(), headers=headers)
        if login := self._logins.get(host) or _netrc_login(parts.hostname or ""):
            request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")
        trusted = {host, parts.hostname} & set(self._sources.several("trusted-host"))
        try:
            with (self._trusting if trusted else self._verifying).open(request, timeout=TIMEOUT) as answer:
                if int(answer.headers.get("Content-Length", 0)) > LARGEST:
                    raise Unreachable(f"{redact(url)} can be read only as a whole")
                return Response(
                    answer.url, answer.headers.get_content_type(), answer.headers["Content-Range"], answer.read()
                )
        except HTTPError as error:
            error.close()
            # S3, where PyTorch keeps its indexes, says 403 for what it lacks.
            if error.code in (404, 410) or (error.code == 403 and error.headers["Server"] == "AmazonS3"):
                return None
            if error.code == 401 and login and error.url != request.full_url and urlsplit(error.url).netloc == host:
                return self.get(error.url, **headers)  # the redirect dropped the login
            raise Unreachable(f"{redact(url)}: HTTP {error.code} {error.reason}") from None
        except (InvalidURL, ValueError):  # its text may quote half of a password
            raise Unreachable(f"{redact(url)} is no valid URL") from None
        except (OSError, HTTPException) as error:
            self._silent[host] = redact(f"{url}: {getattr(error, 'reason', error)}")
            raise Unreachable(self._silent[host]) from None

    @cached_property
    def _verifying(self) -> urllib.request.OpenerDirector:
        bundle = self._sources.certificates
        is_folder = bundle is not None and os.path.isdir(bundle)
        return self._opener(ssl.create_default_context(**{"capath" if is_folder else "cafile": bundle}))  # type: ignore[arg-type]

    @cached_property
    def _trusting(self) -> urllib.request.OpenerDirector:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return self._opener(context)

    def _opener(self, context: ssl.SSLContext) -> urllib.request.OpenerDirector:
        if certificate := self._sources.options.get("client-cert"):
            context.load_cert_chain(certificate)
        proxy = self._sources.options.get("proxy")
        proxies = urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else None)
        return urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=context))


class RemoteFile(io.RawIOBase):
    """A file on a server, read in ranges: enough for `zipfile` to take one member out of a large wheel."""

    def __init__(self, web: Web, url: str) -> None:
        self._web, self._url, self._position = web, url, 0
        first = self._get(0, 0)
        self._whole = None if first.content_range else first.body
        self._size = int(first.content_range.rpartition("/")[2]) if first.content_range else len(first.body)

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
        return self._whole[start : self._position] if self._whole else self._get(start, self._position - 1).body

    def _get(self, first: int, last: int) -> Response:
        response = self._web.get(self._url, Range=f"bytes={first}-{last}")
        if response is None:
            raise Unreachable(f"{redact(self._url)} is listed, but not there")
        return response


def _netrc_login(host: str) -> str | None:
    with suppress(OSError, netrc.NetrcParseError):
        if found := netrc.netrc(os.environ.get("NETRC")).authenticators(host):
            return f"{found[0]}:{found[2]}"
    return None
