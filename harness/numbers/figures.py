"""Computes the plain statistics of a tensor's errors, as fields of `core.model.Output`."""

from __future__ import annotations

import math
from typing import Any

import numpy
import torch


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def read(*scalars: torch.Tensor) -> list[float]:
    """Read the scalars all at once, since on a shared GPU each read waits for the other workers."""
    return torch.stack([scalar.double() for scalar in scalars]).tolist()


def relative_rms(error: torch.Tensor, values: torch.Tensor) -> float:
    """Return the RMS of `error` over that of `values`, or over 1 if they are all zero."""
    ours, theirs = read(error.norm(), values.norm())
    return ours / (theirs or math.sqrt(values.numel()) or 1.0)


def describe(tensor: torch.Tensor) -> dict[str, Any]:
    return {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}


def of_errors(
    tensor: torch.Tensor, exact: torch.Tensor, error: torch.Tensor, badness: torch.Tensor, outside: torch.Tensor
) -> dict[str, Any]:
    """Sum up `error`, which is absolute, and infinite where there is no number. `badness` picks the worst element."""
    if not tensor.numel():
        return describe(tensor)
    values = tensor.double()
    most, mean, far, nans, infs, worst = read(
        error.max(), error.mean(), outside.sum(), values.isnan().sum(), values.isinf().sum(), badness.argmax()
    )
    return {
        **describe(tensor),
        "max_abs": finite(most),
        "mean_abs": finite(mean),
        "relative_rms": finite(relative_rms(error, exact)),
        "share_outside": far / tensor.numel(),
        "nans": int(nans),
        "infs": int(infs),
        "worst_index": [int(axis) for axis in numpy.unravel_index(int(worst), tuple(tensor.shape))],
    }


def distance(tensor: torch.Tensor, other: torch.Tensor) -> float:
    """Return the relative RMS of the difference over the finite elements, which is how drift is measured."""
    values = other.double().nan_to_num(0.0, 0.0, 0.0)
    return finite(relative_rms((tensor.double() - other.double()).nan_to_num(0.0, 0.0, 0.0), values)) or 0.0
