"""Cases in which a change that gets past the failure may do harm. The large tiles do not fit sm_86."""

import torch
import triton
import triton.language as tl


def zeros(*shape, dtype=torch.float32):
    """Any change keeps the results on these, so only other data can show harm."""
    return torch.zeros(*shape, dtype=dtype, device="cuda")


@triton.jit
def product(A, B, C, K, BK: tl.constexpr):
    m, k = tl.arange(0, 32), tl.arange(0, BK)
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, K, BK):
        a = tl.load(A + m[:, None] * K + (start + k)[None, :])
        total += tl.dot(a, tl.load(B + (start + k)[:, None] * 32 + m[None, :]))
    tl.store(C + m[:, None] * 32 + m[None, :], total)


def multiply(step, stages):
    a, b = zeros(32, 1024, dtype=torch.float16), zeros(1024, 32, dtype=torch.float16)
    product[(1,)](a, b, zeros(32, 32), 1024, BK=step, num_stages=stages)


def test_deep():
    multiply(256, 5)


def test_wide():
    multiply(512, 1)


@triton.jit
def copy(X, Y, DOUBLE: tl.constexpr, BLOCK_POINTER: tl.constexpr):
    at = tl.arange(0, 16)
    x = tl.load(X + at)
    if DOUBLE:
        if BLOCK_POINTER:
            x += tl.load(tl.make_block_ptr(X, (16,), (1,), (0,), (16,), (0,)))
        else:
            x += x
    tl.store(Y + at, x)


def test_flags():
    """Triton 3.9 has no block pointers. Either flag avoids them."""
    copy[(1,)](zeros(16), zeros(16), True, BLOCK_POINTER=True)


@triton.jit
def centre(X, Y, BLOCK: tl.constexpr, MEAN: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + at)
    if MEAN:  # the block is then a window
        x -= tl.sum(x) / BLOCK
    tl.store(Y + at, x)


def centred(x, mean):
    centre[lambda meta: (64 // meta["BLOCK"],)](x, torch.empty_like(x), 32, mean)


def test_block():
    centred(zeros(64), False)


def test_window():
    centred(zeros(64), True)


@triton.autotune([triton.Config({"BLOCK": 32})], key=[])
@triton.jit
def sums(X, Y, BLOCK: tl.constexpr):
    tl.store(Y, tl.sum(tl.load(X + tl.arange(0, BLOCK))))


def test_tuned():
    sums[(1,)](zeros(32), zeros(1))


@triton.jit
def total(X, Y, BLOCK: tl.constexpr):
    tl.store(Y, tl.sum(tl.load(X + tl.arange(0, BLOCK))))


def test_integers():
    total[(1,)](zeros(32, dtype=torch.int32), zeros(1, dtype=torch.int32), 32)


def test_bf16():
    total[(1,)](zeros(32, dtype=torch.bfloat16), zeros(1, dtype=torch.bfloat16), 32)


@triton.jit
def square(X, Y, FAST: tl.constexpr = False):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(Y + at, tl.dot(tl.load(X + at), tl.load(X + at), allow_tf32=FAST))


def test_precision():
    square[(1,)](zeros(16, 16), zeros(16, 16))
