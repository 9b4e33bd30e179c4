"""Defines a column: what was asked for, what that resolved to, and the names of both."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass, field

import msgspec
from packaging.utils import canonicalize_name

from triton_compat.core.model import Environment
from triton_compat.core.secrets import SECRETS
from triton_compat.core.secrets.finding import REFERENCE
from triton_compat.core.wording import brief
from triton_compat.matrix.config.specs import OVER, Extra, Spec
from triton_compat.matrix.environments import defaults
from triton_compat.matrix.environments.files import digest
from triton_compat.matrix.environments.index.interpreters import Interpreter
from triton_compat.matrix.environments.packages import Kind, Package
from triton_compat.matrix.settings import Variables


class Choice(msgspec.Struct, frozen=True):
    """A choice holds the builds and the interpreter that answer a request."""

    triton: tuple[Package, ...]  # the topmost first
    torch: Package
    interpreter: Interpreter
    notes: tuple[str, ...] = ()
    error: str | None = None  # why it cannot be built
    layers: tuple[str, ...] = ()  # those that hold its builds, once it is saved


@dataclass(frozen=True)
class Column:
    triton: tuple[Spec, ...]
    torch: Spec
    python: str | None
    variables: Variables
    extras: tuple[Extra, ...]
    choice: Choice = field(repr=False)
    interprets: bool = False
    nightly_indexes: tuple[str, ...] = field(default=(), repr=False)
    recall_as: str | None = None  # the key under which `choice` may be used again
    tiebreak: str = ""  # tells it from another column that would have the same label

    @property
    def label(self) -> str:
        builds = OVER.join(map(_asked_for, self.triton, self.choice.triton))
        return ", ".join(filter(None, [builds + self.tiebreak, brief(self.series)]))

    @property
    def series(self) -> str:
        """Return what the column has beside its Triton. Columns of one series differ only in their Triton."""
        is_default = self.torch == Spec("exact", "torch", defaults.TORCH)
        return ", ".join(([] if is_default else [f"torch {self.torch}"]) + self._others)

    @property
    def id(self) -> str:
        triton = "-over-".join(
            _join(package.name, package.version, package.content[:8]) for package in self.choice.triton
        )
        moving = "nightly" if any(spec.form == "nightly" for spec in self.triton) else ""
        torch = _join("torch", "" if self.torch.form == "exact" else self.torch.form, self.choice.torch.version)
        others = [re.sub(r"[^\w.+]+", "-", part, flags=re.ASCII).strip("-")[:40] for part in self._others]
        exact = [digest(self._others, length=6)] if self.variables or self._named_extras else []
        return "_".join([_join(moving, triton), torch, *others, *exact])

    @property
    def _others(self) -> list[str]:
        python = self.python if self.python and self.python[0].isdigit() else self.choice.interpreter.minor
        return [
            *([f"Python {python}"] if self.python else []),
            *(_assignment(name, value) for name, value in self._shown_variables.items()),
            *([f"with {' '.join(sorted({*map(_extra_name, self._named_extras)}))}"] if self._named_extras else []),
        ]

    @property
    def _shown_variables(self) -> dict[str, str]:
        """Return the variables without secrets. Names are made from these, so a changed secret changes no name."""
        return {name: SECRETS.hide_argument(value) for name, value in self.variables}

    @property
    def _named_extras(self) -> list[Extra]:
        """Return the extras that appear in the column's name. A library does not, since it is a row of the table."""
        return [extra for extra in self.extras if not extra.library]

    def record(self, error: str | None = None) -> Environment:
        """Return the environment as it was planned, before anything is installed."""
        top = self.choice.triton[0]
        return Environment(
            id=self.id,
            column=self.label,
            triton=top.version or None,
            torch=self.choice.torch.version or None,
            python=self.choice.interpreter.version,
            error=error,
            kind=self.kind,
            distribution=top.name,
            series=self.series,
            options=self._options(),
            built=top.built,
            variables=self._shown_variables,
            extras=[extra.text for extra in self._named_extras],
        )

    @property
    def kind(self) -> Kind:
        if len(self.triton) > 1:
            return "fork"
        return "nightly" if self.triton[0].form == "nightly" else self.choice.triton[0].kind

    def _options(self) -> list[str]:
        """Return the options that ask for exactly this environment again."""
        triton = OVER.join(map(_exactly, self.triton, self.choice.triton))
        torch = str(self.torch) if self.torch.form != "nightly" else _exactly(self.torch, self.choice.torch)
        if self.torch.form == "exact" and not self.choice.torch.version.startswith(
            torch
        ):  # `with_own_torch` chose another
            torch = self.choice.torch.version.partition("+")[0]
        assignments = " ".join(f"{name}={shlex.quote(value)}" for name, value in self._shown_variables.items())
        uses_nightly = any(package.origin == "nightly" for package in (*self.choice.triton, self.choice.torch))
        pairs = [
            ("--triton", triton),
            ("--torch", torch),
            ("--python", self.python or ""),
            ("--env", assignments),
            *dict.fromkeys(map(_option, self.extras)),
            *(("--nightly-index", index) for index in self.nightly_indexes if uses_nightly),
        ]
        return [word for option, value in pairs if value for word in (option, value)]


@dataclass(frozen=True)
class Plan:
    columns: list[Column]
    notes: list[str]
    releases: list[str]


def _join(*parts: str) -> str:
    return "-".join(filter(None, parts))


def _asked_for(spec: Spec, package: Package) -> str:
    if spec.form in ("nightly", "latest") or (spec.form == "range" and not package.version):
        return str(spec)
    return f"{package.title} (wheel)" if package.kind == "wheel" else package.title


def _exactly(spec: Spec, package: Package) -> str:
    if spec.form == "url":  # a branch becomes its commit
        return str(Spec("url", spec.name, package.location))
    return str(Spec("exact", package.name, package.version) if spec.form == "nightly" and package.version else spec)


def _assignment(name: str, value: str) -> str:
    """Write a variable for a column's name. A digest stands for any value that could hold a path or a host."""
    is_plain = re.fullmatch(r"[\w,=+-]{0,24}|\d+\.\d+", value) or REFERENCE.fullmatch(value)
    return f"{name}={value}" if is_plain else f"{name}=#{digest(value, length=6)}"


def _option(extra: Extra) -> tuple[str, str]:
    if extra.library:
        return "--library", extra.library
    return ("--with-requirements", extra.file) if extra.file else ("--with", extra.text)


def _extra_name(extra: Extra) -> str:
    if extra.file:
        return os.path.basename(extra.file)
    if extra.path is None:
        name, at, url = extra.text.partition("@")
        return f"{name.strip()}#{digest(SECRETS.hide(url.strip()), length=6)}" if at else name.replace(" ", "")
    if extra.path.is_file():
        name = "-".join(extra.path.name.removesuffix(".tar.gz").split("-")[:2])
    else:
        name = canonicalize_name(extra.project.get("name", "project"))
    return name + (f"[{','.join(extra.extras)}]" if extra.extras else "")
