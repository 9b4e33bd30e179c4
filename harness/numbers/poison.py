"""Filling what `torch.empty` and its kin return with a pattern, so that an element left unwritten shows.

This hooks torch's dispatcher, not the Python functions. So it reaches autograd's threads and `from torch import empty`,
and Dynamo, which would trace into a patched function and gives up under a dispatch mode, never meets it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

_OPERATORS = (
    ("empty", "memory_format"),
    ("empty_strided", "default"),
    ("empty_like", "default"),
    ("new_empty", "default"),
    ("new_empty_strided", "default"),
)
# Every call passes this key, and no allocation has a kernel for it.
_KEY = torch._C.DispatchKey.ADInplaceOrView

# By element size. In every float dtype these bits are a NaN, and one that arithmetic does not make by itself.
_PATTERNS = {
    1: (torch.int8, 0x7F),
    2: (torch.int16, 0x7FDA),
    4: (torch.int32, 0x7FDA_5A5A),
    8: (torch.int64, 0x7FFA_5A5A_5A5A_5A5A),
}


@contextmanager
def poisoned() -> Iterator[None]:
    library = torch.library.Library("aten", "IMPL")
    for name, overload in _OPERATORS:
        operator = getattr(getattr(torch.ops.aten, name), overload)
        library.impl(operator, partial(_allocate, operator), _KEY.name)
    try:
        yield
    finally:
        del library  # which takes its kernels out of the dispatcher


def holds_pattern(tensor: torch.Tensor) -> torch.Tensor:
    dtype, pattern = _PATTERNS[tensor.element_size()]
    return tensor.view(dtype) == pattern


def _allocate(operator: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
    torch._C._dispatch_tls_set_dispatch_key_excluded(_KEY, True)
    try:
        tensor = operator(*args, **kwargs)
        if _has_plain_memory(tensor):
            dtype, pattern = _PATTERNS[tensor.element_size()]
            tensor.view(dtype).fill_(pattern)
    finally:
        torch._C._dispatch_tls_set_dispatch_key_excluded(_KEY, False)
    return tensor


def _has_plain_memory(tensor: torch.Tensor) -> bool:
    """The fake tensors that `torch.compile` traces with have none, and filling one would add to its graph."""
    real = type(tensor) is torch.Tensor and not tensor.is_meta and not torch._is_functional_tensor(tensor)
    numeric = tensor.dtype != torch.bool and not tensor.is_complex() and not tensor.is_quantized
    return real and numeric and tensor.layout == torch.strided
