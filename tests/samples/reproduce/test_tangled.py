"""Kernels that fail last thing, so that the failure shows only if all that they refer to was found."""

import enum
from typing import NamedTuple

import helpers
import torch
import triton
import triton.language as tl
from helpers import twice as doubled
from triton.language import maximum as max

WIDTH = tl.constexpr(128)
UNUSED = "not part of any kernel"


class Mode(enum.IntEnum):
    FAST = 1


class Shape(NamedTuple):
    rows: int
    columns: int


@triton.jit
def step(x):
    tl.static_assert(WIDTH == 128)
    return max(x, 0)


@triton.autotune([triton.Config({"N": 128}, num_warps=8, num_stages=5)], key=[])
@triton.heuristics({"EVEN": lambda arguments: arguments["blocks"] % 2 == 0})
@triton.jit(do_not_specialize=["blocks"])
def tangled(A, C, Bias, blocks, limit, N: tl.constexpr, EVEN: tl.constexpr, KIND: tl.constexpr):
    tl.static_assert(EVEN)
    blocks += helpers.DEPTH
    tile = tl.arange(0, N)[:, None] * WIDTH + tl.arange(0, N)[None, :]  # é, before helpers.step
    total = tl.zeros([N, N], KIND)
    for i in range(helpers.step(step(doubled(blocks)))):
        total += tl.dot(tl.load(A + i * N * N + tile), tl.load(A + (i + 1) * N * N + tile))
    tl.store(C + tile, tl.minimum(total, limit))


def test_too_much_shared_memory():
    a = torch.zeros(4, 128, 128, dtype=torch.float16, device="cuda")
    c = torch.zeros(128 * 128 + 1, device="cuda")[1:].view(128, 128).t()
    tangled[lambda meta: (meta["N"] // 64,)](a, c, None, 2, float("inf"), KIND=tl.float32)


def test_functions_as_arguments():
    local = tl.constexpr(5)

    @triton.jit
    def applied(X, pair, FUNCTION: tl.constexpr, SHAPE: tl.constexpr, MODE: tl.constexpr):
        value = FUNCTION(tl.load(X)) + pair[0] + tl.load(pair[1])
        tl.static_assert(local == 5 and SHAPE.rows == 2 and MODE == 1)
        tl.store(X, value)
        tl.static_assert(False, "reached the end")

    x = torch.zeros(4, device="cuda")
    applied[(1,)](x, (3, x), helpers.step, Shape(2, 4), Mode.FAST)


def test_no_kernel():
    raise ValueError("before any launch")
