"""Gives Python a proxy in place of a number, list or array that was never computed.

Arithmetic on a proxy gives another proxy. Its truth is a branch. `escapes` decides who may have its plain value.
"""

from __future__ import annotations

import enum
import math
import numbers
import operator
import re
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from typing import Any, Callable

import numpy

from triton_compat.harness.adapters import frames
from triton_compat.harness.standins.blame import PLACEHOLDER
from triton_compat.harness.standins.uncomputed import branches, escapes, files, libraries, texts

_DATA = (numbers.Number, numpy.generic, numpy.ndarray)
_ARRAY_FACTS = ("shape", "ndim", "size", "strides", "nbytes")
_KEEP_THE_SIZE = ("astype", "copy", "flatten", "ravel", "reshape", "squeeze", "transpose", "tolist", "view")
_ONLY_READ = ("get", "keys", "values", "items", "index", "count", "copy")
_ARITHMETIC = ("add", "sub", "mul", "matmul", "pow", "lshift", "rshift", "and", "or", "xor")
_DIVISIONS = {"truediv": operator.truediv, "floordiv": operator.floordiv, "mod": operator.mod, "divmod": divmod}
_ORDERS = (operator.lt, operator.gt, operator.eq)  # tuples are compared with the last
_UNARY = (operator.neg, operator.pos, operator.invert, abs, round, math.floor, math.ceil, math.trunc)


