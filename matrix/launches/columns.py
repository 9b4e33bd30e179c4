"""Plans the columns of `check` and `replay`: the Triton that the program used, and the releases to try beside it."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.version import Version

from triton_compat.core.errors import CompatError, UsageError
from triton_compat.harness.protocol.job import Mode
from triton_compat.matrix import environments
from triton_compat.matrix.environments import defaults
from triton_compat.matrix.environments.index.interpreters import Interpreters
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.settings import Settings
from triton_compat.reports.analysis.drift import check_anchor

_PYTHON = re.compile(r"python[\d.]*")


@dataclass(frozen=True)
class Installed:
    """This is what a Python has installed. `check` treats two Pythons that have the same as one."""

    distribution: str
    triton: str
    torch: str
    abi: str

    @property
    def spec(self) -> str:
        return f"{self.distribution}=={self.triton}"


def installed_in(python: str) -> Installed | None:
    """Return what `python` has installed, or None if it lacks torch or Triton."""
    with suppress(UsageError):
        if interpreter := Interpreters(environments.home() / "interpreters").with_torch(python):
            packages = interpreter.packages()
            for name in sorted(packages.keys() & defaults.TRITON_NAMES, key=lambda name: name == "triton"):
                return Installed(name, packages[name].version, packages["torch"].version, interpreter.abi)
    return None


def likely_python(command: Sequence[str]) -> str | None:
    """Guess the command's Python, so that its environments can be built first. Only a running process says for sure."""
    program = shutil.which(command[0]) or ""
    if _PYTHON.fullmatch(os.path.basename(program)):
        return os.path.abspath(program)
    with suppress(OSError), open(program, "rb") as file:
        first = os.fsdecode(file.readline(4096))
        for word in first.removeprefix("#!").split() if first.startswith("#!") else ():
            if _PYTHON.fullmatch(os.path.basename(word)):
                return shutil.which(word)
    return shutil.which("python") or shutil.which("python3")


def version_in(spec: str) -> Version:
    return Version(spec.rpartition("==")[2])


def without_packages(settings: Settings) -> Settings:
    """Return the settings for environments that only try launches, and so need nothing but torch and Triton."""
    return replace(settings, extras=(), requirements=(), libraries=())


def plan(settings: Settings, mode: Mode, gpu: Gpu | None, own: Sequence[str], newest: str) -> environments.Plan:
    """Plan the columns, which always include `own`.

    With no --triton, the others are the newest patch of each minor release after `newest`.
    """
    bare, asked, notes = without_packages(settings), list(settings.triton), []
    if not asked:
        releases = environments.plan(replace(bare, triton=(newest,), fill=False), mode, gpu).releases
        if not releases:
            raise CompatError("the index did not say which releases are newer. Name some with --triton")
        minor = version_in(newest).release[:2]
        final = sorted(each for each in map(Version, releases) if not each.is_prerelease)
        asked = list(map(str, {each.release[:2]: each for each in final if each.release[:2] > minor}.values()))
        notes = [] if asked else [f"No release is newer than {version_in(newest)}. --triton names others to try."]
        own = own if asked else [*own, newest]
    found = environments.plan(replace(bare, triton=tuple(dict.fromkeys([*own, *asked]))), mode, gpu)
    if settings.anchor is not None:
        check_anchor(settings.anchor, [column.record() for column in found.columns])
    return replace(found, notes=[*notes, *found.notes])
