"""Faults that begin with a release, as a compiler's would. They show under the interpreter."""

import torch
import triton
import triton.language as tl

RELEASE = tuple(int(part) for part in triton.__version__.split("."))


@triton.jit
def scale(X, Y, factor, N: tl.constexpr):
    offsets = tl.arange(0, N)
    tl.store(Y + offsets, tl.load(X + offsets) * factor)


def scaled(x, factor):
    y = torch.empty_like(x)
    scale[(1,)](x, y, factor, N=x.numel())
    return y


def test_drifts_from_3_3(compare):
    factor = 3.0006 if RELEASE >= (3, 3) else 3.0  # within what a product in TF32 may lose
    x = torch.rand(16, 16, device="cuda")
    compare(lambda x: scaled(x @ x, factor), lambda x: x @ x * 3, x)


def test_wrong_from_3_3_1_and_broken_on_3_3_0(compare):
    if RELEASE == (3, 3, 0):
        raise OSError("another failure")
    factor = 3.1 if RELEASE >= (3, 3, 1) else 3.0
    compare(lambda x: scaled(x, factor), lambda x: x * 3, torch.linspace(1, 2, 256, device="cuda"))
