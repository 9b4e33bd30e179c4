"""Decides what follows when code needs the plain value inside a proxy, as `float(x)` or a plotting library does.

A function that cannot launch a kernel may have the value, and all that it gives back is uncomputed in turn. So the
value is still followed, and matters only if the program steers by it. To give it to any other code is a guess.
"""

from __future__ import annotations

import math
from typing import Any, Callable

from triton_compat.harness.adapters import frames
from triton_compat.harness.standins.uncomputed import branches, callers, instructions, libraries, proxies, texts

_CHOOSING = (min, max, sorted)
_NEVER_FAIL = (math.isfinite, math.isinf, math.isnan, math.isclose)


class _NotANumber(OverflowError, ValueError):
    """This stands for what `int(x)` and `math.exp(x)` raise for some values."""


def number(made_up: Any, is_whole: bool = False) -> Any:
    """Return the number or the array that the running code needs, and follow where it goes."""
    frame = callers.consumer()
    if frames.is_explaining(frame) or libraries.take_values():
        return made_up
    if instructions.is_modulo(frame):
        return texts.number_to_format(frame, made_up)
    frame = callers.past_numpy(frame)
    callee = callers.pure_function(frame)
    if callee is None or callee in _CHOOSING:
        branches.guess()
        return made_up
    is_maths = getattr(callee, "__module__", None) == "math"
    if (is_maths and callee not in _NEVER_FAIL) or (callee is int and not is_whole):
        branches.may_raise(_NotANumber("the value is out of range"))
    instructions.replace_result(frame, lambda result: proxies.as_uncomputed(result, True), branches.guess)
    return type(made_up)(1) if is_maths else made_up  # an error of 0 has no logarithm


def truth(subject: object, made_up: bool) -> bool:
    return made_up if libraries.take_values() else branches.decide(subject, made_up)


def to_a_choice(follow: Callable[[Any], Any] = lambda item: proxies.as_uncomputed(item, True)) -> bool:
    """Tell whether `min`, `max` or `sorted` is comparing, and may have a plain answer. `follow` gets its choice."""
    frame = callers.consumer()
    if (callee := callers.pure_function(frame)) not in _CHOOSING:
        return False

    def chosen(result: Any) -> Any:
        return [*map(follow, result)] if callee is sorted else follow(result)

    instructions.replace_result(frame, chosen)
    return True
