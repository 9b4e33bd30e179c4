"""Measures how far apart two results of one launch are.

The distance is that of the worst run of 64 elements: the RMS of their difference, over the RMS of their values or of
the whole tensor's, whichever is larger. So one wrong row of a large tensor counts as much as if all were wrong.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch

_RUN = 64
_CHUNK = 1 << 24  # elements at a time, which bounds the memory that this takes
_HUGE = 1e20  # a mask's "minus infinity", beside which no other element would count
_LEAST_FILLER = 1e3  # masks are also filled with such numbers as -1e4 and -1e9


def same(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Tell whether two tensors of bytes are equal."""
    words = [each if len(each) % 8 else each.view(torch.int64) for each in (one, other.to(one.device))]
    return all(map(torch.equal, *(each.split(4 * _CHUNK) for each in words)))


def distance(one: torch.Tensor, other: torch.Tensor, dtype: torch.dtype) -> float | None:
    """Return the distance, or None if every bit is the same. A NaN or an infinity on one side alone gives 1."""
    if same(one, other):
        return None
    squares, count = 0.0, 0
    for ours, theirs in _chunks(one, other, dtype):
        extremes = _extremes(ours)
        if not torch.equal(extremes, _extremes(theirs)):
            return 1.0
        usual = extremes == 0
        squares += float(torch.where(usual, torch.maximum(ours.abs(), theirs.abs()), 0.0).square().sum())
        count += int(usual.sum())
    whole, worst = _RUN * squares / max(count, 1), 0.0
    for pair in _chunks(one, other, dtype):
        ours, theirs = (_runs(torch.where(_extremes(each) == 0, each, 0.0)) for each in pair)
        size = torch.maximum(ours.abs(), theirs.abs()).square().sum(1).clamp(min=min(whole, squares) or 1.0)
        worst = max(worst, float(((ours - theirs).square().sum(1) / size).max()))
    return float(worst**0.5)


def typed(data: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """View a tensor of bytes as elements of `dtype`, without any bytes that are left over."""
    size = torch.empty(0, dtype=dtype, device="cpu").element_size()
    return data[: len(data) // size * size].view(dtype)


def _chunks(one: torch.Tensor, other: torch.Tensor, dtype: torch.dtype) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yield both results in chunks of doubles.

    Where both have their largest value, and that may be a mask's filler, they get NaN, so that it sets no scale.
    """
    for pair in zip(typed(one, dtype).split(_CHUNK), typed(other, dtype).split(_CHUNK)):
        ours, theirs = (each.to(one.device).double() for each in pair)
        sizes = torch.where(_extremes(ours) == 0, ours.abs(), 0.0)
        filler = (ours == theirs) & (sizes >= sizes.max().clamp(min=_LEAST_FILLER))
        yield ours.masked_fill(filler, float("nan")), theirs.masked_fill(filler, float("nan"))


def _extremes(values: torch.Tensor) -> torch.Tensor:
    """Return 1 for each NaN, 2 and 3 for each huge positive and negative value, and 0 for the rest."""
    return values.isnan().to(torch.int8) + 2 * (values > _HUGE).to(torch.int8) + 3 * (values < -_HUGE).to(torch.int8)


def _runs(values: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pad(values, (0, -len(values) % _RUN)).view(-1, _RUN)
