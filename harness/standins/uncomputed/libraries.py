"""Watches the libraries that tabulate, plot or log, once they have had a made-up value.

All that such a library then gives back is uncomputed. A value that gets out in another way is a guess.
"""

from __future__ import annotations

import sys
import threading
import types
from typing import Any

import numpy

from triton_compat.harness.adapters import frames
from triton_compat.harness.standins.uncomputed import branches, callers, files, instructions, proxies, statements

_TEXTS = ("__repr__", "__str__", "__format__")
_STAND_FOR_A_CALL = ("__new__", "__init__", "__call__")
_holders: set[str] = set()  # the libraries that have had a value


def take_values() -> bool:
    """Tell whether one of the libraries is running, which may then have plain values."""
    library = callers.library_around(callers.consumer())
    return library is not None and hold(library)


def hold(library: str) -> bool:
    """Watch the library from now on. Return False in another thread, from which the main one cannot be watched."""
    if threading.current_thread() is not threading.main_thread():
        return False
    if not _holders:
        sys.setprofile(_watch)
        threading.setprofile(_watch)
        sys.addaudithook(_audit)
        files.distrust()
    _holders.add(library)
    return True


def is_for_the_program() -> bool:
    """Tell whether what is being read goes to the program, and not to torch, Triton or a library that is watched."""
    reader = callers.reader()
    return reader is not None and callers.library_around(reader) not in _holders


def _watch(frame: types.FrameType, event: str, value: Any) -> None:
    """Follow each value that gets from a watched library to the program, as a result or as an argument."""
    if event not in ("call", "return") or frame.f_back is None:
        return
    if callers.library(frame.f_globals.get("__name__")) not in _holders:
        if event == "call" and callers.can_launch(frame) and callers.library_around(frame.f_back) in _holders:
            branches.guess()
    elif (library := callers.library_around(frame.f_back)) is not None:
        _holders.add(library)
    elif event == "return":
        _give_back(frame, frame.f_back, value)
    elif any(map(_fills_a_container, frame.f_locals.values())):
        branches.guess()


def _give_back(frame: types.FrameType, caller: types.FrameType, value: Any) -> None:
    name = frame.f_code.co_name
    if (frames.module(caller), caller.f_code.co_name) == ("triton.testing.", "_run"):  # it fills a table, and plots it
        return
    if name in _TEXTS or not any(map(frames.is_the_program, frames.up_to_the_test(caller))):
        return
    if not frames.is_at(frame, "RETURN"):  # it raised or yielded, as it might not with other values
        return branches.guess()
    is_opaque = value is None or _is_a_librarys(value)
    if not is_opaque or name == "__getitem__":  # with other values, there may be no such item
        programs = filter(frames.is_the_program, frames.up_to_the_test(caller))
        if any(map(statements.has_handlers, programs)):
            branches.guess()
    if is_opaque:
        return
    caller = callers.past_numpy(caller)
    # Native code may have asked, as `list.extend` asks for `__iter__`, and then the instruction has another result.
    for_native_code = instructions.is_call(caller) and name.startswith("__") and name not in _STAND_FOR_A_CALL
    is_own = caller is frame.f_back and instructions.has_result(caller) and not for_native_code
    if is_own or (callers.pure_function(caller) not in (None, min, max, sorted) and name != "__iter__"):
        return instructions.replace_result(caller, lambda result: proxies.as_uncomputed(result, False), branches.guess)
    branches.guess()


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Guess when a profiler of the program's takes the place of the watch."""
    if event == "sys.setprofile" and threading.current_thread() is threading.main_thread():
        branches.guess()


def _is_a_librarys(value: Any) -> bool:
    """Tell whether it is an object of such a library, which gives up its values only through watched functions."""
    if type(value) is numpy.ndarray and value.dtype == object:
        value = tuple(value.flat)
    if type(value) in (tuple, list):
        return bool(value) and all(map(_is_a_librarys, value))
    return (
        callers.library(getattr(value if type(value) is types.MethodType else type(value), "__module__", ""))
        is not None
    )


def _fills_a_container(function: Any) -> bool:
    """Tell whether it is a method such as `list.append`. No event tells of its call, if native code makes it."""
    return type(function) is types.BuiltinMethodType and isinstance(function.__self__, (list, dict, set))
