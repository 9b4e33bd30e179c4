"""For the interpreter. A kernel that asks for Triton's version stands for one that a release compiles in its own way.

The program looks at no value. Each kernel's name ends in the verdict that it should get on 3.2.0.
"""

import os
import subprocess
import sys

import torch
import triton
import triton.language as tl

N = 256


@triton.jit
def old():
    return triton.__version__ == "3.2.0"


@triton.jit
def backwards_wrong(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + (N - 1 - at if old() else at)))


@triton.jit
def in_a_child_wrong(X, Y, N: tl.constexpr):
    backwards_wrong(X, Y, N)


@triton.jit
def warmed_up_on_zeros_wrong(X, Y, N: tl.constexpr):
    backwards_wrong(X, Y, N)


@triton.jit
def second_size_wrong(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + at) + (1 if old() and N == 64 else 0))


@triton.jit
def over_its_own_result_wrong(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + at), mask=at != (200 if old() else -1))


@triton.jit
def one_of_many_wrong(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.where(at == (7 if old() else -1), -9.0, tl.load(X + at)))


@triton.jit
def beside_a_mask_wrong(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.where(at % 64 < 40, tl.load(X + at) * (2 if old() else 1), -1e9))


@triton.jit
def only_in_place_wrong(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    x = tl.load(X + at)
    tl.store(Y + at, 2 * x)
    tl.store(Y + at, 3 * (tl.load(X + at) if old() else x))


@triton.jit
def on_integer_zeros_partial(X, Y, N: tl.constexpr):
    backwards_wrong(X, Y, N)


@triton.jit
def past_the_end_wrong(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + at))
    if old():
        tl.store(Y + N, 1.0)


@triton.autotune([triton.Config({"BLOCK": block}) for block in (128, 256)], key=[])
@triton.jit
def other_configuration_wrong(X, Y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, tl.load(X + at) + (1 if old() and BLOCK == 256 else 0))


@triton.jit
def slightly_off_drifted(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + at) * (1.002 if old() else 1.0))


@triton.jit
def other_rounding_passed(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    x = tl.load(X + at)
    tl.store(Y + at, x / 3 if old() else x * (1 / 3))


@triton.jit
def cancellation_partial(X, Y, N: tl.constexpr):
    x = tl.load(X + tl.arange(0, N))
    tl.store(Y + tl.arange(0, N), (x / 3 * 3 if old() else x / 7 * 7) - x)


@triton.jit
def in_place_passed(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.atomic_add(Y + at, tl.load(X + at))


@triton.jit
def random_partial(X, Y, N: tl.constexpr):
    tl.store(Y + tl.arange(0, N), tl.rand(1 if old() else 2, tl.arange(0, N)))


@triton.jit
def aborts_crash(X, Y, N: tl.constexpr):
    tl.store(Y + tl.arange(0, N), tl.load(X + tl.arange(0, N) + (1 << 45 if old() else 0)))


def launched(kernel, x, y=None):
    y = torch.empty_like(x) if y is None else y
    kernel[(1,)](x, y, len(x))
    return y


torch.manual_seed(0)
x = torch.randn(N, device="cuda")
if sys.argv[1:]:
    launched(in_a_child_wrong, x)
    sys.exit()
for kernel in (backwards_wrong, past_the_end_wrong, slightly_off_drifted, other_rounding_passed, cancellation_partial):
    launched(kernel, x)
for kernel in (random_partial, aborts_crash, second_size_wrong, beside_a_mask_wrong, only_in_place_wrong):
    launched(kernel, x)
launched(second_size_wrong, x[:64])
launched(only_in_place_wrong, *[x.clone()] * 2)
launched(on_integer_zeros_partial, torch.zeros_like(x, dtype=torch.int32))
launched(warmed_up_on_zeros_wrong, torch.zeros_like(x))
launched(over_its_own_result_wrong, x, x.clone())
launched(one_of_many_wrong, torch.randn(1 << 18, device="cuda"))
other_configuration_wrong[lambda meta: (N // meta["BLOCK"],)](x, torch.empty_like(x))
both = torch.cat([x, x])
launched(in_place_passed, both[:N], both[N:])
print("the program's own result:", torch.equal(both, torch.cat([x, 2 * x])))
subprocess.run([sys.executable, __file__, "child"], env={**os.environ, "PYTHONPATH": "."}, check=True)
