"""Every Python process of a checked command runs this first. It does nothing until torch or Triton is imported."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import mmap
import os
import pkgutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from triton_compat.harness.protocol.launches import JOB, LOST

_PACKAGES = ("torch", "triton")
_marks: list[mmap.mmap] = []


def start(folder: str) -> None:
    """Prepare to watch this process, and then run the `sitecustomize` that ours has hidden, if there is one.

    `folder` is on PYTHONPATH, and holds our `sitecustomize`, which has called this.
    """
    with open(os.path.join(folder, JOB), "rb") as job:  # `check` tells a watched process by this among its maps
        _marks.append(mmap.mmap(job.fileno(), 0, access=mmap.ACCESS_READ))
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    package = sys.modules["triton_compat"]  # the rest of it may be installed here, and the program may use that
    package.__path__ = pkgutil.extend_path(package.__path__, package.__name__)
    sys.meta_path.insert(0, _AfterImport(folder))
    _pass_on(folder)
    if spec := importlib.machinery.PathFinder.find_spec("sitecustomize"):
        loader: Any = spec.loader
        loader.exec_module(module := importlib.util.module_from_spec(spec))
        sys.modules["sitecustomize"] = module


def lose(folder: str, why: str) -> None:
    """Say that launches of this process may go unseen. The folder is gone if the process has outlived `check`."""
    with suppress(OSError), open(os.path.join(folder, LOST), "a", encoding="utf-8", errors="replace") as file:
        print(" ".join(why.split()), file=file)


def _pass_on(folder: str) -> None:
    """Keep `folder` on the PYTHONPATH of child processes, even if the program sets that variable for them."""
    start_process = subprocess.Popen.__init__

    @functools.wraps(start_process)
    def start_watched(process: Any, *args: Any, **kwargs: Any) -> None:
        variables = os.environ if kwargs.get("env") is None else kwargs["env"]
        entries = os.fsdecode(variables.get("PYTHONPATH", "")).split(os.pathsep)
        if folder not in entries and len(args) < 2:
            kwargs["env"] = {**variables, "PYTHONPATH": os.pathsep.join(filter(None, [folder, *entries]))}
        start_process(process, *args, **kwargs)

    subprocess.Popen.__init__ = start_watched  # type: ignore[assignment]


class _AfterImport:
    """Starts the watching once torch or Triton has been imported.

    Each of the two may import the other, so it waits until the outer import has ended.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._importing = 0
        self._done: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> Any:
        if name not in _PACKAGES or name in self._done:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_watch(module: Any) -> None:
            self._importing += 1
            try:
                execute(module)
            finally:
                self._importing -= 1
            if not self._importing:
                self._watch()

        spec.loader.exec_module = execute_and_watch
        return spec

    def _watch(self) -> None:
        self._importing += 1
        try:
            from triton_compat.harness.launches import program

            if program.watch(self._folder):
                self._done.update(_PACKAGES)
        except Exception as error:
            self._done.update(_PACKAGES)
            lose(self._folder, f"A process of {sys.executable} could not be watched: {error!r}")
        finally:
            self._importing -= 1
