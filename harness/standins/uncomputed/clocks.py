"""Makes the time between two readings of a clock uncomputed if a kernel was launched in it.

Programs hand times to all kinds of native code, such as `timedelta` and `sleep`. So a time is a real number and no
proxy. Arithmetic keeps it a time, and only a comparison of it is uncomputed.
"""

from __future__ import annotations

import operator
import sys
import time
import timeit
import types
from typing import Any, Callable

import numpy
import torch

from triton_compat.harness import adapters
from triton_compat.harness.adapters import frames, imports
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.standins.uncomputed import callers, escapes, instructions, proxies, unwrapping

_CLOCKS = ("time", "monotonic", "perf_counter", "time_ns", "monotonic_ns", "perf_counter_ns")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_NO_TIME = 1e-9  # a comparison with this or less only guards a division
_launches = 0


class Time:
    """This is a reading of a clock, or a number derived from one. Its operators are added at the end of the module."""

    base: Any
    launches: int | None = None  # how many there had been at its readings, or None if they differ in that
    is_reading = False
    is_positive = True  # on any machine

    def __float__(self) -> float:
        return self._converted(float(plain(self)))

    def __int__(self) -> int:
        return self._converted(int(plain(self)))

    def __round__(self, *digits: Any) -> Any:
        return _derived(round(plain(self), *digits), self, is_positive=False)

    def __abs__(self) -> Any:
        return _derived(abs(plain(self)), self)

    def __neg__(self) -> Any:
        return _derived(-plain(self), self, is_positive=False)

    def __repr__(self) -> str:
        return repr(plain(self))

    def __hash__(self) -> int:
        return hash(plain(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.base, (plain(self),)

    def _converted(self, number: Any) -> Any:
        """Return the number, and make the result of `float`, `math.sqrt` or `numpy.median` a time again."""
        frame = callers.past_numpy(callers.consumer())
        if self.launches is None and _is_own(frame) and callers.pure_function(frame):
            is_positive = self.is_positive and type(number) is float
            instructions.replace_result(frame, lambda got: _derived(got, self, is_positive=is_positive))
        return number


def install() -> None:
    """Wrap the clocks. Call it before any test is imported, since one may say `from time import perf_counter`."""
    for name in _CLOCKS:
        unwrapping.wrap_builtin(time, name, _read)
    timeit.default_timer = time.perf_counter
    wrap(timeit.Timer, "timeit", forward)
    adapters.on_launch(_count)
    imports.patch({"yaml": _patch_yaml})
    if hasattr(torch.serialization, "add_safe_globals"):  # a time is pickled as a call of its type
        torch.serialization.add_safe_globals([float, int])


def plain(value: Any) -> Any:
    if not issubclass(type(value), Time):
        return value
    return int.__int__(value) if value.base is int else value.base(float.__float__(value))


def forward(measure: Function, /, *args: Any, **kwargs: Any) -> Any:
    before, seconds = _launches, measure(*args, **kwargs)
    return seconds if before == _launches else _derived(plain(seconds))


def _count(*launch: Any) -> None:
    global _launches
    _launches += 1


def _read(read: Function) -> Any:
    now = read()
    if not _is_own(frames.caller()):
        return now
    reading = _KINDS[type(now)](now)
    reading.launches, reading.is_reading = _launches, True
    return reading


def _is_own(frame: types.FrameType) -> bool:
    """Tell whether the frame is the user's own. A package reads the clock only for progress bars, logs and timeouts."""
    file = frame.f_code.co_filename
    return frames.is_the_program(frame) and not frames.is_installed(file) and not file.startswith("<frozen")


def _derived(number: Any, *operands: Any, is_positive: bool = True) -> Any:
    if type(number) not in _KINDS:
        return number
    result = _KINDS[type(number)](number)
    result.launches = _launches_at(operands)
    result.is_positive = is_positive and all(
        each.is_positive if isinstance(each, Time) else each >= 0 for each in operands
    )
    return result


def _launches_at(operands: tuple[Any, ...]) -> int | None:
    counts = {each.launches for each in operands if isinstance(each, Time)}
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
        return _derived(result, left, right, is_positive=keeps_sign or (function is operator.sub and is_a_span))

    return forward


def _comparison(function: Callable[[Any, Any], Any]) -> Any:
    def forward(self: Time, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        answer = function(plain(self), plain(other))
        is_a_guard = self.is_positive and not isinstance(other, Time) and other <= _NO_TIME
        if _launches_at((self, other)) is not None or is_a_guard or not _is_own(sys._getframe(1)):
            return answer
        return answer if escapes.to_a_choice(_chosen) else proxies.proxy(bool(answer))

    return forward


def _chosen(item: Any) -> Any:
    return _derived(plain(item)) if type(plain(item)) in _KINDS else proxies.as_uncomputed(item, True)


def _patch_yaml(yaml: Any) -> None:
    """Teach PyYAML to write a time, since it looks up the exact type."""
    for representer in (yaml.representer.SafeRepresenter, yaml.representer.Representer):
        for kind in _KINDS.values():
            representer.add_representer(kind, lambda dumper, value: dumper.represent_data(plain(value)))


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
