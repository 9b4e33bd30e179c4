"""Notes the state of all that a run's tests may read, as it starts: files, variables, limits and our own code.

Nothing watches what a test does read. So the snapshot takes in every file that is near the tests or is named to them.
A file is known by its size and its times, which also give away an edit that was undone.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from triton_compat.harness.protocol.processes import resource_limits
from triton_compat.matrix import project
from triton_compat.matrix.config.requirements import all_extras
from triton_compat.matrix.environments import home
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.suite import PACKAGE, Suite
from triton_compat.reports.attachments import KINDS
from triton_compat.reports.folder import DOCUMENTS, LOCK, RESULTS, SIGNATURE

Snapshot = dict[str, str]  # by a name that fits in a sentence

MOST_FILES = 20_000  # every run looks at each as it starts, so a larger project is never resumed
_TOO_MANY = "too many files"
_OUTPUT = "output"  # the state of a file that the run itself prints to
# These tell one terminal, login or batch job from the next.
_OF_THE_SESSION = re.compile(
    r"_|SHLVL|(OLD)?PWD|COLUMNS|LINES|(COLOR)?TERM\w*|TMUX\w*|STY|WINDOW(ID)?|DISPLAY|TMPDIR|HOSTNAME"
    r"|(SSH|XDG_SESSION|DBUS|VSCODE)_\w+|SLURM(?!_ARRAY_TASK_ID)\w+"
)
_CACHES = re.compile(r"\.(git|hg|svn|hypothesis|(pytest|mypy|ruff)_cache)|__pycache__|node_modules|.*\.egg-info")
# This matches a report's attachments, the files that it is staged in, and the output of Slurm's other jobs.
_NO_INPUT = re.compile(
    rf"/(({'|'.join(KINDS)})/[0-9a-f]{{24}}\.[\w.]+|\.[^/]+\.[0-9a-f]{{32}}|{re.escape(LOCK)}|slurm-[\d_]+\.out)$"
)


def take(settings: Settings, suites: Sequence[Suite]) -> Snapshot:
    variables = {name: value for name, value in os.environ.items() if not _OF_THE_SESSION.fullmatch(name)}
    own = chain(*(_files(PACKAGE / name, set()) for name in ("core", "harness", "kernels", "matrix", "reports")))
    snapshot = {
        "triton-compat itself": digest(sorted(map(_state, own))),
        "a limit of `ulimit`": digest(resource_limits()),
        **{f"the variable {name}": digest(value) for name, value in variables.items()},
    }
    if theirs := [suite for suite in suites if not suite.built_in]:
        places = {*_places(settings, theirs), *filter(os.path.isfile, _named_in(variables.values()))}
        visited = {os.path.realpath(home())}
        files = list(islice(chain(*(_files(place, visited) for place in sorted(places))), MOST_FILES + 1))
        snapshot |= {_TOO_MANY: ""} if len(files) > MOST_FILES else {str(file): _state(file) for file in files}
    return snapshot


def difference(before: Snapshot, now: Snapshot) -> str | None:
    """Return a clause that says why a test may now do something else, or None."""
    if _TOO_MANY in before or _TOO_MANY in now:
        return f"the project has over {MOST_FILES:,} files, which is too many to check"
    names = (name for name, _ in before.items() ^ now.items() if _OUTPUT not in (before.get(name), now.get(name)))
    return min((f"{name} has changed" for name in names), default=None)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _places(settings: Settings, suites: Sequence[Suite]) -> Iterator[Path]:
    yield Path.cwd()
    for suite in suites:
        for path in map(Path, suite.paths):
            yield project.root_of(path)
            yield from islice((folder for folder in path.parents if os.path.exists(folder / ".git")), 1)
        yield from map(Path, suite.search_path)
        yield from _named_in(word for script in suite.scripts.values() for word in script.argv)
    yield from _named_in([*settings.pytest_args, *(value for column in settings.env for _, value in column)])
    yield from (extra.path for extra in all_extras(settings) if extra.path)


def _named_in(words: Iterable[str]) -> Iterator[Path]:
    """Yield the paths that the words name, whole or in a part, as in `--data=a.bin,b.bin` or `@options.txt`."""
    for word in words:
        for part in {word, word.partition("=")[2], *re.split(r"[=,:;@\s]", word)}:
            if os.path.exists(path := os.path.expanduser(part)):
                yield Path(os.path.abspath(path))


def _files(place: Path, visited: set[str]) -> Iterator[Path]:
    """Yield the files under `place`. Links are followed, and an empty folder counts as a file."""
    if not os.path.isdir(place):
        yield place
    for folder, subfolders, names in os.walk(place, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited or project.is_environment(folder):
            subfolders.clear()
            continue
        visited.add(real)
        if not (subfolders or names or os.path.basename(folder) in KINDS):
            yield Path(folder)
        subfolders[:] = sorted(name for name in subfolders if not _CACHES.fullmatch(name))
        report = (RESULTS, *DOCUMENTS) if _has_report(folder, names) else ()
        yield from (Path(folder, name) for name in subfolders if os.path.islink(Path(folder, name)))
        yield from (
            Path(folder, name) for name in names if not (name in report or _NO_INPUT.search(f"{folder}/{name}"))
        )


def _has_report(folder: str, names: list[str]) -> bool:
    """Return whether the folder holds a report of ours. A `results.json` alone may be anyone's."""
    with suppress(OSError):
        return RESULTS in names and SIGNATURE in Path(folder, "summary.md").read_bytes()
    return False


def _state(file: Path) -> str:
    try:
        status = file.stat()
    except OSError as error:
        return type(error).__name__
    if not stat.S_ISREG(status.st_mode):
        return os.path.realpath(file)
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(status, os.fstat(descriptor)):
                return _OUTPUT
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
