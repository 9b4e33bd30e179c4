"""Changes a tensor of floats in the same way in every process. The random weights are a hash of the index."""

from __future__ import annotations

import torch

from triton_compat.harness.protocol.launches import rounding

_CHUNK = 1 << 22  # elements at a time, which bounds the memory that this takes
_MULTIPLIERS = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D)


def nudge(flat: torch.Tensor, direction: int) -> None:
    """Move each element by about one rounding, up or down at random. The other `direction` reverses each choice."""
    step, most = direction * rounding(str(flat.dtype).removeprefix("torch.")), torch.finfo(flat.dtype).max
    factors = 1 + step * _weights(flat)
    for chunk in flat.split(_CHUNK):
        values = chunk.double()
        moved = (values * factors[: len(chunk)]).clamp(-most, most)
        chunk.copy_(torch.where(values.abs() < most, moved, values))


def scramble(flat: torch.Tensor) -> None:
    """Fill the tensor with small numbers of either sign."""
    values = _weights(flat) / 8
    for chunk in flat.split(_CHUNK):
        chunk.copy_(values[: len(chunk)])


def _weights(flat: torch.Tensor) -> torch.Tensor:
    """Return the weights for one chunk. They are of either sign, and between a half and one and a half in size."""
    hashes = torch.arange(1, min(len(flat), _CHUNK) + 1, device=flat.device)
    for multiplier in _MULTIPLIERS:
        hashes = (hashes ^ (hashes >> 29)) * multiplier
    even = ((hashes ^ (hashes >> 32 & 0xFFFFFFFF)) | 1).double() * 2.0**-63
    return even + 0.5 * even.sign()
