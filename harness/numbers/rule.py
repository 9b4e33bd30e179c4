"""How far a kernel may be from the float64 answer.

Each element gets a *scale*: the error that rounding alone is expected to leave in it. Errors are counted in scales,
and two things must hold: their RMS is at most `_RMS_LIMIT`, and none is over `_ELEMENT_LIMIT`.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from triton_compat.harness.numbers import figures, poison
from triton_compat.harness.numbers.reference import Expected

_RMS_LIMIT = 2.0
_ELEMENT_LIMIT = 12.0
_ROW = 32  # the fewest elements that tell what is usual around one of them
_ONE_ROUNDING = 0.21  # the RMS relative error of rounding once, in epsilons

# Wide dtypes owe more to approximate `exp` and division, and to the order of long sums, than to their last bit.
_LEAST_EPSILON = {torch.float32: 2.0**-16, torch.float64: 2.0**-40}
_OTHER_ORDER = 4.0


class Tolerance:
    """The judge of a floating-point tensor that the kernel returns in `dtype`."""

    def __init__(self, expected: Expected, dtype: torch.dtype) -> None:
        self._rounded = expected.exact.to(dtype).double()
        self._finite = self._rounded.isfinite()
        self._plain = expected.plain.to(dtype).double()
        self._exact = expected.exact.double().where(self._finite, 0.0)
        self._scale = _scale(expected, self._exact, dtype)
        # Reported figures are multiplied by this, so that they read as relative errors.
        self._unit = figures.relative_rms(self._scale, self._exact)
        self._own_loss = self._size((self._plain - self._exact).abs().nan_to_num(0.0, 0.0) / self._scale)

    def measure(self, tensor: torch.Tensor) -> tuple[bool, dict[str, Any]]:
        values = tensor.double()
        unwritten = poison.holds_pattern(tensor)
        # Where the answer is not a finite number of this dtype, the kernel must say what the reference says.
        agrees = (values == self._rounded) | (values == self._plain) | (values.isnan() & self._rounded.isnan())
        error = (values - self._exact).abs().where(self._finite, (~agrees).double() * math.inf)
        error = error.where(self._finite | ~agrees, 0.0).where(~unwritten, math.inf).nan_to_num(math.inf, math.inf)
        scaled = error / self._scale
        size = self._size(scaled)
        return size <= _RMS_LIMIT, {
            **figures.of_errors(tensor, self._exact, error, scaled, scaled > _ELEMENT_LIMIT),
            "error": figures.finite(size * self._unit),
            "allowed": figures.finite(_RMS_LIMIT * self._unit),
            "reference_error": figures.finite(self._own_loss * self._unit),
            "unwritten": int(unwritten.sum()),
        }

    def _size(self, scaled: torch.Tensor) -> float:
        """The RMS, or what the worst element amounts to if that is more. Zeros that are right do not dilute it."""
        count = int(((self._exact != 0) | (scaled != 0)).sum())
        if not count:
            return 0.0
        luck = 1 + 4 / math.sqrt(count)  # the RMS of a few elements is itself uncertain
        rms = math.sqrt(float(scaled.square().sum()) / count) / luck
        return max(rms, float(scaled.max()) * _RMS_LIMIT / _ELEMENT_LIMIT)


class Equality:
    """The judge of integers and booleans. Near a tie the reference's two runs may differ: both are right."""

    def __init__(self, expected: Expected) -> None:
        self._expected = expected

    def measure(self, tensor: torch.Tensor) -> tuple[bool, dict[str, Any]]:
        exact = self._expected.exact
        outside = (tensor != exact) & (tensor != self._expected.plain)
        error = (tensor.double() - exact.double()).abs().clamp(min=1.0) * outside
        measures = figures.of_errors(tensor, exact.double(), error, error, outside)
        unwritten = int((poison.holds_pattern(tensor) & outside).sum())
        return not outside.any(), {
            **measures,
            "error": measures["relative_rms"],
            "allowed": 0.0,
            "unwritten": unwritten,
        }


def judge_for(expected: Expected, dtype: torch.dtype) -> Tolerance | Equality:
    return Tolerance(expected, dtype) if dtype.is_floating_point else Equality(expected)


def _scale(expected: Expected, exact: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    limits = torch.finfo(dtype)
    epsilon = max(_LEAST_EPSILON.get(dtype, limits.eps), expected.product_epsilon * (dtype != torch.float64))
    loss = _rows(expected.squared_loss).sqrt()
    magnitude = _rows(exact).abs()
    last_rounding = _ONE_ROUNDING * epsilon * magnitude.maximum(_usual(magnitude))
    if epsilon == _LEAST_EPSILON.get(dtype):
        loss = loss + (loss * (_OTHER_ORDER - 1)).minimum(last_rounding * 1e9)
    scale = loss.maximum(_usual(loss)).hypot(last_rounding)
    if expected.is_gradient and scale.numel():
        scale = scale.maximum(_usual(_usual(scale).T))
    smallest = limits.tiny * (limits.eps if dtype == torch.float16 else 1.0)
    return scale.clamp(min=smallest).reshape(exact.shape)


def _rows(tensor: torch.Tensor) -> torch.Tensor:
    """As a matrix, whose rows are the last axis, or as many of the last axes as make a row long enough."""
    axis = tensor.dim()
    while axis and math.prod(tensor.shape[axis:]) < _ROW:
        axis -= 1
    return tensor.reshape(math.prod(tensor.shape[:axis]), math.prod(tensor.shape[axis:]))


def _usual(rows: torch.Tensor) -> torch.Tensor:
    """Each row's median, leaving out zeros."""
    if not rows.numel():
        return rows
    return rows.where(rows != 0, math.nan).nanmedian(dim=1, keepdim=True).values.nan_to_num(0.0)
