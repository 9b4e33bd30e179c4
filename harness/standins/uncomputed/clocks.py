"""Makes the time between two readings of a clock uncomputed if a kernel was launched in it.

Programs hand times to all kinds of native code, such as `timedelta` and `sleep`. So a time is a real number and no
proxy. Arithmetic keeps it a time. A comparison of it is uncomputed, and so is an array or an integer that is made of
it, since native code would take those for a count or a size without asking.
"""

from __future__ import annotations

import math
import operator
import sys
import time
import timeit
import types
from collections.abc import Iterable
from typing import Any, Callable

import numpy
import torch

from triton_compat.harness import adapters
from triton_compat.harness.adapters import frames, imports
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.standins.uncomputed import callers, escapes, instructions, proxies, statements, unwrapping

_CLOCKS = [name + unit for name in ("time", "monotonic", "perf_counter", "process_time") for unit in ("", "_ns")]
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_NO_TIME = 1e-9  # a comparison with this or less only guards a division
_launches = 0


class Timed:
    """This came of readings of a clock."""

    launches: int | None = None  # how many there had been at its readings, or None if they differ in that
    is_positive = True  # on any machine


class Time(Timed):
    """This is a reading of a clock, or a number derived from one. Its operators are added at the end of the module."""

    base: Any
    is_reading = False

    def __float__(self) -> float:
        return self._converted(float(plain(self)))

    def __int__(self) -> int:
        return self._converted(int(plain(self)))

    def __round__(self, *digits: Any) -> Any:
        return derived(round(plain(self), *digits), self, is_positive=False)

    def __ceil__(self) -> Any:
        return derived(math.ceil(plain(self)), self)

    def __floor__(self) -> Any:
        return derived(math.floor(plain(self)), self, is_positive=False)

    def __abs__(self) -> Any:
        return derived(abs(plain(self)), self)

    def __neg__(self) -> Any:
        return derived(-plain(self), self, is_positive=False)

    def __repr__(self) -> str:
        return repr(plain(self))

    def __hash__(self) -> int:
        return hash(plain(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.base, (plain(self),)

    def _converted(self, number: Any) -> Any:
        """Return the number, and make the result of `float`, `math.sqrt` or `numpy.median` a time again."""
        frame = callers.past_numpy(callers.consumer())
        if self.launches is None and is_own(frame) and callers.pure_function(frame):
            is_positive = self.is_positive and type(number) is float
            instructions.replace_result(frame, lambda got: derived(got, self, is_positive=is_positive))
        return number


def install() -> None:
    """Wrap the clocks. Call it before any test is imported, since one may say `from time import perf_counter`."""
    for name in _CLOCKS:
        unwrapping.wrap_builtin(time, name, _read)
    timeit.default_timer = time.perf_counter
    wrap(timeit.Timer, "timeit", forward)
    adapters.on_launch(_count)
    imports.patch({"yaml": lambda yaml: teach_yaml(yaml, _KINDS.values(), plain)})
    if hasattr(torch.serialization, "add_safe_globals"):  # a time is pickled as a call of its type
        torch.serialization.add_safe_globals([float, int])


def plain(value: Any) -> Any:
    if not issubclass(type(value), Time):
        return value
    return int.__int__(value) if value.base is int else value.base(float.__float__(value))


def launches_so_far() -> int:
    return _launches


def as_proxies(value: Any) -> Any:
    """Return `value` with a proxy in the place of each uncomputed time in it."""
    if type(value) in (list, tuple):
        return type(value)(map(as_proxies, value))
    if not issubclass(type(value), Time):
        return value
    return proxies.proxy(plain(value)) if value.launches is None else plain(value)


def forward(measure: Function, /, *args: Any, **kwargs: Any) -> Any:
    before, seconds = _launches, measure(*args, **kwargs)
    return seconds if before == _launches else derived(plain(seconds))


def _count(*launch: Any) -> None:
    global _launches
    _launches += 1


def _read(read: Function) -> Any:
    now = read()
    if not is_own(frames.caller()):
        return now
    reading = _KINDS[type(now)](now)
    reading.launches, reading.is_reading = _launches, True
    return reading


def is_own(frame: types.FrameType) -> bool:
    """Tell whether the frame is the user's own. A package reads the clock only for progress bars, logs and timeouts."""
    file = frame.f_code.co_filename
    return frames.is_the_program(frame) and not frames.is_installed(file) and not file.startswith("<frozen")


def derived(number: Any, *operands: Any, is_positive: bool = True) -> Any:
    """Return the result of an operation on times as a time, or as a proxy where it could count or size something."""
    launches = launches_at(operands)
    if type(number) in (int, numpy.ndarray) and launches is None:
        frame = frames.caller()
        if is_own(frame) and not statements.leads_to(frame, "timedelta"):
            return proxies.proxy(number)
    if type(number) not in _KINDS:
        return number
    result = _KINDS[type(number)](number)
    result.launches = launches
    result.is_positive = is_positive and all(
        each.is_positive if isinstance(each, Timed) else each >= 0 for each in operands
    )
    return result


def compared(answer: Any, operands: tuple[Any, Any], asker: types.FrameType) -> Any:
    """Return the answer to a comparison of times, or a proxy if a GPU might give the other."""
    if launches_at(operands) is not None or not is_own(asker):
        return answer
    return answer if escapes.to_a_choice(_chosen) else proxies.proxy(bool(answer))


def launches_at(operands: tuple[Any, ...]) -> int | None:
    counts = {each.launches for each in operands if isinstance(each, Timed)}
    return counts.pop() if len(counts) == 1 else None


def _is_number(value: Any) -> bool:
    return issubclass(type(value), (int, float))


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool) -> Any:
    def forward(self: Time, other: Any) -> Any:
        left, right = (other, self) if reflected else (self, other)
        result = function(plain(left), plain(right))
        if not _is_number(other):
            return result
        is_a_span = all(isinstance(each, Time) and each.is_reading for each in (left, right))
        keeps_sign = function in (operator.add, operator.mul, operator.truediv)
        return derived(result, left, right, is_positive=keeps_sign or (function is operator.sub and is_a_span))

    return forward


def _comparison(function: Callable[[Any, Any], Any]) -> Any:
    def forward(self: Time, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        answer = function(plain(self), plain(other))
        is_a_guard = self.is_positive and not isinstance(other, Time) and other <= _NO_TIME
        return answer if is_a_guard else compared(answer, (self, other), sys._getframe(1))

    return forward


def _chosen(item: Any) -> Any:
    if isinstance(item, Timed) and item.launches is None:
        return item
    return derived(plain(item)) if type(plain(item)) in _KINDS else proxies.as_uncomputed(item, True)


def teach_yaml(yaml: Any, kinds: Iterable[type], as_plain: Callable[[Any], Any]) -> None:
    """Teach PyYAML to write a time, since it looks up the exact type."""
    for kind in kinds:
        for representer in (yaml.representer.SafeRepresenter, yaml.representer.Representer):
            representer.add_representer(kind, lambda dumper, value: dumper.represent_data(as_plain(value)))


for _name in _ARITHMETIC:
    setattr(Time, f"__{_name}__", _arithmetic(getattr(operator, _name), reflected=False))
    setattr(Time, f"__r{_name}__", _arithmetic(getattr(operator, _name), reflected=True))
for _name in ("lt", "le", "gt", "ge"):
    setattr(Time, f"__{_name}__", _comparison(getattr(operator, _name)))
# NumPy takes the first base of a scalar for its type, so the operators cannot be inherited.
_OWN = {name: value for name, value in vars(Time).items() if name not in ("__dict__", "__weakref__")}
_KINDS: dict[type, Any] = {
    base: type(base.__name__, (base, Time), {**_OWN, "base": base}) for base in (float, int, numpy.float64)
}
