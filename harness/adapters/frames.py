"""Tells whose code is running: the test's, torch's, or ours."""

from __future__ import annotations

import dis
import linecache
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path

STANDINS = "triton_compat.harness.standins."
_WRAPPERS = "triton_compat.harness.adapters.patching."
_RUNNERS = (
    "_pytest.python.", "_pytest.unittest.", "_pytest.fixtures.", "_pytest.runner.", "pluggy.", "hypothesis.core.",
    "triton_compat.harness.plugin.", "multiprocessing.process.", "torch.multiprocessing.spawn.",
)  # fmt: skip
_NOT_THE_PROGRAM = ("torch.", "triton.", "triton_compat.harness.", "_pytest.", "importlib.", "_frozen_importlib")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def module(frame: types.FrameType | None) -> str:
    """Return the name of the frame's module, with a dot at its end."""
    return f"{frame.f_globals.get('__name__')}." if frame else ""


def caller(*passed_over: str) -> types.FrameType:
    """Return the innermost frame outside the stand-ins, and outside the packages in `passed_over`."""
    frame = sys._getframe(1)
    while frame.f_back is not None and module(frame).startswith((STANDINS, _WRAPPERS, *passed_over)):
        frame = frame.f_back
    return frame


def is_the_program(frame: types.FrameType) -> bool:
    """Return whether the frame is the program's or its libraries', and not Python's, torch's, Triton's or pytest's."""
    file = frame.f_code.co_filename
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" + os.sep not in file
    return not (is_standard or module(frame).startswith(_NOT_THE_PROGRAM))


def up_to_the_test(frame: types.FrameType | None) -> Iterator[types.FrameType]:
    """Yield `frame` and its callers, up to a script or the one that pytest, Hypothesis or a new process called."""
    while frame is not None and not module(frame).startswith(_RUNNERS):
        yield frame
        frame = frame.f_back


def is_at(frame: types.FrameType, operations: str | tuple[str, ...], offset: int | None = None) -> bool:
    """Return whether the name of the frame's current instruction starts with one of `operations`."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti if offset is None else offset]].startswith(operations)


def is_explaining(frame: types.FrameType) -> bool:
    """Return whether pytest is putting a failure into words in this frame."""
    return module(frame).startswith(("_pytest.assertion.", "_pytest._io.", "_pytest._code."))


def is_installed(file: str) -> bool:
    return "-packages" + os.sep in file or file.startswith(_STANDARD_LIBRARY)


def quote(frame: types.FrameType) -> str:
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f"`{linecache.getline(file, line).strip()}` ({Path(file).name}:{line})"
