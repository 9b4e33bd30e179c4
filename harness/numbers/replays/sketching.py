"""Makes a tensor's sketch, where the tensor is. The random weights are a hash of the index, so every torch has them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy
import torch

from triton_compat.harness.protocol import sketches
from triton_compat.harness.protocol.sketches import Sketch

_BINS = 1021  # a prime, so that no stride sends a whole column to one
_CHUNK = 4096 * _BINS  # elements at a time, which bounds the memory that this takes
_PROJECTIONS = 12
_HUGE = 1e20  # a mask's "minus infinity", beside which no other element would count
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int32}  # a wider word could hide its top bit
_MULTIPLIERS = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D)


class Sketcher:
    """Keeps the weights that it has worked out, so it should not outlive a launch."""

    def __init__(self) -> None:
        self._hashes: dict[torch.device, torch.Tensor] = {}
        self._weights: dict[torch.device, torch.Tensor] = {}

    def sketch(self, flat: torch.Tensor) -> Sketch:
        digest, sums = 0, numpy.zeros(_BINS + 4)
        for chunk in _chunks(flat.view(_BITS[flat.element_size()])):
            digest = (digest * _MULTIPLIERS[0] + int((chunk * self._hashed(chunk)[: len(chunk)]).sum())) % 2**64
        for number, chunk in enumerate(_chunks(flat)):
            part = self._sums(chunk)
            part[:_BINS] *= numpy.random.RandomState(number).choice((-1, 1), _BINS) if number else 1
            sums += part
        *extremes, square = sums[_BINS:]
        projection = [_short(value) for value in sums[:_BINS] @ _projector()]
        return Sketch(dtype_of(flat), f"{digest:x}", _short(math.sqrt(square)), projection, list(map(int, extremes)))

    def nudge(self, flat: torch.Tensor, direction: int) -> None:
        """Move each element by about one rounding, up or down at random. The other `direction` undoes each choice."""
        step, most = direction * sketches.rounding(dtype_of(flat)), torch.finfo(flat.dtype).max
        for chunk in _chunks(flat):
            values = chunk.double()
            moved = (values * (1 + step * self._weighted(chunk)[: len(chunk)])).clamp(-most, most)
            chunk.copy_(torch.where(values.abs() < most, moved, values))

    def scramble(self, flat: torch.Tensor) -> None:
        """Fill it with small numbers of either sign, the same in every process."""
        for chunk in _chunks(flat):
            chunk.copy_(self._weighted(chunk)[: len(chunk)] / 8)

    def _sums(self, chunk: torch.Tensor) -> Any:
        """The weighted sum in each bin, the counts of the extremes, and the sum of the squares."""
        values = torch.zeros(_rounded_up(len(chunk)), dtype=torch.float64, device=chunk.device)
        values[: len(chunk)] = chunk
        extremes = torch.stack([values != values, values > _HUGE, values < -_HUGE])
        values.masked_fill_(extremes.any(0), 0.0)
        bins = (values * self._weighted(chunk)[: len(values)]).view(-1, _BINS).sum(0)
        return torch.cat([bins, extremes.sum(1).double(), (values * values).sum(0, keepdim=True)]).cpu().numpy()

    def _hashed(self, chunk: torch.Tensor) -> torch.Tensor:
        """An odd 64-bit number for each place, and perhaps for more."""
        known = self._hashes.get(chunk.device)
        if known is None or len(known) < len(chunk):
            known = torch.arange(1, _rounded_up(len(chunk)) + 1, device=chunk.device)
            for multiplier in _MULTIPLIERS:
                known = (known ^ (known >> 29)) * multiplier
            known = self._hashes[chunk.device] = (known ^ (known >> 32 & 0xFFFFFFFF)) | 1
        return known

    def _weighted(self, chunk: torch.Tensor) -> torch.Tensor:
        """Of either sign, and between a half and one and a half: no element is missed, and no two cancel."""
        known = self._weights.get(chunk.device)
        if known is None or len(known) < len(chunk):
            even = self._hashed(chunk).double() * 2.0**-63
            known = self._weights[chunk.device] = even + 0.5 * even.sign()
        return known


def dtype_of(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


@functools.cache
def _projector() -> Any:
    """NumPy has frozen the stream of `RandomState`. The weights' mean square is 13/12."""
    return numpy.random.RandomState(0).standard_normal((_BINS, _PROJECTIONS)) / math.sqrt(_PROJECTIONS * 13 / 12)


def _chunks(flat: torch.Tensor) -> Iterator[torch.Tensor]:
    return (flat[start : start + _CHUNK] for start in range(0, len(flat), _CHUNK))


def _rounded_up(count: int) -> int:
    return -(-count // _BINS) * _BINS


def _short(value: float) -> float:
    return float(f"{value:.7g}")
