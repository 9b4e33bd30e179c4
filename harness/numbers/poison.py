"""Fills what `torch.empty` and its like return with a pattern, so that an element which is left unwritten shows.

This hooks the two operators that they all end in, not the Python functions. So it reaches autograd's threads and
`from torch import empty`, and it is no concern of Dynamo, which guards on those functions and on torch's modes.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

# By element size. In a float dtype these bits are a NaN, and one that arithmetic does not make by itself.
_PATTERNS = {
    1: (torch.int8, 0x7F),
    2: (torch.int16, 0x7FDA),
    4: (torch.int32, 0x7FDA_5A5A),
    8: (torch.int64, 0x7FFA_5A5A_5A5A_5A5A),
}
_LAYOUTS = {torch.strided: "", torch.sparse_coo: "Sparse", torch._mkldnn: "Mkldnn"}  # the rest are "SparseCsr"
_QUANTIZED = (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4)


@contextmanager
def poisoned() -> Iterator[None]:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is being overridden
        for operator in (torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default):
            library.impl(operator, partial(_allocate, operator), "BackendSelect")
    try:
        yield
    finally:
        del library  # which puts torch's own kernels back


def holds_pattern(tensor: torch.Tensor) -> torch.Tensor:
    dtype, pattern = _PATTERNS[tensor.element_size()]
    return tensor.view(dtype) == pattern


def _allocate(operator: Any, *args: Any, **options: Any) -> torch.Tensor:
    """Do what the kernel that this replaces does, which is to pick the backend, and then fill."""
    with torch._C.DisableTorchFunction():
        backend = _backend(options)
        tensor = operator._op_dk(getattr(torch._C.DispatchKey, backend), *args, **options)
        if backend in ("CPU", "CUDA") and tensor.dtype != torch.bool and not tensor.is_complex():
            dtype, pattern = _PATTERNS[tensor.element_size()]
            tensor.view(dtype).fill_(pattern)
    return tensor


def _backend(options: dict[str, Any]) -> str:
    layout = _LAYOUTS.get(options.get("layout") or torch.strided, "SparseCsr")
    device = options["device"].type if options.get("device") else "cpu"
    kind = "Quantized" if options.get("dtype") in _QUANTIZED else layout
    return kind + ("Meta" if device == "meta" else device.upper())
