"""Small Triton kernels, right and faulty, for gpu and interpret mode."""

import itertools
import os

import pytest
import torch
import triton
import triton.language as tl
from torch import empty_like

SIZE = 1000


def normal(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype).cuda()


@triton.jit
def scale(X, Y, factor, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, tl.load(X + at, mask=at < size) * factor, mask=at < size)


def scaled(x, factor=3.0, programs=2):
    y = empty_like(x)
    scale[(programs,)](x, y, factor, x.numel(), BLOCK=512)
    return y


def triple(forward_programs=2, backward_programs=2):
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return scaled(x, programs=forward_programs)

        @staticmethod
        def backward(ctx, gradient):
            return scaled(gradient, programs=backward_programs)

    return Triple.apply


def test_right(compare):
    compare(triple(), lambda x: x * 3, normal(SIZE).requires_grad_(), names=["y"], sequence_length=SIZE)


def test_unwritten_forward(compare):
    compare(triple(forward_programs=1), lambda x: x * 3, normal(SIZE))


def test_unwritten_backward(compare):
    compare(triple(backward_programs=1), lambda x: x * 3, normal(SIZE).requires_grad_())


def test_flaky(compare):
    factors = itertools.cycle([3.0, 3.5])
    compare(lambda x: scaled(x, next(factors)), lambda x: x * 3, normal(SIZE))


def test_reference_raises(compare):
    def reference(x):
        assert x.dim() == 2

    compare(scaled, reference, normal(SIZE))


def test_two_comparisons(compare):
    compare(scaled, lambda x: x * 3, normal(SIZE))
    compare(scaled, lambda x: x * 4, normal(SIZE))


def clear(arguments):
    arguments["Total"].zero_()


def column_sums(*blocks):
    """A block of 48 stands for a configuration that loses rows."""

    @triton.autotune([triton.Config({"BLOCK": block}, pre_hook=clear) for block in blocks], key=[])
    @triton.jit
    def add_rows(X, Total, BLOCK: tl.constexpr):
        rows, columns = tl.arange(0, 64)[:, None], tl.arange(0, 32)
        tile = tl.load(X + (tl.program_id(0) * BLOCK + rows) * 32 + columns[None, :], mask=rows < BLOCK, other=0.0)
        tl.atomic_add(Total + columns, tl.sum(tile, 0))

    def kernel(x):
        total = x.new_empty(32)
        add_rows[lambda meta: (len(x) // meta["BLOCK"],)](x, total)
        return total

    return kernel


def test_configurations(compare):
    compare(column_sums(32, 64), lambda x: x.sum(0), normal(256, 32))


def test_wrong_configuration(compare):
    compare(column_sums(64, 48), lambda x: x.sum(0), normal(256, 32))


@triton.autotune([triton.Config({"BLOCK": block}) for block in (16, 32)], key=[])
@triton.jit
def double(X, Y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, 2 * tl.load(X + at))


def test_right_kernel_after_a_wrong_one(compare):
    def kernel(x, sums=column_sums(48)):  # noqa: B008
        total = sums(x)
        double[lambda meta: (32 // meta["BLOCK"],)](total, doubled := torch.empty_like(total))
        return doubled

    compare(kernel, lambda x: 2 * x.sum(0), normal(256, 32))


@triton.jit
def product(A, B, C, factor, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(C + at, tl.dot(tl.load(A + at), tl.load(B + at), allow_tf32=False) * factor)


def multiplied(a, b):
    """Off by less than TF32 would be, on the release that `MOVED_ON` names."""
    c = torch.empty_like(a)
    product[(1,)](a, b, c, 1.0002 if os.environ.get("MOVED_ON") == triton.__version__ else 1.0, N=32)
    return c


def test_moves(compare):
    compare(multiplied, torch.matmul, normal(32, 32), normal(32, 32, seed=1))


def test_own_checks():
    a, b = normal(32, 32), normal(32, 32, seed=1)
    out, expected = multiplied(a, b), a @ b
    torch.testing.assert_close(out, expected, rtol=1e-2, atol=1e-2)
    assert torch.allclose(expected, out, 1e-2, 1e-2)
    assert not torch.allclose(out, a)
    with pytest.raises(AssertionError):
        torch.testing.assert_close(out, a)
