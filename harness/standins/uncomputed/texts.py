"""Follows text that was made of an uncomputed value, in which a placeholder stands for the value.

Such text can be printed freely, and whatever the program asks about it is uncomputed. Native code gives back plain
strings. Those from joining, replacing and reading a buffer are known again by the placeholder. It is a guess to hand it
to a pattern, a parser or the environment, or to read it from a file.
"""

from __future__ import annotations

import io
import json
import math
import re
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any, Callable

from triton_compat.harness.adapters import frames
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.blame import passing_on
from triton_compat.harness.standins import state
from triton_compat.harness.standins.blame import PLACEHOLDER
from triton_compat.harness.standins.uncomputed import branches, callers, instructions, libraries, natives, proxies

_OPERATORS = ("eq", "ne", "lt", "le", "gt", "ge", "contains", "add", "getitem")
_HOLD_IF_TRUE = ("__contains__", "startswith", "endswith")  # then the known part of the text has answered
_SEARCHES = ("search", "match", "fullmatch", "findall", "finditer", "split")
_MAKERS = {
    str: ("join", "replace"),
    bytes: ("decode",),
    re.Pattern: ("sub",),
    io.StringIO: ("getvalue", "read"),
    io.TextIOWrapper: ("read",),  # pytest's `capfd` never opens its file for reading
}
_CAPTURES = ("_pytest.capture.", "_pytest.logging.")
_LOOKUPS = set(map(id, (dict.get, dict.pop, dict.setdefault, getattr, hasattr)))
_FLOAT: Callable[[str], float] = passing_on(float)
_INT: Callable[[str], int] = passing_on(int)
_INTEGER = 918273645  # it can be found again in the text that is made of it


class UncomputedText(str):
    """This is a string with the placeholder in it. Most of its methods are added at the end of the module."""

    def __hash__(self) -> int:
        if _is_a_lookup(sys._getframe(1)):
            branches.guess()
        return str.__hash__(self)

    def __str__(self) -> str:
        _follow_result()
        return self if callers.can_launch(sys._getframe(1)) else str.__str__(self)

    def __repr__(self) -> str:
        _follow_result()
        return str.__repr__(self)

    def __iter__(self) -> Iterator[str]:
        return iter(_parsed(self))

    def __float__(self) -> float:
        return _FLOAT(_parsed(self))

    def __int__(self) -> int:
        return _INT(_parsed(self))

    def __format__(self, specification: str) -> str:
        _follow_result()
        return UncomputedText(str.__format__(self, specification))

    def __radd__(self, other: str) -> Any:
        return UncomputedText(str.__add__(other, self)) if type(other) is str else NotImplemented


def install() -> None:
    wrap(json.JSONDecoder, "raw_decode", _parse)
    for name in _SEARCHES:
        natives.wrap_method(re.Pattern, name, forward_search)
    for owner, names in _MAKERS.items():
        for name in names:
            natives.wrap_method(owner, name, forward_making)
    natives.wrap_method(io.StringIO, "seek", forward_seek)


def of_a_value() -> str:
    """Return the text of an uncomputed value."""
    asker = frames.module(frames.caller("torch.", "reprlib.", "pprint."))
    if asker.startswith("_pytest."):  # in a failed `assert`, the placeholder would mean that text was compared
        return "..."
    if asker.startswith(frames.STANDINS):  # Python itself takes the code of a `SystemExit` for a message
        state.tell("guessed", "a process exits with a status that only a GPU can give")
        return PLACEHOLDER
    _follow_result()
    return UncomputedText(PLACEHOLDER)


def number_to_format(frame: types.FrameType, made_up: Any) -> Any:
    """Return a number for the frame's `%` operator, whose digits are then replaced by the placeholder."""
    _replace_result(frame)
    return math.nan if type(made_up) is float else _INTEGER


