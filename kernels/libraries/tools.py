"""What the libraries' tests share."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import torch

from triton_compat.kernels.inputs import normal

NOTE = "triton-compat note"  # what a test gives `record_property` under this name is shown in its cell


def tensors(dtype: str, *shapes: tuple[int, ...]) -> list[torch.Tensor]:
    return normal(0, dtype, *shapes)


def only_module(name: str) -> Any:
    """Import a module without its top package's `__init__`, which may need far more than the kernels do."""
    top = name.partition(".")[0]
    if top not in sys.modules and (spec := importlib.util.find_spec(top)):
        sys.modules[top] = importlib.util.module_from_spec(spec)
    return importlib.import_module(name)


def check(kernel: Callable[..., Any], reference: Callable[..., Any], *inputs: Any, within: float = 0.03) -> None:
    """Assert that the output and the gradients are near those of the reference in float32, as a relative RMS.

    Libraries trade accuracy for speed as they choose, so this looks only for what is plainly wrong.
    """
    wide = [each.detach().float().requires_grad_(each.requires_grad) for each in inputs]
    ours, theirs = [kernel(*inputs)], [reference(*wide)]
    if ours[0].requires_grad:
        upstream = torch.randn_like(ours[0], memory_format=torch.contiguous_format)
        for results, leaves in ((ours, inputs), (theirs, wide)):
            leaves = [each for each in leaves if each.requires_grad]
            results += torch.autograd.grad(results[0], leaves, upstream.to(results[0].dtype, copy=True))
    for position, (actual, expected) in enumerate(zip(ours, theirs)):
        error = ((actual.float() - expected).norm() / expected.norm()).item()
        assert error < within, f"{f'gradient {position}' if position else 'the output'} is off by {error:.1%}"


def attention(q: Any, k: Any, v: Any, bias: Any = 0, *, causal: bool = False) -> torch.Tensor:
    """Return plain attention over tensors of shape (batch, length, heads, size)."""
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5 + bias
    if causal:
        scores = scores + torch.full(scores.shape[-2:], -torch.inf, device=q.device).triu(1)
    return torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v)
