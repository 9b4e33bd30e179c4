"""Warns of a kernel whose values are right, and which still cannot replace its reference."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from triton_compat.harness import recorder
from triton_compat.harness.numbers import calls, figures, keeping
from triton_compat.harness.protocol import events


def warn(
    inputs: Sequence[Any],
    kernel: calls.ForwardPass,
    reference: calls.ForwardPass,
    input_names: list[str],
    output_names: list[str],
) -> None:
    """Warn of a changed input or a narrower output. Both passes were made on copies of `inputs`."""
    for name, given, ours, theirs in zip(input_names, inputs, kernel.inputs, reference.inputs):
        if isinstance(given, torch.Tensor) and _differ(given, ours) and not _differ(given, theirs):
            _warn(f"The kernel changes its input {name}, and the reference does not")
    for name, ours, theirs in zip(output_names, kernel.outputs, reference.outputs):
        if ours is not None and theirs is not None and ours.element_size() < theirs.element_size():
            narrow, wide = (figures.describe(tensor)["dtype"] for tensor in (ours, theirs))
            _warn(f"The kernel's {name} is {narrow}, which is narrower than the reference's {wide}")


def _differ(given: torch.Tensor, copy: torch.Tensor) -> bool:
    return not (torch.equal(given, copy) or keeping.same_bits(given, copy))


def _warn(text: str) -> None:
    if recorder.job is None:
        warnings.warn(text, stacklevel=6)
    else:
        recorder.emit(events.Limit("note", text))
