"""Finds what to run: scripts, and tests, ours or the user's, as the arguments that pytest gets in a worker."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from triton_compat import harness
from triton_compat.core.errors import UsageError
from triton_compat.core.secrets import SECRETS
from triton_compat.core.secrets.finding import in_words
from triton_compat.harness.protocol.filenames import on_disk
from triton_compat.harness.protocol.job import Script
from triton_compat.matrix.config import libraries
from triton_compat.matrix.config.keys import convert
from triton_compat.matrix.config.spelling import closest
from triton_compat.matrix.config.values import file_place
from triton_compat.matrix.environments import home
from triton_compat.matrix.project import is_project
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.suite.scripts import added_options, as_script, holds_no_tests

PACKAGE = Path(harness.__file__).parent.parent
# These come last, so they override the project's. pytest's own capture would lose what native code writes as it aborts.
_OURS = (
    "-p", "triton_compat.harness.fixture",
    "--capture=no", "--verbosity=-1", "--tb=native", "--color=no", "--continue-on-collection-errors",
    "-o", "console_output_style=classic",
)  # fmt: skip


@dataclass(frozen=True)
class Suite:
    built_in: bool
    select: tuple[str, ...]  # absolute paths, each perhaps followed by `::name`
    options: tuple[str, ...]  # for pytest; with scripts, they only tell one suite from another
    search_path: tuple[str, ...]
    scripts: dict[str, Script] = field(default_factory=dict)  # by case id. A suite of these has no tests.
    root: str = ""  # the folder that the scripts' ids start from

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(entry.partition("::")[0] for entry in self.select))


def worker_package() -> Path:
    """Return a `triton_compat` that has only `harness` and `kernels`, so that workers see none of our dependencies."""
    package = home() / "harness" / hashlib.sha256(bytes(PACKAGE)).hexdigest()[:16] / "triton_compat"
    package.mkdir(parents=True, exist_ok=True)
    for name in ("harness", "kernels"):
        with suppress(FileExistsError):
            (package / name).symlink_to(PACKAGE / name)
    if not (package / "__init__.py").exists():
        (package / "__init__.py").touch()
    return package


def find_suites(settings: Settings) -> list[Suite]:
    """Return the tests, then the scripts. Each suite has workers of its own, so that no conftest acts on a script."""
    named = {entry: _as_command(entry, settings) for entry in settings.paths}
    tests = tuple(entry for entry, command in named.items() if command is None)
    commands = [*filter(None, named.values()), *settings.scripts]
    of_libraries = [libraries.tests_of(name) for name in libraries.versions(settings)]
    suites = [_tests(replace(settings, paths=tests))] if tests or not (commands or of_libraries) else []
    if of_libraries and not any(path.removeprefix("./").startswith(libraries.FOLDER) for path in tests):
        suites.append(_built_in(settings, of_libraries))
    if commands and settings.stop_after is not None and settings.stop_after >= settings.timeout:
        raise UsageError(f"--stop-after must be less than --timeout, which is {settings.timeout:g} seconds")
    return suites + ([_scripts(commands)] if commands else [])


def _as_command(entry: str, settings: Settings) -> tuple[str, ...] | None:
    """Return the command if `entry` is a script: a file with no tests, or a file quoted with its arguments."""
    if os.path.exists(entry):
        return (entry,) if holds_no_tests(Path(entry).absolute(), settings.pytest_args) else None
    quoted = re.match(r"((?!::).)*\.py ", entry) and not os.path.exists(entry.partition("::")[0])
    return convert("script", entry, entry, None)[0] if quoted else None


def _scripts(commands: list[tuple[str, ...]]) -> Suite:
    paths = tuple(map(_program, commands))
    root = _root(paths)
    scripts = dict(as_script(command, path, root) for command, path in zip(commands, paths, strict=True))
    options = (os.getcwd(), *(shlex.join(script.argv) for script in scripts.values()))
    return Suite(False, paths, options, _python_path(), scripts, str(root))


def _program(command: tuple[str, ...]) -> str:
    """Return the command's file. Only the environment can find a module, so the working directory stands for one."""
    if (place := file_place(command)) is None:
        return os.getcwd()
    if os.path.isdir(path := existing(command[place], "there is no script")):
        raise UsageError(f"a script is a Python file, and {path} is a folder")
    return path


def _tests(settings: Settings) -> Suite:
    ours = [_as_built_in(entry) for entry in settings.paths]
    if None not in ours:
        return _built_in(settings, [entry for entry in ours if entry])
    select = tuple(map(_absolute, settings.paths))
    for path in dict.fromkeys(Path(entry.partition("::")[0]) for entry in select):
        SECRETS.learn(in_words(added_options(path)))
    search_path = (os.getcwd(), *_python_path())  # as under `python -m pytest`
    return Suite(False, select, (*_root_option(select), *settings.pytest_args, *_OURS), search_path)


def _python_path() -> tuple[str, ...]:
    return tuple(map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))))


def _built_in(settings: Settings, entries: list[str]) -> Suite:
    package = worker_package()
    everything = settings.matrix == "full" or any("::" in entry for entry in entries)
    options = ["-c", f"{package}/kernels/pytest.ini", f"--rootdir={package}", f"--confcutdir={package}"]
    options += ("-p", "no:cacheprovider", *(() if everything else ("-m", "not full")))
    select = tuple(f"{package}/{entry}" for entry in entries or ["kernels"])
    return Suite(True, select, (*options, *settings.pytest_args, *_OURS), ())


def _as_built_in(entry: str) -> str | None:
    """Return `entry` if it names built-in cases, as `kernels/test_flash.py` does in any folder with no such file."""
    text, separator, name = entry.partition("::")
    path = Path(text)
    ours = PACKAGE / path
    if path.parts[:1] != ("kernels",) or not ours.exists():
        return None
    if path.exists():
        probe = "__init__.py" if path.is_dir() else ""
        if not (path / probe).exists() or not (path / probe).samefile(ours / probe):
            return None
    elif path.parts == ("kernels",):
        return None
    return f"{path}{separator}{name}"


def _absolute(entry: str) -> str:
    text, separator, name = entry.partition("::")
    return f"{existing(text, 'there are no tests')}{separator}{name}"


def existing(text: str, complaint: str) -> str:
    """Return the absolute form of a path. If nothing is there, raise an error that begins with `complaint`."""
    path = Path(os.path.abspath(os.path.expanduser(on_disk(text))))
    if not path.exists():
        near = closest(path.name, os.listdir(path.parent)) if path.parent.is_dir() else None
        hint = f" Did you mean {Path(text).with_name(near)}?" if near else ""
        raise UsageError(f"{complaint} at {text}: it does not exist.{hint}")
    return str(path)


def _root(paths: tuple[str, ...]) -> Path:
    """Return the folder that ids start from: the project's, or else the working directory if it holds the paths."""
    common = Path(os.path.commonpath([entry.partition("::")[0] for entry in paths]))
    folder = common if common.is_dir() else common.parent
    projects = filter(is_project, (folder, *folder.parents))
    return next(projects, Path.cwd() if folder.is_relative_to(Path.cwd()) else folder)


def _root_option(select: tuple[str, ...]) -> tuple[str, ...]:
    """Return a --rootdir for tests outside any project, whose ids would otherwise hold the way to them from here."""
    root = _root(select)
    return () if is_project(root) or root == Path.cwd() else (f"--rootdir={root}",)