class Uncomputed:
    """This is a proxy. With `sized`, its shape does not depend on made-up values. Its operators are added below."""

    __slots__ = ("_sized", "_value")

    def __init__(self, value: Any, sized: bool = False) -> None:
        self._value, self._sized = value, sized

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass for the value's type, except to Dynamo, which would follow its branches where we cannot see them."""
        if frames.module(sys._getframe(1)).startswith("torch._dynamo.variables.builder."):
            branches.guess()
            return Uncomputed
        return type(self._value)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Make torch accept a proxy as an argument. This runs only where the stand-ins' mode is off."""
        return func(*plain_by_guess(args), **plain_by_guess(kwargs or {}))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return derive(getattr(ufunc, method), args, kwargs, sized=True)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return derive(func, args, kwargs)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if not is_sized(self):
            return numpy.asarray(plain_to_show(self), dtype)
        return escapes.number(numpy.asarray(self._value, dtype))

    def __bool__(self) -> bool:
        return escapes.truth(self, bool(self._value))

    def __float__(self) -> float:
        return escapes.number(float(self._value))

    def __int__(self) -> int:
        return escapes.number(int(self._value), is_whole=isinstance(self._value, numbers.Integral))

    def __index__(self) -> int:
        return escapes.number(operator.index(self._value))

    def __hash__(self) -> int:
        return hash(plain_to_show(self))

    def __len__(self) -> int:
        return len(self._value) if self._sized else escapes.number(len(self._value))

    def __iter__(self) -> Iterator[Any]:
        items = iter(self._value)
        if not self._sized:
            plain_to_show(self)
        return (proxy(item, self._sized) for item in items)

    def __getitem__(self, key: Any) -> Any:
        return derive(operator.getitem, (self, key), {}, sized=not found_in(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        (self._value if isinstance(self._value, numpy.ndarray) else plain_to_show(self))[plain(key)] = plain(value)

    def __contains__(self, item: Any) -> bool:
        return bool(Uncomputed(True))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # `__array_interface__` would give the memory away
            raise AttributeError(f"'{type(self._value).__name__}' object has no attribute '{name}'")
        found = getattr(self._value, name)
        if name in ("dtype", "itemsize") or (name in _ARRAY_FACTS and self._sized):
            return found
        if not callable(found):
            return proxy(found, self._sized)
        if isinstance(self._value, (list, dict)) and name not in _ONLY_READ:
            branches.guess()  # it may be one of the program's own, which a made-up value chose
        method = getattr(type(self._value), name)
        return lambda *args, **kwargs: derive(method, (self, *args), kwargs, sized=name in _KEEP_THE_SIZE)

    def __repr__(self) -> str:
        return texts.of_a_value()

    def __format__(self, specification: str) -> str:
        format(self._value, specification)
        return texts.of_a_value()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Uncomputed, (self._value, self._sized)


class UncomputedList(list):  # type: ignore[type-arg]
    """This is a list of proxies whose length is known. It is compared in one step."""

    def __eq__(self, other: Any) -> Any:
        items = other.expected if _is_approx(other) else plain(other)
        if not isinstance(items, (list, tuple) if _is_approx(other) else list) or type(other) is Uncomputed:
            return NotImplemented
        return proxy(plain(self) == items) if _lengths(self) == _lengths(items) else False

    def __ne__(self, other: Any) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else equal ^ True


def proxy(value: Any, sized: bool = True) -> Any:
    if type(value) is tuple:
        return tuple(proxy(item, sized) for item in value)
    if type(value) is list and sized:
        return UncomputedList(map(proxy, value)) if value else []
    if type(value) is bool and branches.needs_plain_bools():
        return branches.decide(object(), value)
    return value if value is None or value is NotImplemented else Uncomputed(value, sized)


def as_uncomputed(result: Any, sized: bool) -> Any:
    """Return a proxy for a result that came of made-up values.

    Only data can be followed. Anything else is a guess, since the program may ask which object it is.
    """
    if type(result) is tuple:
        return tuple(as_uncomputed(item, sized) for item in result)
    if type(result) is str and "\n" in result:  # such as a table
        return texts.UncomputedText(re.sub(r"\d+\.\d+", PLACEHOLDER, result))
    if not _is_data(result):
        branches.guess()
        return result
    return Uncomputed(plain(result), sized) if isinstance(result, list) else proxy(plain(result), sized)


def made_up(figure: Any) -> Any:
    """Return a proxy for a time or a memory figure, in place of a GPU's."""
    return [*map(made_up, figure)] if isinstance(figure, list) else proxy(figure)


def found_in(value: Any) -> list[Uncomputed]:
    found: list[Uncomputed] = []
    replace(value, found.append)
    return found


def plain(value: Any) -> Any:
    """Return `value` with the made-up values in place of its proxies. The caller answers for where they go."""
    return replace(value, lambda item: item._value)


def plain_by_guess(value: Any) -> Any:
    """Return the made-up values for code that cannot be followed, which is a guess."""
    if not found_in(value):
        return value
    branches.guess()
    return plain(value)


def plain_to_show(value: Any) -> Any:
    """Return the made-up values, which is a guess unless a library that only shows them is running."""
    return plain(value) if libraries.take_values() else plain_by_guess(value)


def derive(function: Callable[..., Any], args: Any, kwargs: dict[str, Any], sized: bool = False) -> Any:
    """Return a proxy for the result of a function that only computes. With `sized`, values do not decide its shape."""
    if libraries.take_values():
        return function(*plain(args), **plain(kwargs))
    sized = sized and is_sized((args, kwargs))
    try:
        result = function(*plain(args), **plain(kwargs))
    except (ArithmeticError, LookupError, ValueError):
        branches.guess()
        raise
    if result is None:  # it was called for its effect, as `tofile` is
        files.distrust()
    targets = kwargs.get("out", args[:1] if result is None else ())
    if any(type(target) is numpy.ndarray for target in (targets if isinstance(targets, tuple) else (targets,))):
        branches.guess()  # it was written to an ordinary array
    return proxy(result, sized)


def is_sized(value: Any) -> bool:
    """Tell whether made-up values have no say in the lengths of `value`."""
    return all(item._sized or not hasattr(item._value, "__len__") for item in found_in(value))


def replace(value: Any, change: Callable[[Uncomputed], Any]) -> Any:
    """Return `value` with `change(proxy)` in the place of each proxy in it."""
    kind = type(value)
    if kind is Uncomputed:
        return change(value)
    if kind in (tuple, list, UncomputedList):
        return (tuple if kind is tuple else list)([replace(item, change) for item in value])
    if kind in (dict, OrderedDict, defaultdict):
        changed = value.copy()
        changed.update({key: replace(item, change) for key, item in value.items()})
        return changed
    return slice(*replace((value.start, value.stop, value.step), change)) if kind is slice else value


def _is_data(value: Any, inside: bool = False) -> bool:
    """Tell whether it is only data.

    A list or a dict inside another is not, since the program may go on to change it.
    """
    if type(value) is Uncomputed:
        return True
    if isinstance(value, numpy.ndarray) and value.dtype == object:
        return all(_is_data(item, inside=True) for item in value.flat)
    if isinstance(value, tuple) or (type(value) in (list, UncomputedList, dict) and not inside):
        return all(_is_data(item, inside=True) for item in (value.values() if type(value) is dict else value))
    return isinstance(value, (*_DATA, str)) and not isinstance(value, enum.Enum)


def _lengths(items: Any) -> Any:
    return [_lengths(item) for item in items] if type(items) in (list, tuple, UncomputedList) else None


def _is_approx(value: object) -> bool:
    return type(value).__module__.startswith("_pytest.") and hasattr(value, "expected")


def _binary(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def apply(self: Uncomputed, other: Any) -> Any:
        """Apply the operator. Any other kind of operand gets its own turn, and is handed the proxy."""
        listed = not isinstance(self._value, numbers.Number) and isinstance(other, (list, tuple, str))
        if not (isinstance(other, _DATA) or listed or _is_approx(other) or _is_approx(self._value)):
            return NotImplemented
        left, right = (other, self) if reflected else (self, other)
        if function in _ORDERS and escapes.to_a_choice():
            return function(plain(left), plain(right))
        divides = function in _DIVISIONS.values() and type(right) is Uncomputed
        if divides and type(right._value) in (int, float):
            if not libraries.take_values():
                branches.may_raise(ZeroDivisionError("division by zero"))
            right = Uncomputed(right._value or type(right._value)(1))
        return derive(function, (left, right), {}, sized=True)

    return apply


def _unary(function: Callable[..., Any]) -> Any:
    return lambda *args: derive(function, args, {}, sized=True)


for _name, _function in {**{name: vars(operator)[f"__{name}__"] for name in _ARITHMETIC}, **_DIVISIONS}.items():
    setattr(Uncomputed, f"__{_name}__", _binary(_function))
    setattr(Uncomputed, f"__r{_name}__", _binary(_function, reflected=True))
for _name in ("lt", "le", "eq", "ne", "gt", "ge"):
    setattr(Uncomputed, f"__{_name}__", _binary(getattr(operator, _name)))
for _function in _UNARY:
    setattr(Uncomputed, f"__{_function.__name__}__", _unary(_function))
