"""Finds the Pythons on this machine, and which wheels each can load."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

import msgspec
from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from triton_compat.matrix.config.spelling import unknown
from triton_compat.matrix.environments import defaults, files
from triton_compat.matrix.environments.distributions import Distribution, installed
from triton_compat.matrix.environments.index import Wheel
from triton_compat.reports.errors import UsageError

OLDEST_MINOR = 9  # the workers' code needs it
_PROBE = """
import glob, importlib.util, json, os, platform, site, sys, sysconfig
sites = [*site.getsitepackages(), site.getusersitepackages()]
added = [os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(":")]
for folder in sys.path[1:]:
    if glob.glob(glob.escape(folder) + ("/torch-*.dist-info" if folder in added else "/*.dist-info")):
        sites.append(folder)
pip = importlib.util.find_spec("pip")
print(json.dumps({
    "base": os.path.realpath(sys._base_executable),
    "version": platform.python_version(),
    "abi": "cp" + sysconfig.get_config_var("py_version_nodot") + sys.abiflags,
    "sites": [folder for folder in sys.path if folder in sites],
    "headers": os.path.exists(os.path.join(sysconfig.get_config_var("INCLUDEPY"), "Python.h")),
    "pip": pip and pip.origin and os.path.dirname(pip.origin),
}))
"""


class Interpreter(msgspec.Struct, frozen=True):
    base: str  # the executable, outside any virtual environment
    version: str
    abi: str
    sites: tuple[str, ...]  # where its own packages are
    headers: bool  # Triton needs Python.h to launch a kernel
    pip: str | None
    stamp: tuple[int, int] | None = None  # of `base`, when it said all this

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

    @property
    def is_stale(self) -> bool:
        return self.stamp is None or self.stamp != files.stamp(self.base)

    def packages(self) -> dict[str, Distribution]:
        return installed(map(Path, self.sites))

    def loads(self, wheel: Wheel) -> bool:
        return not _tags(self.abi).isdisjoint(wheel.tags) and self.satisfies(wheel.link.requires_python)

    def satisfies(self, requires_python: str | None) -> bool:
        try:
            return SpecifierSet(requires_python or "").contains(self.version.rstrip("+"), prereleases=True)
        except InvalidSpecifier:
            return True


class Interpreters:
    """Each is started at most once, to describe itself; the answer is kept in `folder`."""

    def __init__(self, folder: Path, requires_python: str = "") -> None:
        self._folder = folder
        self.requires_python = requires_python.strip(",")  # of the user's project
        self._probed: dict[str, Interpreter | None] = {}

    def in_order(self, first: str | None = None) -> Iterator[Interpreter]:
        """One for each minor version, from the one asked for."""
        asked = [self.named(first)] if first else []
        found = bool(asked)
        yield from asked
        for minor in self._executables:
            interpreter = None if asked and minor == asked[0].minor else self._of_version(minor)
            if interpreter and interpreter.satisfies(self.requires_python):
                found = True
                yield interpreter
        if not found:
            raise UsageError(f"the project of --with needs Python {self.requires_python}, and none was found here")

    def named(self, word: str) -> Interpreter:
        if not re.fullmatch(r"3(\.\d+)+", word):
            if (executable := shutil.which(word)) and (interpreter := self._probe(executable)):
                return interpreter
            raise UsageError(f"--python: {word} does not start a CPython 3.{OLDEST_MINOR} or later")
        if interpreter := self._of_version(word):
            return interpreter
        raise unknown("Python", word, [each.version if word.count(".") > 1 else each.minor for each in self.in_order()])

    def with_torch(self, word: str | None) -> Interpreter | None:
        """The first that has a torch of its own: ours, the one that ours was made from, then those on PATH."""
        if word and not re.fullmatch(r"3(\.\d+)+", word):
            candidates: Iterator[Interpreter | None] = iter([self.named(word)])
        else:
            active = [f"{os.environ[name]}/bin" for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if name in os.environ]
            names = ("python3", "python", f"python{word or 3}")
            on_path = [f"{folder}/{name}" for folder in [*os.get_exec_path(), *active] for name in names]
            candidates = map(self._probe, [sys.executable, f"{sys.base_prefix}/bin/python3", *on_path])
        for interpreter in filter(None, candidates):
            is_other = word and word[0].isdigit() and not f"{interpreter.version}.".startswith(f"{word}.")
            if not is_other and "torch" in interpreter.packages():
                return interpreter
        return None

    def _of_version(self, version: str) -> Interpreter | None:
        headless = None
        for interpreter in map(self._probe, self._executables.get(".".join(version.split(".")[:2]), [])):
            if interpreter and f"{interpreter.version}.".startswith(f"{version}."):
                if interpreter.headers:
                    return interpreter
                headless = headless or interpreter
        return headless

    @cached_property
    def _executables(self) -> dict[str, list[str]]:
        """By minor version, in order of preference."""
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
        uv = Path(os.environ.get("UV_PYTHON_INSTALL_DIR") or Path.home() / ".local/share/uv/python")
        runner = Path(os.environ.get("RUNNER_TOOL_CACHE") or "/opt/hostedtoolcache")
        managed = [*pyenv.glob("versions/3*/bin"), *uv.glob("cpython-*/bin"), *runner.glob("Python/*/*/bin")]
        ours = f"3.{sys.version_info.minor}"
        found: dict[str, list[str]] = {defaults.PYTHON: [], ours: [sys.executable]}
        for folder in [*map(Path, os.get_exec_path()), *sorted(managed, reverse=True)]:
            for file in folder.glob("python3.*") if folder.name != "shims" else []:
                if re.fullmatch(r"python3\.\d+", file.name):
                    found.setdefault(file.name.removeprefix("python"), []).append(str(file))
        order = sorted(found, key=lambda minor: (minor != defaults.PYTHON, minor != ours, -int(minor[2:])))
        return {minor: found[minor] for minor in order if int(minor[2:]) >= OLDEST_MINOR}

    def _probe(self, executable: str) -> Interpreter | None:
        if executable not in self._probed:
            self._probed[executable] = self._recall(executable) if os.access(executable, os.X_OK) else None
        return self._probed[executable]

    def _recall(self, executable: str) -> Interpreter | None:
        path = Path(executable).absolute()
        if path.parent.name == "shims":  # what it starts depends on the folder and on variables
            return _ask(executable)
        stamps = [files.stamp(each) for each in (path, path.parent.parent / "pyvenv.cfg")]
        file = self._folder / f"{files.digest(_PROBE, path, stamps, os.environ.get('PYTHONPATH'))}.json"
        known = files.load(file, Interpreter)
        if (known is None or known.is_stale) and (known := _ask(executable)):
            files.remember(file, known)
        return known


def _ask(executable: str) -> Interpreter | None:
    try:
        answer = subprocess.run([executable, "-c", _PROBE], capture_output=True, cwd="/", timeout=120, check=True)
        interpreter = msgspec.json.decode(answer.stdout.splitlines()[-1], type=Interpreter)
    except (OSError, subprocess.SubprocessError, IndexError, msgspec.DecodeError):
        return None
    interpreter = msgspec.structs.replace(interpreter, stamp=files.stamp(interpreter.base))
    return interpreter if int(interpreter.minor[2:]) >= OLDEST_MINOR else None


@cache
def _tags(abi: str) -> frozenset[tags.Tag]:
    version = (3, int(re.sub(r"\D", "", abi)[1:]))
    return frozenset([*tags.cpython_tags(version, [abi]), *tags.compatible_tags(version, f"cp3{version[1]}")])
