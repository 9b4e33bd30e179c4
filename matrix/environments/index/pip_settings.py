"""Reads the user's pip settings, which hold for our own look-ups and for uv."""

from __future__ import annotations

import configparser
import math
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

from packaging.specifiers import SpecifierSet

from triton_compat.core.errors import UsageError
from triton_compat.core.secrets import SECRETS
from triton_compat.core.secrets.finding import in_value
from triton_compat.matrix.environments.packages import parse_requirements

PYPI = "https://pypi.org/simple"
_TRUE = ("1", "true", "yes", "on", "y", "t")
_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}
_WHERE_FROM = ("index-url", "extra-index-url", "find-links", "no-index")
_HOLD_PATHS = ("index-url", "extra-index-url", "find-links", "constraint", "cert", "client-cert")


@dataclass(frozen=True)
class PipSettings:
    options: dict[str, str] = field(repr=False)  # by pip's long names

    @classmethod
    def read(cls) -> PipSettings:
        uv_index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
        options = {"index-url": uv_index} if uv_index else {}
        parser = configparser.RawConfigParser(strict=False)
        for file in _configuration_files():
            try:
                parser.read(file, encoding="utf-8-sig")
            except (configparser.Error, UnicodeDecodeError):
                raise UsageError(f"pip's settings in {file} cannot be read") from None
        written = [item for section in ("global", "install") if section in parser for item in parser.items(section)]
        SECRETS.learn(each for name, value in written for each in in_value(f"PIP_{name}", value))
        written += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
        for name, value in written:
            name = name.lower().replace("_", "-").removeprefix("--")
            if value.strip():
                options[_ALIASES.get(name, name)] = _absolute(name, value) if name in _HOLD_PATHS else value
        for name in ("timeout", "retries"):
            if not re.fullmatch(r"\s*\d+(\.\d*)?\s*", options.get(name, "0")):
                raise UsageError(f"pip's setting {name} must be a number, not {options[name]!r}")
        return cls(options)

    def only(self, index: str) -> PipSettings:
        """Return the same settings, with `index` as the one place that packages come from."""
        kept = {name: value for name, value in self.options.items() if name not in _WHERE_FROM}
        return replace(self, options={**kept, "index-url": index})

    def adding(self, settings: Iterable[tuple[str, str]]) -> PipSettings:
        """Return these settings together with those that a requirements file makes."""
        options = dict(self.options)
        for name, value in settings:
            is_list = name not in ("index-url", "no-index", "pre")
            options[name] = " ".join(dict.fromkeys([*options.get(name, "").split(), value])) if is_list else value
        return replace(self, options=options)

    def several(self, name: str) -> list[str]:
        return self.options.get(name, "").split()

    def is_on(self, name: str) -> bool:
        return self.options.get(name, "").lower() in _TRUE

    def number(self, name: str, default: float) -> float:
        return float(self.options.get(name, default))

    @property
    def no_index(self) -> bool:
        return self.is_on("no-index")

    @property
    def indexes(self) -> list[str]:
        return [] if self.no_index else [self.options.get("index-url", PYPI), *self.several("extra-index-url")]

    def constraint(self, name: str) -> SpecifierSet:
        """Return the versions of `name` that pip's constraints allow. Only local files are read."""
        allowed = SpecifierSet()
        for file in filter(os.path.isfile, self.several("constraint")):
            lines = Path(file).read_text(encoding="utf-8-sig", errors="replace").splitlines()
            for requirement in parse_requirements(line.partition("#")[0] for line in lines):
                if requirement.name == name and not requirement.marker:
                    allowed &= requirement.specifier
        return allowed

    def uv_options(self) -> list[str]:
        formats = [(name, self.options.get(name, "").replace(",", " ")) for name in ("only-binary", "no-binary")]
        options = [f"--{name}={package}" for name, packages in formats for package in packages.split()]
        return options + ["--no-index"] * self.no_index + ["--prerelease=allow"] * self.is_on("pre")

    def uv_variables(self) -> dict[str, str]:
        variables = {
            "UV_INDEX_STRATEGY": "unsafe-best-match",  # as pip does: the best version on any index
            "UV_INDEX_URL": "" if self.no_index else self.options.get("index-url", ""),
            "UV_EXTRA_INDEX_URL": " ".join(self.indexes[1:]),
            "UV_FIND_LINKS": ",".join(link for link in self.several("find-links") if _is_there(link)),
            "UV_CONSTRAINT": " ".join(self.several("constraint")),
            "UV_INSECURE_HOST": " ".join(self.several("trusted-host")),
            "UV_HTTP_TIMEOUT": str(math.ceil(self.number("timeout", 0)) or ""),
            "UV_HTTP_RETRIES": self.options.get("retries", ""),
            "UV_KEYRING_PROVIDER": "subprocess" if self.options.get("keyring-provider") == "subprocess" else "",
            "UV_TLS_CA_STORE": os.environ.get("UV_TLS_CA_STORE", "system,bundled"),  # as pip does
            "SSL_CERT_DIR" if os.path.isdir(self.certificates or "") else "SSL_CERT_FILE": self.certificates or "",
            "SSL_CLIENT_CERT": self.options.get("client-cert", ""),
            "ALL_PROXY": self.options.get("proxy", ""),
        }
        return {name: value for name, value in variables.items() if value}

    @property
    def certificates(self) -> str | None:
        return self.options.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE")


def uv_is_offline() -> bool:
    """Tell whether uv is set to keep to its cache. It then refuses to refresh anything."""
    return os.environ.get("UV_OFFLINE", "").lower() in _TRUE


def _configuration_files() -> list[Path]:
    """Return pip's configuration files in the order in which it reads them, so that the last one wins."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    files = [*(Path(folder, "pip", "pip.conf") for folder in shared), Path("/etc/pip.conf")]
    if not (chosen and os.path.exists(chosen)):
        own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        files += [Path.home() / ".pip" / "pip.conf", own / "pip" / "pip.conf"]
    return [*files, Path(sys.prefix, "pip.conf"), *([Path(chosen)] if chosen else [])]


def _absolute(name: str, value: str) -> str:
    """Make the paths in a setting absolute, since installers run in another folder."""
    places = value.split() if name in ("extra-index-url", "find-links", "constraint") else [value]
    return " ".join(place if "://" in place else os.path.abspath(os.path.expanduser(place)) for place in places)


def path_of(place: str) -> str:
    return unquote(place.removeprefix("file://")) if place.startswith("file://") else place


def _is_there(link: str) -> bool:
    """Tell whether a place of find-links can be given to uv, which stops at a missing folder where pip does not."""
    return link.startswith("http") or os.path.exists(path_of(link))
