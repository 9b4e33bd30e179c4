"""What the kernels share: tiles of row-major matrices, and the shapes that they accept.

Two rules keep one source valid on every Triton. Only `tl.constexpr` arguments are annotated, because 2.0 takes any
annotation to mean that. Arguments in an autotune key are passed by position, where 2.0 and 2.1 look for them.
"""
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl

HEAD_SIZES = (32, 64, 128)


@triton.jit
def load_tile(Matrix, rows, columns, height, WIDTH: tl.constexpr):
    """Rows past `height` read as zeros."""
    return tl.load(Matrix + rows[:, None] * WIDTH + columns[None, :], mask=rows[:, None] < height, other=0.0)


@triton.jit
def store_tile(Matrix, tile, rows, columns, height, WIDTH: tl.constexpr):
    pointers = Matrix + rows[:, None] * WIDTH + columns[None, :]
    tl.store(pointers, tile.to(Matrix.dtype.element_ty), mask=rows[:, None] < height)


def check_shapes(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    if q.dim() != 4 or k.shape != q.shape or v.shape != q.shape:
        raise ValueError(f"q, k and v need one shape (batch, heads, length, size), not {q.shape}, {k.shape}, {v.shape}")
    if q.shape[-1] not in HEAD_SIZES:
        raise ValueError(f"the head size must be one of {HEAD_SIZES}, not {q.shape[-1]}")
