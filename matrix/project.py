"""Reads the tested project's own files: where its root is, which kernels it has, and which Triton it asks for."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from triton_compat.harness.protocol.filenames import on_disk, spelt

_PACKAGING = ("pyproject.toml", "setup.cfg", "setup.py")
PROJECT_MARKS = ("pytest.toml", "pytest.ini", ".pytest.ini", "tox.ini", *_PACKAGING)
REPRODUCER_MARK = "Written by `triton-compat reproduce`."  # such a file is not the project's, and may be written again
_NOT_SOURCE = re.compile(
    r"\..*|.*\.egg-info|node_modules|site-packages|__pycache__|torchinductor_.*|torch_compile_debug"
)
_KERNEL = re.compile(rb"^[ \t]*@(?:triton\w*\.)?jit\b.*?^[ \t]*def (\w+)", re.MULTILINE | re.DOTALL)
_REQUIREMENT = re.compile(r"""(?:^\s*|["'])(triton\s*[<>=!~][^"';#\n]*)""", re.MULTILINE | re.IGNORECASE)


def unreached_kernels(root: Path, loaded: Collection[str], reached: Collection[tuple[str, str]]) -> list[str]:
    """Return the @triton.jit functions under `root` that no test reached, each as `file::name`."""
    files_of = defaultdict(set)
    for file, name in reached:
        files_of[name].add(f"/{file}")
    return sorted(
        {
            spelt(f"{path.relative_to(root)}::{name}")
            for path, source in triton_sources(root, loaded).items()
            for name in map(bytes.decode, _KERNEL.findall(source))
            if not spelt(str(path)).endswith(tuple(files_of[name]))  # an installed copy's path ends the same way
        }
    )


def triton_sources(root: Path, loaded: Collection[str]) -> dict[Path, bytes]:
    """Read the Python files under `root` that mention Triton. Outside a project, only the `loaded` ones count."""
    whole = is_project(root) or (root / ".git").exists()
    paths = walk(root) if whole else [path for path in map(Path, map(on_disk, loaded)) if path.is_relative_to(root)]
    sources = ((path, path.read_bytes()) for path in paths if path.suffix == ".py" and is_readable(path))
    return {path: source for path, source in sources if uses_triton(source)}


def uses_triton(source: bytes) -> bool:
    """Tell whether a file mentions Triton and is the project's own, which a reproducer is not."""
    return b"triton" in source and REPRODUCER_MARK.encode() not in source


def is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)


def declared_requirement(root: Path) -> str | None:
    """Return the project's own requirement on Triton, if one of its packaging files states one."""
    for name in (*_PACKAGING, "requirements.txt"):
        with suppress(FileNotFoundError):
            lines = (root / name).read_text(encoding="utf-8-sig", errors="replace").splitlines()
            for text in _REQUIREMENT.findall("\n".join(_outside_our_table(lines))):
                with suppress(InvalidRequirement):
                    return f"triton{Requirement(text.strip()).specifier}"
    return None


def _outside_our_table(lines: list[str]) -> Iterator[str]:
    """Leave out comments and `[tool.triton-compat]`, which names Tritons to test and requires none."""
    ours = False
    for line in map(str.strip, lines):
        if line.startswith("["):
            ours = "triton-compat" in line
        if not ours and not line.startswith("#"):
            yield line


def is_project(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in PROJECT_MARKS)


def is_environment(folder: str | Path) -> bool:
    return any(os.path.exists(Path(folder, name)) for name in ("pyvenv.cfg", "conda-meta"))


def root_of(path: Path) -> Path:
    """Return the folder that holds the code of the tests at `path`.

    The nearest packaging file decides, since a `pytest.ini` may lie with the tests, below that code.
    """
    folders = [path, *path.parents] if path.is_dir() else list(path.parents)
    if repository := next((folder for folder in folders if os.path.exists(folder / ".git")), None):
        folders = folders[: folders.index(repository) + 1]  # whatever it was cloned into is no part of it
    if packaged := [folder for folder in folders if any(os.path.exists(folder / mark) for mark in _PACKAGING)]:
        return packaged[0]
    here, marked = Path.cwd(), next(filter(is_project, folders), None)
    if marked and not (here in marked.parents and any(chain(here.glob("*.py"), here.glob("*/__init__.py")))):
        return marked
    return here if here in folders else folders[0]


def walk(root: Path, skip: Callable[[Path], bool] = lambda folder: False) -> Iterator[Path]:
    """Yield the project's files, leaving out environments, hidden folders, and what builds and compilers leave."""
    followed = [root.resolve()]

    def holds_source(folder: Path) -> bool:
        if _NOT_SOURCE.fullmatch(folder.name) or is_environment(folder) or skip(folder):
            return False
        if folder.is_symlink():  # it may lead to a data set, or back here
            if any(map(folder.resolve().is_relative_to, followed)) or not any(folder.glob("*.py")):
                return False
            followed.append(folder.resolve())
        return folder.name not in ("build", "dist") or os.path.exists(folder / "__init__.py")

    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = [name for name in sorted(subfolders) if holds_source(Path(folder, name))]
        yield from (Path(folder, name) for name in names)
