"""Kernels and tests that fail, each in its own way, on Triton 3.6.0 for sm_75."""

import os

import torch
import triton
import triton.language as tl

SCALE = 2.0


def vector(dtype=torch.float32):
    return torch.zeros(64, dtype=dtype, device="cuda")


@triton.jit
def scaled(x):
    return x * SCALE


@triton.jit
def reads_a_global(X):
    tl.store(X, scaled(tl.load(X)))


def test_plain_global():
    reads_a_global[(1,)](vector())


@triton.jit
def odd_tile(X, N: tl.constexpr):
    total = tl.sum(tl.zeros([N], tl.float32), 0)
    tl.store(X, total)


def test_error_inside_tritons_library():
    odd_tile[(1,)](vector(), N=48)


@triton.jit
def picky(X, N: tl.constexpr):
    tl.static_assert(N >= 16, "N is too small")
    tl.store(X, N)


def test_static_assert():
    picky[(1,)](vector(), N=8)


@triton.jit
def from_the_future(X):
    tl.store(X, tl.not_invented_yet(X))


def test_missing_function():
    from_the_future[(1,)](vector())


@triton.jit
def increment(X):
    offsets = tl.arange(0, 64)
    tl.store(X + offsets, (tl.load(X + offsets).to(tl.float32) + 1).to(X.dtype.element_ty))


def test_fp8():
    increment[(1,)](vector(torch.float8_e4m3fn))


def test_unknown_option():
    increment[(1,)](vector(), num_wraps=4)


@triton.jit
def assembly(X, CODE: tl.constexpr, PACK: tl.constexpr):
    offsets = tl.arange(0, 64)
    y = tl.inline_asm_elementwise(CODE, "=r,r", [tl.load(X + offsets)], tl.float32, True, PACK)
    tl.store(X + offsets, y)


def test_bad_instruction():
    assembly[(1,)](vector(), "frobnicate.b32 $0, $1;", 1)


@triton.jit
def product(A, N: tl.constexpr):
    tile = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    a = tl.load(A + tile)
    tl.store(A + tile, tl.dot(a, a).to(A.dtype.element_ty))


def test_int8_dot():
    product[(1,)](torch.zeros(32, 32, dtype=torch.int8, device="cuda"), N=32)


def test_abort_after_misleading_prints():
    print("loc(unknown): error: 'scf.for' op is only mentioned", flush=True)
    assembly[(1,)](vector(), "mov.b32 $0, $1;", 4)


def test_exit():
    os._exit(0)


def test_own_error(tmp_path):
    (tmp_path / "weights.bin").read_bytes()


def test_missing_package():
    import a_package_that_is_not_there  # noqa: F401
