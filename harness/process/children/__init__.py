"""Observes the Python processes that a case starts, forked or new. Without a GPU they are treated as the case is.

`site/sitecustomize.py` reaches a new one, `child.py` runs in it, and `matrix/execution/children.py` adds its events to
the case's. On a GPU they only get their `ports`, and their launches are watched as those of `check` are.
"""

from __future__ import annotations

import multiprocessing
import os
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

from triton_compat.harness import recorder
from triton_compat.harness.protocol import children, events, processes

_SITE = Path(__file__).with_name("site")
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_START_SECONDS = 0.5  # in which a new Python comes to its imports
_LEFT_RUNNING = "a Python process that it started was still running when the test ended, and may launch more kernels"
INDEPENDENT = "independent"  # a file in the folder of a child that `multiprocessing` does not know of
_variables: dict[str, str] = {}
_of_fixtures: list[Path] = []


def play_cards() -> None:
    """Show Python code the cards that are played, and give CUDA itself a value that names none."""
    os.environ[_VISIBLE] = os.environ[children.CARDS] = os.environ.get(_VISIBLE) or "0"
    os.putenv(_VISIBLE, "played")


def has_no_card() -> bool:
    """Return whether the program has hidden the GPU from this child, which would then have none on any machine."""
    return os.environ.get(_VISIBLE) in ("", "-1")


def pass_on() -> None:
    """Reach the children of this process, also one that is given variables of its own."""
    entries = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each not in ("", str(_SITE))]
    os.environ["PYTHONPATH"] = os.pathsep.join([*entries, str(_SITE)])
    start = subprocess.Popen.__init__

    def start_observed(process: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("env") is not None:
            kwargs["env"] = {**kwargs["env"], **_variables}
        start(process, *args, **kwargs)

    subprocess.Popen.__init__ = start_observed  # type: ignore[assignment]


def report_to(folder: Path) -> None:
    """Have new children report to the case with this folder, from here on."""
    _variables.update({children.STARTUP: str(_SITE / "sitecustomize.py"), children.CASE_FOLDER: str(folder)})
    _variables[children.CARDS] = os.environ.get(children.CARDS, "")
    os.environ.update(_variables)
    for kept in _of_fixtures:
        if not (own := folder / children.FOLDER / kept.name).exists():
            shutil.copytree(kept, own)


def keep_for_later_cases(home: Path) -> None:
    """Keep the events of the children that a shared fixture needed. They count for each case that uses it."""
    if (found := case_folder() / children.FOLDER).exists():
        _of_fixtures.extend(shutil.copytree(found, home / f"fixture-children-{time.monotonic_ns()}").iterdir())


def case_folder() -> Path:
    return Path(_variables[children.CASE_FOLDER])


def notice_survivors() -> None:
    """Make the case `partial` if a child is still running. Daemons and managers, which only wait, do not count."""
    if recorder.job is None or recorder.job.mode == "gpu" or recorder.job.tries:
        return
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return
    time.sleep(_START_SECONDS)
    running = {str(each.pid) for each in processes.snapshot() if each.resident_bytes}
    marks = (case_folder() / children.FOLDER).glob(f"*/{INDEPENDENT}")
    unjoined = [each for each in multiprocessing.active_children() if not (each.daemon or "Manager-" in each.name)]
    if unjoined or any(mark.parent.name.partition("-")[0] in running for mark in marks):
        recorder.emit(events.Limit("partial", _LEFT_RUNNING))
