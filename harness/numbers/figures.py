"""The plain statistics of a tensor's errors, as fields of `reports.model.Output`."""

from __future__ import annotations

import math
from typing import Any

import numpy
import torch


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def relative_rms(error: torch.Tensor, values: torch.Tensor) -> float:
    """The RMS of `error` over that of `values`, or over 1 if they are all zero."""
    return float(error.norm()) / (float(values.norm()) or math.sqrt(values.numel()) or 1.0)


def describe(tensor: torch.Tensor) -> dict[str, Any]:
    return {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": list(tensor.shape)}


def of_errors(
    tensor: torch.Tensor, exact: torch.Tensor, error: torch.Tensor, badness: torch.Tensor, outside: torch.Tensor
) -> dict[str, Any]:
    """`error` is absolute, and infinite where there is no number to compare. `badness` picks the worst element."""
    if not tensor.numel():
        return describe(tensor)
    values = tensor.double()
    return {
        **describe(tensor),
        "max_abs": finite(float(error.max())),
        "mean_abs": finite(float(error.mean())),
        "relative_rms": finite(relative_rms(error, exact)),
        "share_outside": float(outside.sum()) / tensor.numel(),
        "nans": int(values.isnan().sum()),
        "infs": int(values.isinf().sum()),
        "worst_index": [int(axis) for axis in numpy.unravel_index(int(badness.argmax()), tuple(tensor.shape))],
    }


def distance(tensor: torch.Tensor, other: torch.Tensor) -> float:
    """As drift is measured: the relative RMS of the difference, over the elements that are finite."""
    values = other.double().nan_to_num(0.0, 0.0, 0.0)
    return finite(relative_rms((tensor.double() - other.double()).nan_to_num(0.0, 0.0, 0.0), values)) or 0.0
