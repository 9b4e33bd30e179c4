"""The tests to run, ours or the user's, as the arguments that pytest gets in a worker."""

from __future__ import annotations

import difflib
import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_compat import harness
from triton_compat.matrix.environments import home
from triton_compat.matrix.project import PROJECT_MARKS
from triton_compat.matrix.settings import Settings
from triton_compat.reports.errors import UsageError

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
    options: tuple[str, ...]
    search_path: tuple[str, ...]

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(entry.partition("::")[0] for entry in self.select))


def worker_package() -> Path:
    """A `triton_compat` with only `harness` and `kernels`, so that workers see none of our own dependencies."""
    package = home() / "harness" / hashlib.sha256(bytes(PACKAGE)).hexdigest()[:16] / "triton_compat"
    package.mkdir(parents=True, exist_ok=True)
    for name in ("harness", "kernels"):
        with suppress(FileExistsError):
            (package / name).symlink_to(PACKAGE / name)
    if not (package / "__init__.py").exists():
        (package / "__init__.py").touch()
    return package


def find_suite(settings: Settings) -> Suite:
    ours = [_as_built_in(entry) for entry in settings.paths]
    if None not in ours:
        return _built_in(settings, [entry for entry in ours if entry])
    select = tuple(map(_absolute, settings.paths))
    python_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    search_path = tuple(map(os.path.abspath, (os.curdir, *python_path)))  # as under `python -m pytest`
    return Suite(False, select, (*_root_option(select), *settings.pytest_args, *_OURS), search_path)


def _built_in(settings: Settings, entries: list[str]) -> Suite:
    package = worker_package()
    everything = settings.matrix == "full" or any("::" in entry for entry in entries)
    options = ["-c", f"{package}/kernels/pytest.ini", f"--rootdir={package}", f"--confcutdir={package}"]
    options += ("-p", "no:cacheprovider", *(() if everything else ("-m", "not full")))
    select = tuple(f"{package}/{entry}" for entry in entries or ["kernels"])
    return Suite(True, select, (*options, *settings.pytest_args, *_OURS), ())


def _as_built_in(entry: str) -> str | None:
    """A built-in case's id, such as `kernels/test_flash.py::test_x`, works from any folder that has no such file."""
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
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if not path.exists():
        near = difflib.get_close_matches(path.name, os.listdir(path.parent), n=1) if path.parent.is_dir() else []
        hint = f" Did you mean {Path(text).with_name(near[0])}?" if near else ""
        raise UsageError(f"there are no tests at {text}: it does not exist.{hint}")
    return f"{path}{separator}{name}"


def _root_option(select: tuple[str, ...]) -> tuple[str, ...]:
    """For tests outside any project, pytest's ids would hold the path from the working directory to them."""
    common = Path(os.path.commonpath([entry.partition("::")[0] for entry in select]))
    folder = common if common.is_dir() else common.parent
    in_project = any((parent / mark).exists() for parent in (folder, *folder.parents) for mark in PROJECT_MARKS)
    return () if in_project or folder.is_relative_to(Path.cwd()) else (f"--rootdir={folder}",)
