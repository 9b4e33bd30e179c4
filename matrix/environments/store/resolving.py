"""Finds what the packages of --with stand for today. The answer names their layer, so a new release is installed."""

from __future__ import annotations

import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_compat.core.wording import listed
from triton_compat.matrix.config.specs import Extra
from triton_compat.matrix.environments import files
from triton_compat.matrix.environments.index import git
from triton_compat.matrix.environments.index.pip_settings import PipSettings, uv_is_offline
from triton_compat.matrix.environments.layers import Layer
from triton_compat.matrix.environments.planning.columns import Column
from triton_compat.matrix.environments.store import recipes
from triton_compat.matrix.environments.store.installer import Installer, InstallError

_NO_INDEX = "pip is set to use no index"
_OFFLINE = "uv is set to be offline"
# uv and git say these things when they reach no server, or may not try. Any other failure is the package's own.
_NO_ANSWER = re.compile(
    r".*(error sending request|HTTP status (server error|client error \((408|429))|[Tt]imed out|network timeout"
    r"|unable to access|Could not read from remote|network was disabled|connectivity is disabled"
    r"|Remote Git fetches are not allowed|could not be fetched).*"
)


@dataclass(frozen=True)
class Resolution:
    lines: tuple[str, ...] = ()  # one for each package that would be installed
    unchecked: str | None = None  # why there may be newer ones


class Resolver:
    """A resolver asks uv once in a run for each set of packages, so that all columns test the same versions."""

    def __init__(self, store: Path, stopped: threading.Event, look_for_newer: bool) -> None:
        self._store, self._stopped = store, stopped
        self._look_for_newer = look_for_newer  # otherwise it keeps to the versions that were last built
        self._resolutions: dict[Path, Resolution] = {}
        self._lock = threading.Lock()

    def resolve(self, column: Column, torch: Layer) -> Resolution:
        if not any(map(_may_change, column.extras)):
            return Resolution()
        with self._lock:
            if (key := self._memo(column, torch)) not in self._resolutions:
                self._resolutions[key] = self._look_up(column, torch)
            return self._resolutions[key]

    def keep(self, column: Column, torch: Layer) -> Resolution:
        """Save this run's resolution as the one that was last built, and return it."""
        if (resolution := self.resolve(column, torch)).lines:
            files.remember(self._memo(column, torch), resolution.lines)
        return resolution

    def last_built(self, column: Column, torch: Layer) -> Resolution:
        return Resolution(files.load(self._memo(column, torch), tuple[str, ...]) or ())

    def _look_up(self, column: Column, torch: Layer) -> Resolution:
        """Ask uv. An earlier answer stands only for want of a network, and never after any other failure."""
        last, pip = self.last_built(column, torch).lines, PipSettings.read()
        is_built = Layer(self._store / "layers" / recipes.extras(column, torch, last).name).manifest is not None
        if is_built and not self._look_for_newer:
            return Resolution(last)
        if is_built and uv_is_offline():
            return Resolution(last, _OFFLINE)
        try:
            with tempfile.TemporaryDirectory(prefix="triton-compat-") as scratch:
                installer = Installer(Layer(Path(scratch)), column.choice.interpreter, pip, None, self._stopped)
                lines = tuple(recipes.look_up(column, torch, installer))
        except InstallError as error:
            if is_built and (why := _why_unanswered(str(error), pip)):
                return Resolution(last, why)
            raise
        if (pip.no_index or uv_is_offline()) and not all(" @ " in line for line in lines):
            return Resolution(lines, _NO_INDEX if pip.no_index else _OFFLINE)
        return Resolution(lines)

    def _memo(self, column: Column, torch: Layer) -> Path:
        return self._store / "choices" / f"{recipes.extras(column, torch).name}.json"


def notes(extras: Sequence[Extra], packages: dict[str, str], resolution: Resolution) -> Iterator[str]:
    names = sorted({name for extra in extras if _may_change(extra) and (name := extra.name) and name in packages})
    if names:
        yield f"The unpinned packages of --with are {listed(f'{name} {packages[name]}' for name in names)}."
    if resolution.unchecked:
        yield (
            "This run could not check for newer versions of the packages of --with, and tests those that are on this "
            f"machine: {resolution.unchecked}."
        )


def _may_change(extra: Extra) -> bool:
    """Tell whether it may stand for other packages tomorrow. A project's requirements may, and a file's URL may not."""
    if (requirement := extra.requirement) is None:
        return True
    if requirement.url:
        return bool((url := git.parse(requirement.url)) and not url.is_commit)
    return not any(each.operator in ("==", "===") and "*" not in each.version for each in requirement.specifier)


def _why_unanswered(error: str, pip: PipSettings) -> str | None:
    """Return why no index answered, or None if the installer failed for another reason."""
    if pip.no_index and re.search("No solution found|no source archive", error):
        return _NO_INDEX
    found = _NO_ANSWER.search(error)
    return re.sub(r"^\s*\w+: ", "", found[0]).rstrip(".") if found else None
