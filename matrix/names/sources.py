"""Reads the Python files that `scan` is given."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from triton_compat.core.errors import UsageError
from triton_compat.matrix import project


@dataclass
class Sources:
    count: int = 0  # of the files that were read
    of_triton: dict[Path, bytes] = field(default_factory=dict)  # those that mention it
    unread: dict[Path, str] = field(default_factory=dict)  # with the reason


def read(paths: Sequence[Path], excluded: Sequence[str]) -> Sources:
    """Read the files at or under `paths`. A file that is named can be excluded too, since pre-commit names each."""
    found, files = Sources(), {file: path for path in paths for file in _files(path)}
    if not files:
        raise UsageError(f"there is no Python file in {', '.join(map(os.path.relpath, paths))}")
    for file in (file for file, named in files.items() if not _is_excluded(file, named, excluded)):
        try:
            source = file.read_bytes() if file.suffix.lower() in (".py", ".pyi", "") else None
        except OSError as error:
            found.unread[file] = error.strerror or repr(error)
            continue
        if source is None:
            found.unread[file] = "it is not a Python file"
        elif b"\0" in source:
            found.unread[file] = "it holds null bytes, as UTF-16 does. Save it as UTF-8"
        else:
            found.count += 1
            if project.uses_triton(source):
                found.of_triton[file] = source
    return found


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        yield from sorted(file for file in project.walk(path) if file.suffix.lower() == ".py" and file.is_file())
    else:
        yield path


def _is_excluded(file: Path, named: Path, patterns: Sequence[str]) -> bool:
    """Tell whether a pattern matches the path of the file or of a folder above it, or the end of such a path."""
    top = Path.cwd() if file.is_relative_to(Path.cwd()) else named.parent
    parts = file.relative_to(top).parts
    ends = ["/".join(parts[first:last]) for last in range(len(parts) + 1) for first in range(last)]
    for pattern in patterns:
        whole = os.path.normpath(os.path.join(glob.escape(os.getcwd()), pattern))
        if any(fnmatchcase(str(each), whole) for each in (file, *file.parents)):
            return True
        if any(fnmatchcase(end, pattern.removeprefix("**/").rstrip("/")) for end in ends):
            return True
    return False
