"""Tells from where an exception arose whether it is ours, or comes of something that is not installed.

It is ours if its innermost frame is in the harness, and is neither at a `raise` nor passing arguments on. Raise `Gap`
to take the blame for anything else.
"""

from __future__ import annotations

import dis
import functools
import os
import traceback
from collections.abc import Callable, Iterator
from types import ModuleType, TracebackType
from typing import Any, NamedTuple

from triton_compat.harness.protocol import events

_OURS = "triton_compat.harness."
_WRAPPERS = f"{_OURS}adapters.patching."  # what these call is ours, so they pass nothing on
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# Native code also reports a fault of the device, or of the machine, to whoever calls it next. It does not use these.
_MISTAKES = (
    AttributeError,
    LookupError,
    NameError,
    TypeError,
    ValueError,
    ImportError,
    ArithmeticError,
    AssertionError,
)


class Gap(Exception):
    """We cannot do what a GPU would."""


class InnermostFrame(NamedTuple):
    """The innermost frame of a traceback, not counting Python's own library and our proxies' `__getattr__`."""

    module: str  # with a dot at its end
    function: str
    operation: str
    text: str

    @property
    def raises(self) -> bool:
        """Return whether the code there chose to raise. Otherwise an operation or a native call failed."""
        return self.operation in ("RAISE_VARARGS", "RERAISE")

    @property
    def passes_on(self) -> bool:
        """Return whether the code there only handed over what it was given, as in `function(*args)`."""
        return self.operation == "CALL_FUNCTION_EX" and self.module != _WRAPPERS


def passing_on(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a native function a frame that only passes arguments on, so that its errors are not taken for ours."""
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


def origin(error: BaseException, triton: str) -> events.Origin | None:
    """Return whether the error is ours, or that of a missing package other than `triton`, or else None."""
    if any(map(_is_ours, causes(error))):
        return "ours"
    return "missing" if any(_is_missing(link, triton) for link in causes(error)) else None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, and those that it was raised from."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or vars(error).get("inner_exception")  # Inductor's wrappers keep theirs so


def place(error: BaseException) -> InnermostFrame | None:
    last = next((each for each in reversed(_entries(error)) if not _only_forwards(each)), None)
    if last is None:
        return None
    code, text = last.tb_frame.f_code, traceback.extract_tb(last, 1)[0].line
    operation = dis.opname[code.co_code[last.tb_lasti]] if 0 < last.tb_lasti < len(code.co_code) else ""  # or Cython's
    return InnermostFrame(_module(last), code.co_name, operation, text or "")


def _is_ours(error: BaseException) -> bool:
    at = place(error)
    if at is None or isinstance(error, Gap) or not isinstance(error, _MISTAKES):
        return isinstance(error, Gap)
    if at.raises:
        return at.module.startswith(_OURS) and at.text.startswith("assert ")
    if at.module.startswith(_OURS):
        return not at.passes_on
    owner = getattr(error, "obj", None) if isinstance(error, AttributeError) else None  # it lacks the attribute
    kind = owner if isinstance(owner, type) else type(owner)
    return str(owner.__name__ if isinstance(owner, ModuleType) else kind.__module__).startswith(_OURS)


def _is_missing(error: BaseException, triton: str) -> bool:
    """Return whether a whole package or library is absent. A part that a package lacks may depend on the release."""
    if isinstance(error, ModuleNotFoundError):
        return error.name is not None and "." not in error.name and error.name != triton
    if isinstance(error, ImportError):  # the system's loader refused an extension
        return (error.path or "").endswith(".so") and "cannot open shared object file" in str(error)
    return isinstance(error, OSError) and [_module(each) for each in _entries(error)[-1:]] == ["ctypes."]


def _entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _module(entry: TracebackType) -> str:
    return f"{entry.tb_frame.f_globals.get('__name__')}."


def _only_forwards(entry: TracebackType) -> bool:
    code = entry.tb_frame.f_code
    if code.co_name == "__getattr__" and _module(entry).startswith(_OURS):  # it asks what it is wrapped round
        return dis.opname[code.co_code[entry.tb_lasti]] != "RAISE_VARARGS"
    file = code.co_filename
    return file.startswith("<frozen ") or (file.startswith(_STANDARD_LIBRARY) and f"-packages{os.sep}" not in file)
