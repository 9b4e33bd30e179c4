"""Follows what a process learns from its children: an exit status that rests on a check, and uncomputed text."""

from __future__ import annotations

import multiprocessing.process
import os
import subprocess
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch.multiprocessing

from triton_compat.harness import recorder
from triton_compat.harness.adapters import frames
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.protocol import children
from triton_compat.harness.standins.blame import PLACEHOLDER
from triton_compat.harness.standins.uncomputed import branches, proxies, unwrapping

_CHECKED = "checked"  # a file in the folder of a process that has taken an answer for an uncomputed value
_WAITS = (
    (torch.multiprocessing, "spawn"),
    (torch.multiprocessing, "start_processes"),
    (torch.multiprocessing.ProcessContext, "join"),
)
_noted: set[Path] = set()
_earlier: weakref.WeakKeyDictionary[Any, set[Path]] = weakref.WeakKeyDictionary()  # those files, at a child's start


def install() -> None:
    for owner, name in _WAITS:
        wrap(owner, name, forward_waiting)
    wrap(subprocess.Popen, "_execute_child", _run)
    wrap(subprocess.Popen, "_handle_exitstatus", _end)
    wrap(subprocess.Popen, "communicate", _run_to_its_end)
    unwrapping.wrap_builtin(sys, "exit", forward)
    wrap(os, "system", _system)
    process: Any = multiprocessing.process.BaseProcess
    wrap(process, "start", _run)
    read = process.exitcode.fget
    process.exitcode = property(lambda child: _status(read(child), _earlier.get(child)))


def note_a_check() -> None:
    """Note that with the true values, this process might end with another status."""
    if recorder.folder and recorder.folder not in _noted:
        _noted.add(recorder.folder)
        (recorder.folder / _CHECKED).touch()


def _checks() -> set[Path]:
    folder = os.environ.get(children.CASE_FOLDER)
    return set(Path(folder, children.FOLDER).glob(f"*/{_CHECKED}")) if folder else set()


def _is_for_the_program() -> bool:
    return frames.is_the_program(frames.caller("subprocess.", "os.", "triton_compat.harness.process.children."))


def forward_waiting(wait: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Wait for the ranks. If one has made a check, that is a check here too, since torch hands its failure on."""
    result = wait(*args, **kwargs)
    if frames.is_the_program(frames.caller()) and any(each.parent != recorder.folder for each in _checks()):
        branches.may_raise(torch.multiprocessing.ProcessRaisedException("a check failed in another process", 0, 0))
    return result


def _run(start: Function, child: Any, /, *args: Any, **kwargs: Any) -> None:
    if _is_for_the_program():
        _earlier[child] = _checks()
        for name in ("stdout", "stderr"):
            if isinstance(child, subprocess.Popen) and getattr(child, name):
                setattr(child, name, _Pipe(getattr(child, name)))
    start(child, *args, **kwargs)


def _end(handle: Function, child: Any, /, *args: Any, **kwargs: Any) -> None:
    handle(child, *args, **kwargs)
    child.returncode = _status(child.returncode, _earlier.get(child))


def _system(system: Function, command: Any) -> Any:
    earlier = _checks()
    return _status(system(command), earlier)


def _status(status: int | None, earlier: set[Path] | None) -> Any:
    """Return a proxy for a status of 0 if any descendant made a check, since a shell or `torchrun` hands it on."""
    rests_on_a_check = status == 0 and earlier is not None and _is_for_the_program() and _checks() - earlier
    return proxies.proxy(status) if rests_on_a_check else status


def forward(leave: Function, status: Any = None, /) -> None:
    """Exit. To do so with an uncomputed status is a check of it."""
    if type(status) is proxies.Uncomputed and isinstance(status, int):
        status = int(not branches.holds())
    leave(status)


def _run_to_its_end(communicate: Function, child: Any, /, *args: Any, **kwargs: Any) -> Any:
    outputs = communicate(child, *args, **kwargs)
    return tuple(map(_output, outputs)) if child in _earlier else outputs


def _output(text: Any) -> Any:
    has_values = type(text) in (str, bytes) and (PLACEHOLDER if type(text) is str else PLACEHOLDER.encode()) in text
    return proxies.Uncomputed(text) if has_values else text


class _Pipe:
    """This is the file from which the program reads a child's output."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._file, name)
        if name == "readlines":
            return lambda *args: [*map(_output, found(*args))]
        return (lambda *args: _output(found(*args))) if name in ("read", "read1", "readline") else found

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return _output(next(self._file))

    def __enter__(self) -> _Pipe:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()
