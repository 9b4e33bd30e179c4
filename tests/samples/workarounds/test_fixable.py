"""Failures that a change of the launch gets past, and some that none does. The large tiles do not fit sm_86."""

import torch
import triton
import triton.language as tl


@triton.jit
def tile(rows: tl.constexpr, cols: tl.constexpr):
    return tl.arange(0, rows)[:, None] * cols + tl.arange(0, cols)[None, :]


@triton.heuristics({"EVEN": lambda meta: meta["n"] % meta["BLOCK"] == 0})
@triton.jit
def fill(X, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.static_assert((BLOCK == 32) == EVEN, "the heuristic saw another BLOCK")
    if BLOCK > 32:  # an instruction that no assembler knows stands for a compiler that fails on large blocks
        for _ in range(n, 0):  # which never runs, since the interpreter knows no assembly
            tl.inline_asm_elementwise("frobnicate;", "=r", [], tl.int32, False, 1)
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(X + at, 1.0, at < n)


def test_grid_follows():
    fill[lambda meta: (triton.cdiv(96, meta["BLOCK"]),)](torch.empty(96, device="cuda"), 96, 64)


@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 32})], key=[])
@triton.jit
def small_only(X, BLOCK: tl.constexpr):
    if BLOCK > 16:
        tl.inline_asm_elementwise("", "=r,=r", [], tl.int32, False, 1)  # this aborts the compiler
    tl.store(X + tl.arange(0, BLOCK), 1.0)


@triton.jit
def pipelined(A, B, C, steps, N: tl.constexpr, K: tl.constexpr):
    total = tl.zeros([N, N], tl.float32)
    for step in range(steps):
        total += tl.dot(tl.load(A + step * N * K + tile(N, K)), tl.load(B + step * N * K + tile(K, N)))
    tl.store(C + tile(N, N), total)


def test_two_kernels():
    a = torch.zeros(4, 32, 512, dtype=torch.float16, device="cuda")
    out = torch.empty(32, 32, device="cuda")
    small_only[(1,)](out)
    pipelined[(1,)](a, a, out, 4, N=32, K=512)


@triton.jit
def misspelt(X):
    tl.store(X, tl.not_invented_yet())


def test_missing_name():
    misspelt[(1,)](torch.empty(1, device="cuda"))
