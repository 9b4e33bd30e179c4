"""Makes `datetime.now` a clock like those of `clocks`. Its readings and their spans are real dates and spans."""

from __future__ import annotations

import datetime
import operator
import sys
from typing import Any, Callable

from triton_compat.harness.adapters import frames, imports
from triton_compat.harness.adapters.patching import Function
from triton_compat.harness.standins.uncomputed import clocks, natives

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod")
_DATE_PARTS = ("year", "month", "day", "hour", "minute", "second", "microsecond", "tzinfo")
_SPAN_PARTS = ("days", "seconds", "microseconds")


class _Dated(clocks.Timed):
    """This is a date or a span that came of a reading. Its operators are added at the end of the module."""

    def __repr__(self) -> str:
        return repr(_plain(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _plain(self).__reduce_ex__(protocol)

    def __conform__(self, protocol: Any) -> Any:
        """Answer sqlite3, which looks up the exact type."""
        return sys.modules["sqlite3"].adapt(_plain(self), protocol, None)


class _Date(_Dated, datetime.datetime):
    def timestamp(self) -> Any:
        return clocks.derived(_plain(self).timestamp(), self)


class _Span(_Dated, datetime.timedelta):
    def total_seconds(self) -> Any:
        return clocks.derived(_plain(self).total_seconds(), self)


def install() -> None:
    for name in ("now", "utcnow"):
        natives.wrap_method(datetime.datetime, name, forward)
    imports.patch({"yaml": lambda yaml: clocks.teach_yaml(yaml, (_Date, _Span), _plain)})


def forward(read: Function, /, *args: Any, **kwargs: Any) -> Any:
    now = read(*args, **kwargs)
    return _dated(now, clocks.launches_so_far()) if clocks.is_own(frames.caller()) else now


def _copy(value: Any, date: Any, span: Any) -> Any:
    if isinstance(value, datetime.datetime):
        return date(*(getattr(value, name) for name in _DATE_PARTS), fold=value.fold)
    return span(*(vars(datetime.timedelta)[name].__get__(value) for name in _SPAN_PARTS))


def _plain(value: Any) -> Any:
    return _copy(value, datetime.datetime, datetime.timedelta) if isinstance(value, _Dated) else clocks.plain(value)


def _dated(value: Any, launches: int | None) -> Any:
    if type(value) not in (datetime.datetime, datetime.timedelta):
        return value
    result = _copy(value, _Date, _Span)
    result.launches = launches
    return result


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool) -> Any:
    def forward(self: _Dated, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        result = function(*map(_plain, operands))
        return _dated(clocks.derived(result, *operands, is_positive=False), clocks.launches_at(operands))

    return forward


def _comparison(function: Callable[[Any, Any], Any]) -> Any:
    def forward(self: _Dated, other: Any) -> Any:
        operands = self, other
        return clocks.compared(function(*map(_plain, operands)), operands, sys._getframe(1))

    return forward


def _part(name: str) -> property:
    return property(lambda span: clocks.derived(getattr(_plain(span), name), span, is_positive=False))


for _name in _ARITHMETIC:
    setattr(_Dated, f"__{_name}__", _arithmetic(getattr(operator, _name), reflected=False))
    setattr(_Dated, f"__r{_name}__", _arithmetic(getattr(operator, _name), reflected=True))
for _name in ("lt", "le", "gt", "ge"):
    setattr(_Dated, f"__{_name}__", _comparison(getattr(operator, _name)))
for _name in _SPAN_PARTS:
    setattr(_Span, _name, _part(_name))
