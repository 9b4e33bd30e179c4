"""Decides how far a kernel may be from the float64 answer.

Each element gets a *scale*: the error that rounding alone is expected to leave in it. Errors are counted in scales, and
two things must hold: their RMS is at most `_RMS_LIMIT`, and none is over `_ELEMENT_LIMIT`.

`tests/samples/numbers/calibrate.py` puts simulated kernels through the rule. The right ones use at most 0.83 of what is
allowed. A wrong mask, a scale that is 1% off or one bad element uses more than all of it. A narrow accumulator shows
only once it loses about three times what the reference does.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from triton_compat.harness.numbers import figures, poison
from triton_compat.harness.numbers.reference import Expected

_RMS_LIMIT = 1.75  # this finds an error that is spread over the tensor
_ELEMENT_LIMIT = 16.0  # and this finds one bad element, which the RMS of a large tensor would hide
_ROW = 32  # the fewest elements that tell what is usual around one of them
_ONE_ROUNDING = 0.21  # the RMS relative error of rounding once, in epsilons

# Wide dtypes owe more to approximate `exp` and division, and to the order of long sums, than to their last bit.
_LEAST_EPSILON = {torch.float32: 2.0**-16, torch.float64: 2.0**-40}
_OTHER_ORDER = 4.0  # what a float32 sum may lose in a kernel's order, over what it loses in torch's pairwise one

# Attention's backward kernel subtracts two terms that it has rounded in different ways. Where one key has nearly all
# the weight they should cancel, as the reference's do; instead they leave an error like the largest in the tensor.
_CANCELLATION = 0.5
_UNSURE = 1.5  # a sensitivity comes from a few runs, and all of a row's can be low together


class Tolerance:
    """Judges a floating-point tensor that the kernel returns in `dtype`."""

    def __init__(self, expected: Expected, dtype: torch.dtype) -> None:
        self._rounded = expected.exact.to(dtype).double()
        self._finite = self._rounded.isfinite()
        self._plain = expected.plain.to(dtype).double()
        self._exact = expected.exact.double().where(self._finite, self._rounded.new_zeros(()))
        self._scale = _scale(expected, self._exact, self._finite, dtype)
        self._lone_scale = _lone_scale(expected, self._scale)
        # Reported figures are multiplied by this, so that they read as relative errors.
        self._unit = figures.relative_rms(self._scale, self._exact)
        self._own_loss = self._size((self._plain - self._exact).abs().nan_to_num(0.0, 0.0) * self._finite)

    def measure(self, tensor: torch.Tensor) -> tuple[bool, dict[str, Any]]:
        values = tensor.double()
        unwritten = poison.holds_pattern(tensor) & values.isnan()
        # Where the answer is no finite number of this dtype, the kernel must say what the reference says.
        agrees = (values == self._rounded) | (values == self._plain) | (values.isnan() & self._rounded.isnan())
        error = (values - self._exact).abs().nan_to_num(math.inf, math.inf).masked_fill(~self._finite, 0.0)
        error = error.masked_fill(~(self._finite | agrees) | unwritten, math.inf)
        size, scaled = self._size(error), error / self._lone_scale
        return size <= _RMS_LIMIT, {
            **figures.of_errors(tensor, self._exact, error, scaled, scaled > _ELEMENT_LIMIT),
            "error": figures.finite(size * self._unit),
            "allowed": figures.finite(_RMS_LIMIT * self._unit),
            "reference_error": figures.finite(self._own_loss * self._unit),
            "unwritten": int(unwritten.sum()),
        }

    def _size(self, error: torch.Tensor) -> float:
        """Return the error in scales: its RMS, or what the worst element amounts to if that is more."""
        if not error.numel():
            return 0.0
        lone = error / self._lone_scale
        # An element that a cancellation excuses must not fail the whole tensor by its weight in the RMS.
        scaled = (error / self._scale).minimum(2 * lone.clamp(min=_RMS_LIMIT))
        counted = (self._exact != 0) | (error != 0)  # zeros that are right must not dilute the RMS
        count, norm, worst = figures.read(counted.sum(), scaled.norm(), lone.max())
        if not count:
            return 0.0
        luck = 1 + 4 / math.sqrt(count)  # the RMS of a few elements is itself uncertain
        return max(norm / math.sqrt(count) / luck, worst * _RMS_LIMIT / _ELEMENT_LIMIT)


class Equality:
    """Judges integers and booleans. Near a tie the reference's two runs may differ, and then both are right."""

    def __init__(self, expected: Expected) -> None:
        self._expected = expected

    def measure(self, tensor: torch.Tensor) -> tuple[bool, dict[str, Any]]:
        exact = self._expected.exact
        outside = (tensor != exact) & (tensor != self._expected.plain)
        error = (tensor.double() - exact.double()).abs().clamp(min=1.0).masked_fill(~outside, 0.0)
        measures = figures.of_errors(tensor, exact.double(), error, error, outside)
        return not outside.any(), {
            **measures,
            "error": measures.get("relative_rms", 0.0),
            "allowed": 0.0,
            "unwritten": int((poison.holds_pattern(tensor) & outside).sum()),
        }


def judge_for(expected: Expected, dtype: torch.dtype) -> Tolerance | Equality:
    return Tolerance(expected, dtype) if dtype.is_floating_point else Equality(expected)


def _scale(expected: Expected, exact: torch.Tensor, finite: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Return what the reference loses in each element, and one rounding more.

    Neither part is less than is usual in its row, so rows of very different sizes are each judged by their own.
    """
    if not exact.numel():
        return exact
    limits = torch.finfo(dtype)
    epsilon = max(_LEAST_EPSILON.get(dtype, limits.eps), expected.product_epsilon)
    loss = _rows(expected.loss.masked_fill(~finite, 0.0))
    if expected.in_float32 and not expected.product_epsilon:
        loss = loss * _OTHER_ORDER
    magnitude = _rows(exact).abs()
    scale = loss.maximum(_usual(loss)).hypot(_ONE_ROUNDING * epsilon * magnitude.maximum(_usual(magnitude)))
    if expected.is_gradient:  # a whole row of a gradient can cancel
        scale = scale.maximum(_usual(_usual(scale).T))
    if expected.is_gradient and expected.product_epsilon:
        scale = scale.maximum(scale.square().mean().sqrt() * _CANCELLATION)
    # A GPU may flush what is subnormal in float32 to zero.
    smallest = limits.tiny * (1.0 if limits.tiny < 1e-30 else limits.eps / 2)
    return scale.clamp(min=smallest).reshape(exact.shape)


def _lone_scale(expected: Expected, scale: torch.Tensor) -> torch.Tensor:
    """Return the scale for one element alone. Where a sum of products cancels, only the reference loses little."""
    if not expected.product_epsilon or not scale.numel():
        return scale
    if expected.is_gradient:
        scale = scale.maximum(scale.max() * _CANCELLATION)
    return scale.maximum(expected.sensitivity * _UNSURE)


def _rows(tensor: torch.Tensor) -> torch.Tensor:
    """Reshape to a matrix whose rows are the last axis, or as many of the last axes as make a row long enough."""
    axis = tensor.dim()
    while axis and math.prod(tensor.shape[axis:]) < _ROW:
        axis -= 1
    return tensor.reshape(-1, math.prod(tensor.shape[axis:]))


def _usual(rows: torch.Tensor) -> torch.Tensor:
    """Return each row's median, leaving out zeros."""
    ordered = rows.sort(dim=1, descending=True).values
    return ordered.gather(1, ((rows != 0).sum(1, keepdim=True) - 1).clamp(min=0) // 2)
