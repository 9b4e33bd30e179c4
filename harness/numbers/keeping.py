"""Keeps digests and a sample of a tensor, so that drift can be measured later and elsewhere."""

from __future__ import annotations

import hashlib
import io
from typing import Any

import numpy
import torch

from triton_compat.harness import recorder

_SAMPLE = 496  # with its header, a file then takes one 4 KiB block


def digest(value: Any) -> str:
    """Return a digest of tensors, numbers, strings and containers of them. Of anything else, only the type counts."""
    hasher = hashlib.sha256()
    _feed(hasher, value)
    return hasher.hexdigest()[:16]


def same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Return whether the bits are equal. Unlike `torch.equal`, this takes a NaN to be the same as itself."""
    return (one.dtype, one.shape) == (other.dtype, other.shape) and torch.equal(_bytes(one), _bytes(other))


def save(tensor: torch.Tensor, reference: torch.Tensor) -> str | None:
    """Write two rows, the kernel's values and the reference's at the same places, which depend on the size alone."""
    if recorder.folder is None:
        return None
    count = tensor.numel()
    places = numpy.arange(count) if count <= _SAMPLE else numpy.random.RandomState(0).randint(count, size=_SAMPLE)
    dtype = torch.float32 if tensor.is_floating_point() and tensor.dtype != torch.float64 else torch.float64
    rows = [each.detach().reshape(-1).to(dtype)[torch.from_numpy(places)].cpu().numpy() for each in (tensor, reference)]
    data = io.BytesIO()
    numpy.save(data, numpy.stack(rows), allow_pickle=False)
    name = f"{hashlib.sha256(data.getvalue()).hexdigest()[:16]}.npy"
    (recorder.folder / name).write_bytes(data.getvalue())
    return name


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8)


def _feed(hasher: Any, value: Any) -> None:
    if isinstance(value, torch.Tensor):
        hasher.update(f"{value.dtype}{tuple(value.shape)}".encode())
        hasher.update(_bytes(value).cpu().numpy())
    elif isinstance(value, (list, tuple, dict)):
        for item in value.items() if isinstance(value, dict) else value:
            _feed(hasher, item)
    else:
        plain = isinstance(value, (int, float, str, torch.dtype))
        hasher.update(f"{value if plain else type(value).__name__};".encode())