def _follow_result() -> None:
    """Make all the text uncomputed that the program's running instruction makes."""
    frame = callers.consumer()
    if callers.can_launch(frame) and (instructions.is_formatting(frame) or instructions.has_result(frame)):
        _replace_result(frame)


def _replace_result(frame: types.FrameType) -> None:
    by_modulo = instructions.is_modulo(frame)

    def change(result: Any) -> Any:
        if by_modulo and type(result) is str:
            result = result.replace("nan", PLACEHOLDER).replace(str(_INTEGER), PLACEHOLDER)
        if _has_placeholder(result):
            return UncomputedText(result)
        if by_modulo:
            branches.guess()
        return result

    instructions.replace_result(frame, change)


def _has_placeholder(text: Any) -> bool:
    return issubclass(type(text), str) and str.__contains__(text, PLACEHOLDER)


def _is_a_lookup(frame: types.FrameType) -> bool:
    """Tell whether the program needs a hash to find something. Warnings and caches only ask if they have seen it."""
    return callers.can_launch(frame) and (not instructions.is_call(frame) or instructions.callee(frame) in _LOOKUPS)


def _parse(decode: Function, decoder: Any, s: str, *args: Any, **kwargs: Any) -> Any:
    if _has_placeholder(s) and libraries.is_for_the_program():
        branches.guess()
    return decode(decoder, s, *args, **kwargs)


def _parsed(text: UncomputedText) -> str:
    """Return the plain text for a method that takes it apart, which is a guess if the program called that method."""
    if callers.can_launch(sys._getframe(2)):
        branches.guess()
    return str.__str__(text)


def _marked(text: str) -> str:
    return UncomputedText(text) if _has_placeholder(text) else text


def forward_search(search: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Search the string. What the program finds in uncomputed text is a guess."""
    if any(map(_has_placeholder, (*args, *kwargs.values()))):
        asker = sys._getframe(2)  # the caller of our wrapper
        while frames.module(asker).startswith("re.") and asker.f_back:
            asker = asker.f_back
        if callers.can_launch(asker) and instructions.callee(asker) != id(warnings.warn):  # which has no frame
            branches.guess()
    return search(*args, **kwargs)


def forward_making(make: Function, /, *args: Any, **kwargs: Any) -> Any:
    text = make(*args, **kwargs)
    if type(text) is not str or PLACEHOLDER not in text:
        return text
    reader = callers.reader(*_CAPTURES)
    return UncomputedText(text) if reader is not None and callers.can_launch(reader) else text


def forward_seek(seek: Function, buffer: io.StringIO, /, *args: Any) -> Any:
    """Go back in a buffer. To do so with the placeholder in it is a guess, since its lines cannot be followed."""
    position = seek(buffer, *args)
    if callers.can_launch(frames.caller()) and _has_placeholder(buffer.getvalue()):
        branches.guess()
    return position


def _method(name: str) -> Any:
    def method(self: UncomputedText, *args: Any, **kwargs: Any) -> Any:
        """Give other code than the program's plain answers, as it takes a file's name apart or lays out a message."""
        result, asker = getattr(str, name)(self, *args, **kwargs), sys._getframe(1)
        if name == "splitlines" or (name, args) == ("split", ("\n",)):  # no number has a say in where lines end
            return [*map(_marked, result)]
        if isinstance(result, str) and callers.can_launch(asker):
            return UncomputedText(result if _has_placeholder(result) else PLACEHOLDER)
        if result is NotImplemented or (result is True and name in _HOLD_IF_TRUE):
            return result
        is_compared = name in ("__eq__", "__ne__") and frames.module(asker).startswith("unittest.")
        return proxies.Uncomputed(result) if is_compared or callers.can_launch(asker) else result

    return method


for _name in [f"__{name}__" for name in _OPERATORS] + [name for name in vars(str) if name[0] != "_"]:
    if _name != "maketrans":  # it is static
        setattr(UncomputedText, _name, _method(_name))
