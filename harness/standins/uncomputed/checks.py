"""Passes over the checks of torch and NumPy on uncomputed values. They still compare shapes and dtypes."""

from __future__ import annotations

from typing import Any

import numpy
import numpy.testing
import torch
from torch.testing import _comparison

from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.standins.marks import is_unsized, uncomputed
from triton_compat.harness.standins.uncomputed import branches, proxies

_DIFFERENT = "values that were never computed are not close"
_OF_NUMPY = ("allclose", "equal", "almost_equal", "approx_equal", "array_equal", "array_almost_equal", "array_less")


def install() -> None:
    wrap(_comparison.TensorLikePair, "_compare_values", _compare_pair)
    for pair in (_comparison.NumberPair, _comparison.BooleanPair):
        wrap(pair, "compare", _compare_pair)
    wrap(_comparison.NumberPair, "__init__", _pair_numbers)
    for name in _OF_NUMPY:
        wrap(numpy.testing, f"assert_{name}", _compare_arrays)


def _pair_numbers(initialise: Function, pair: Any, *numbers: Any, **options: Any) -> None:
    """Give torch the plain numbers at first, since it looks up its tolerances by the type of each."""
    initialise(pair, *proxies.plain(numbers), **options)
    if proxies.found_in(numbers):
        pair.actual = proxies.proxy(pair.actual)


def _compare_pair(compare: Function, pair: Any, *tensors: torch.Tensor) -> None:
    if not any(map(_is_uncomputed, tensors or (pair.actual, pair.expected))):
        compare(pair, *tensors)
    elif not branches.holds():
        raise _comparison.ErrorMeta(AssertionError, _DIFFERENT)


def _compare_arrays(compare: Function, /, *args: Any, **kwargs: Any) -> None:
    sides = args[:2]
    if len(sides) < 2 or not any(map(_is_uncomputed, sides)):
        return compare(*args, **kwargs)
    if not any(map(_is_unsized, sides)):
        first, second = (numpy.zeros(numpy.shape(proxies.plain(side))) for side in sides)
        numpy.testing.assert_array_equal(first, second)
    if not branches.holds():
        raise AssertionError(_DIFFERENT)


def _is_uncomputed(value: Any) -> bool:
    return value in uncomputed if isinstance(value, torch.Tensor) else bool(proxies.found_in(value))


def _is_unsized(value: Any) -> bool:
    return is_unsized(value) if isinstance(value, torch.Tensor) else not proxies.is_sized(value)
