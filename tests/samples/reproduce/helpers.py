"""Shares names with the module of the kernels, for other things."""

import triton
import triton.language as language

WIDTH = language.constexpr(8)
DEPTH = 3


@triton.jit
def step(x):
    language.static_assert(WIDTH == 8)
    return x + 1


@triton.jit(noinline=True)
def twice(x):
    return x * 2
