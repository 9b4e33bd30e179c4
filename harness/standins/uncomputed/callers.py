"""Finds the code that asks for the plain value inside a proxy, and tells whether it could steer a launch by it."""

from __future__ import annotations

import functools
import math
import sys
import types
from collections.abc import Iterator

import numpy

from triton_compat.harness.adapters import frames
from triton_compat.harness.standins.uncomputed import branches, instructions

_OF_NUMPY = (
    "array", "asarray", "float32", "float64", "mean", "median", "std", "var", "sum", "min", "max", "argmin", "argmax",
    "percentile", "quantile", "cumsum", "round", "exp", "log", "sqrt", "isfinite", "isnan", "isinf",
)  # fmt: skip
# These only compute, and keep nothing.
_PURE = {id(each): each for each in (float, int, len, min, max, sorted, *filter(callable, vars(math).values()))}
_PURE_WITHOUT_OUT = {id(each): each for each in (getattr(numpy, name) for name in _OF_NUMPY)}
# These tabulate, plot or log. They may keep a value, so they are watched once they have had one.
_LIBRARIES = (
    "pandas.", "tabulate.", "prettytable.", "rich.", "matplotlib.", "seaborn.", "plotly.", "torch.utils.tensorboard.",
    "tensorboardX.", "wandb.", "mlflow.",
)  # fmt: skip
_OURS = (frames.STANDINS, "triton_compat.harness.adapters.patching.")
_DISPATCHERS = ("__torch_function__", "handle_torch_function", "__len__", "__array__")


def consumer() -> types.FrameType:
    """Return the frame whose instruction needs the value."""
    if not instructions.KNOWS_THE_STACK:
        branches.guess("needs a value that only a GPU can give, and triton-compat cannot follow one on this Python")
    return next(each for each in _outwards(frames.caller()) if not _passes_on(each))


def past_numpy(frame: types.FrameType) -> types.FrameType:
    return next((each for each in _outwards(frame) if not frames.module(each).startswith("numpy.")), frame)


def pure_function(frame: types.FrameType) -> object:
    """Return the function that the program's frame is calling if it only computes, and otherwise None."""
    if frames.module(frame).startswith("triton_compat.harness."):
        return None
    callee = instructions.callee(frame)
    if callee in _PURE_WITHOUT_OUT and not any(
        type(each) is tuple and "out" in each for each in frame.f_code.co_consts
    ):
        return _PURE_WITHOUT_OUT[callee]
    return _PURE.get(callee or 0)


def library_around(frame: types.FrameType | None) -> str | None:
    """Return the library for showing values that is running this frame, itself or through other packages."""
    for each in _outwards(frame):
        if found := library(each.f_globals.get("__name__")):
            return found
        if can_launch(each):
            break
    return None


@functools.cache
def library(module: object) -> str | None:
    return next((name for name in _LIBRARIES if f"{module}.".startswith(name)), None)


def reader(*passed_over: str) -> types.FrameType | None:
    """Return the program's frame for which Python's library is reading something, or None if there is none."""
    readers = (each for each in _outwards(frames.caller()) if not (_is_pythons(each) or _passes_on(each)))
    first = next((each for each in readers if not frames.module(each).startswith(passed_over)), None)
    return first if first is not None and frames.is_the_program(first) else None


def can_launch(frame: types.FrameType) -> bool:
    """Tell whether the frame is the program's own, or that of a package which uses torch or Triton."""
    names = frame.f_globals
    if frame.f_code.co_filename.startswith("<") and _is_installed(names.get("__name__")):  # such as a dataclass's
        return False
    return _is_a_users(frame.f_code.co_filename, names.get("__name__"), "torch" in names or "triton" in names)


@functools.cache
def _is_a_users(file: str, module: object, uses_torch: bool) -> bool:
    if library(module) or f"{module}.".startswith(("torch.", "triton.", "triton_compat.harness.", "namedtuple_")):
        return False
    return uses_torch or not frames.is_installed(file)


@functools.cache
def _is_installed(module: object) -> bool:
    file = getattr(sys.modules.get(str(module)), "__file__", None)
    return module != "__main__" and (file is None or frames.is_installed(file))


def _is_pythons(frame: types.FrameType) -> bool:
    return frames.is_installed(file := frame.f_code.co_filename) and "-packages" not in file


def _passes_on(frame: types.FrameType) -> bool:
    module = frames.module(frame)
    return module.startswith(_OURS) or (module.startswith("torch.") and frame.f_code.co_name in _DISPATCHERS)


def _outwards(frame: types.FrameType | None) -> Iterator[types.FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
