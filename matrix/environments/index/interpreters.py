"""Finds the Pythons on this machine, and which wheels each can load."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec
from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from python_discovery import DiskCache, PythonInfo, iter_interpreters

from triton_compat.core.errors import UsageError
from triton_compat.matrix.config.spelling import unknown
from triton_compat.matrix.environments import defaults, files
from triton_compat.matrix.environments.index.wheels import Wheel
from triton_compat.matrix.environments.packages import InstalledPackage, installed

OLDEST_MINOR = 9  # the harness runs on Python 3.9 and later
_SITES = """
import glob, json, os, site, sys
sites = [*site.getsitepackages(), site.getusersitepackages()]
added = [os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(":")]
for folder in sys.path[1:]:
    if glob.glob(glob.escape(folder) + ("/torch-*.dist-info" if folder in added else "/*.dist-info")):
        sites.append(folder)
print(json.dumps([folder for folder in sys.path if folder in sites]))
"""


class Interpreter(msgspec.Struct, frozen=True):
    base: str  # the executable, outside any virtual environment
    version: str
    abi: str
    stamp: tuple[int, int] | None = None  # of `base`, when it was found
    sites: tuple[str, ...] = ()  # where its own packages are, if they are to be used

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])

    @property
    def markers(self) -> dict[str, str]:
        return {
            "python_version": self.minor,
            "python_full_version": self.version,
            "implementation_version": self.version,
        }

    def packages(self) -> dict[str, InstalledPackage]:
        return installed(map(Path, self.sites))

    def loads(self, wheel: Wheel) -> bool:
        return not _tags(self.abi).isdisjoint(wheel.tags) and self.satisfies(wheel.requires_python)

    def satisfies(self, requires_python: str | None) -> bool:
        try:
            return SpecifierSet(requires_python or "").contains(self.version.rstrip("+"), prereleases=True)
        except InvalidSpecifier:
            return True


class Interpreters:
    """This finds Pythons through python-discovery, which keeps what it learns in `folder`. None is downloaded."""

    def __init__(self, folder: Path, requires_python: str = "") -> None:
        self._cache = DiskCache(folder)
        self.requires_python = requires_python.strip(",")  # what the projects of --with require
        self.with_torch = cache(self._with_torch)

    def in_order(self, first: str | None = None) -> Iterator[Interpreter]:
        """Yield one Python of each minor version: `first`, our default, the one that runs us, then from the newest."""
        found = [self.named(first)] if first else []
        yield from found
        for minor in self._minors():
            interpreter = None if any(each.minor == minor for each in found) else self._of_version(minor)
            if interpreter and interpreter.satisfies(self.requires_python):
                found.append(interpreter)
                yield interpreter
        if not found:
            raise UsageError(f"the project of --with needs Python {self.requires_python}, and none was found here")

    def named(self, word: str) -> Interpreter:
        if not _is_version(word):
            if interpreter := self._at(shutil.which(word)):
                return interpreter
            raise UsageError(f"--python: {word} does not start a CPython 3.{OLDEST_MINOR} or later")
        if interpreter := self._of_version(word):
            return interpreter
        raise unknown("Python", word, [each.version if word.count(".") > 1 else each.minor for each in self.in_order()])

    def _with_torch(self, word: str | None) -> Interpreter | None:
        """Return the first Python with a torch: ours, the one that ours was made from, then those on PATH."""
        active = [f"{os.environ[name]}/bin" for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if name in os.environ]
        names = ("python3", "python", f"python{word or 3}")
        on_path = [f"{folder}/{name}" for folder in [*os.get_exec_path(), *active] for name in names]
        executables = [sys.executable, f"{sys.base_prefix}/bin/python3", *on_path]
        if word and not _is_version(word):
            executables, word = [word], self.named(word).version
        for executable in filter(None, map(shutil.which, dict.fromkeys(executables))):
            interpreter = self._at(executable)
            if interpreter and f"{interpreter.version}.".startswith(f"{word or 3}."):
                interpreter = msgspec.structs.replace(interpreter, sites=_sites(executable))
                if "torch" in interpreter.packages():
                    return interpreter
        return None

    def _minors(self) -> Iterator[str]:
        yield from (defaults.PYTHON, f"3.{sys.version_info.minor}")
        minors = {each.version_info.minor for each in self._discover(f">=3.{OLDEST_MINOR}")}
        yield from (f"3.{minor}" for minor in sorted(minors, reverse=True))

    def _of_version(self, version: str) -> Interpreter | None:
        """Return a Python of this version, and rather one with Python.h, which Triton needs to launch a kernel."""
        with_headers = (each for each in self._discover(version) if Path(each.system_include, "Python.h").exists())
        return _describe(next(with_headers, None) or next(self._discover(version), None))

    def _discover(self, versions: str) -> Iterator[PythonInfo]:
        """Search PATH, and all the Pythons of pyenv and of GitHub's tool cache. A shim shows only the active one."""
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
        runner = Path(os.environ.get("RUNNER_TOOL_CACHE") or "/opt/hostedtoolcache")
        managed = sorted(map(str, [*pyenv.glob("versions/3*/bin"), *runner.glob("Python/*/*/bin")]), reverse=True)
        path = os.pathsep.join([*(each for each in os.get_exec_path() if Path(each).name != "shims"), *managed])
        return iter_interpreters(f"cpython{versions}", cache=self._cache, env={**os.environ, "PATH": path})

    def _at(self, executable: str | None) -> Interpreter | None:
        return _describe(PythonInfo.from_exe(executable, self._cache, raise_on_error=False)) if executable else None


def _is_version(word: str) -> bool:
    return bool(re.fullmatch(r"3(\.\d+)+", word))


def _describe(python: PythonInfo | None) -> Interpreter | None:
    if python is None or python.version_info[:2] < (3, OLDEST_MINOR):
        return None
    base = os.path.realpath(python.system_executable or python.executable or "")
    abi = f"cp{python.version_nodot}{'t' * python.free_threaded}{'d' * python.debug_build}"
    return Interpreter(base, python.version.split()[0], abi, files.stamp(base))


def _sites(executable: str) -> tuple[str, ...]:
    """Return the folders from which a Python imports installed packages, in the order of its `sys.path`."""
    answer = subprocess.run([os.path.abspath(executable), "-c", _SITES], capture_output=True, cwd="/")
    return () if answer.returncode else tuple(msgspec.json.decode(answer.stdout.splitlines()[-1]))


@cache
def _tags(abi: str) -> frozenset[tags.Tag]:
    version = (3, int(re.sub(r"\D", "", abi)[1:]))
    return frozenset([*tags.cpython_tags(version, [abi]), *tags.compatible_tags(version, f"cp3{version[1]}")])
