"""Makes a digest of the tested source, by which runs on different machines can tell that they tested the same code."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from triton_compat.matrix import project
from triton_compat.matrix.config.requirements import all_extras
from triton_compat.matrix.environments import home
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.suite import PACKAGE, Suite

# Data and IR are left out, since a run may write those, and nothing tells them from what was checked out.
_SOURCE = (".py", ".pyx", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".jinja")
_SETTINGS = (".json", ".yaml", ".yml")  # inside a package, these are taken for source, such as a table of block sizes
_GENERATED = ("_version.py", "results.json")  # by setuptools-scm as the project is installed, and by us
_DEPTH_WITHOUT_A_PROJECT = 3  # the folder may be a home, with all else that is in it


def digest(settings: Settings, suites: Sequence[Suite]) -> str:
    """Return a digest of the source files and their paths within the project, wherever the project is."""
    named = [Path(path) for suite in suites if not suite.built_in for path in suite.paths]
    roots = {project.root_of(path).resolve() for path in named}
    roots |= {extra.path for extra in all_extras(settings) if extra.path and extra.path.is_dir()}
    roots = {root for root in roots if roots.isdisjoint(root.parents)}
    if any(suite.built_in for suite in suites):
        roots.add(PACKAGE / "kernels")
    return digest_of(roots)


def digest_of(roots: Iterable[Path]) -> str:
    return hashlib.sha256(repr(sorted(sorted(_sources(root)) for root in roots)).encode()).hexdigest()[:32]


def _sources(root: Path) -> Iterator[tuple[bytes, bytes]]:
    store = home().resolve()

    def skip(folder: Path) -> bool:
        too_deep = len(folder.relative_to(root).parts) > _DEPTH_WITHOUT_A_PROJECT and not is_project
        return folder == store or (too_deep and not os.path.exists(folder / "__init__.py"))

    def in_a_package(path: Path) -> bool:
        return any(os.path.exists(root / folder / "__init__.py") for folder in path.relative_to(root).parents)

    is_project = project.is_project(root)
    for path in project.walk(root, skip):
        is_source = path.suffix in _SOURCE or path.name in project.PROJECT_MARKS
        if (is_source or (path.suffix in _SETTINGS and in_a_package(path))) and path.name not in _GENERATED:
            with suppress(OSError):
                if path.is_file() and project.REPRODUCER_MARK.encode() not in (source := path.read_bytes()):
                    yield bytes(path.relative_to(root)), hashlib.sha256(source.replace(b"\r\n", b"\n")).digest()
