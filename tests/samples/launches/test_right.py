"""Right kernels whose tensors differ between releases all the same. For the interpreter, and for a GPU."""

import os

import torch
import triton
import triton.language as tl

N = 256
OLD = tl.constexpr(triton.__version__ == "3.2.0")


def randn(*shape, dtype=torch.float32):
    return torch.randn(*(shape or [N]), device="cuda").to(dtype)


def garbage(*shape):
    """As `torch.empty` may leave it."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(os.getpid())).cuda()


@triton.jit
def total(X, Y, N: tl.constexpr):
    row = tl.num_programs(0) - 1 - tl.program_id(0) if OLD else tl.program_id(0)
    tl.atomic_add(Y + tl.arange(0, N), tl.load(X + row * N + tl.arange(0, N)))


def test_atomics():
    x, y = randn(16, N), torch.zeros(N, device="cuda")
    total[(16,)](x, y, N)
    assert (y - x.sum(0)).abs().max() < 1e-4  # so no replay added to it


@triton.jit
def noise(Y, N: tl.constexpr):
    tl.store(Y + tl.arange(0, N), tl.rand(1 if OLD else 2, tl.arange(0, N)))


def test_random_numbers():
    noise[(1,)](garbage(N), N)


@triton.jit
def best(X, Y, N: tl.constexpr):
    x = tl.load(X + tl.program_id(0) * N + tl.arange(0, N))
    tied = x == tl.max(x, 0)
    first, last = tl.min(tl.where(tied, tl.arange(0, N), N), 0), tl.max(tl.where(tied, tl.arange(0, N), 0), 0)
    tl.store(Y + tl.program_id(0), first if OLD else last)


def test_ties():
    best[(8,)](randn(8, N).clamp(max=1), torch.empty(8, dtype=torch.int32, device="cuda"), N)


@triton.jit
def through_scratch(X, Scratch, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Scratch + at, tl.load(X + at) / 3 if OLD else tl.load(X + at) * (1 / 3))
    tl.debug_barrier()
    tl.store(Y + at, tl.load(Scratch + N - 1 - at))


def test_scratch():
    through_scratch[(1,)](randn(), garbage(2 * N), garbage(N), N)


@triton.jit
def double(X, Y, n, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, 2 * tl.load(X + at, mask=at < n, other=0.0))


def test_garbage_that_is_carried_along():
    x = garbage(N)
    x[:200] = randn(200)
    double[(1,)](x, garbage(N), N, N)


@triton.autotune([triton.Config({"BLOCK": block}) for block in ((64, 128) if OLD.value else (128, 64))], key=[])
@triton.jit
def partial_sums(X, Y, BLOCK: tl.constexpr):
    tl.store(Y + tl.program_id(0), tl.sum(tl.load(X + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)), 0))


def test_layout_of_the_configuration():
    sums = torch.zeros(4, device="cuda")
    partial_sums[lambda meta: (N // meta["BLOCK"],)](randn(), sums)
    double[(1,)](sums, garbage(4), 4, 4)


@triton.jit
def a_sum_for_each_warp(X, Y, N: tl.constexpr, num_warps: tl.constexpr):
    x = tl.load(X + tl.arange(0, num_warps)[:, None] * (N // num_warps) + tl.arange(0, N // num_warps)[None, :])
    tl.store(Y + tl.arange(0, num_warps), tl.sum(x, 1))


def test_needs_its_warps():
    a_sum_for_each_warp[(1,)](randn(), torch.zeros(8, device="cuda"), N, num_warps=8)


@triton.jit
def cancel(X, Y, N: tl.constexpr):
    x = tl.load(X + tl.arange(0, N))
    tl.store(Y + tl.arange(0, N), (x / 3 * 3 if OLD else x / 7 * 7) - x)


def test_cancellation():
    cancel[(1,)](randn(), garbage(N), N)


@triton.jit
def increment(Table, N: tl.constexpr):
    at = tl.load(Table).to(tl.pointer_type(tl.float32)) + tl.arange(0, N)
    tl.store(at, tl.load(at) + 1)


def test_table_of_addresses():
    x = torch.zeros(N, device="cuda")
    increment[(1,)](torch.tensor([x.data_ptr()], device="cuda"), N)
    assert x.eq(1).all()


def test_in_place_through_views():
    x = randn(2 * N)
    expected, state = torch.cat([x[:N], 2 * x[N:]]), torch.get_rng_state()
    double[(1,)](x[N:], x[N:], N, N)
    assert torch.equal(x, expected) and torch.equal(state, torch.get_rng_state())
