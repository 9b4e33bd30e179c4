"""For the interpreter. Each kernel asks for Triton's version as it runs, and so stands for one that a release compiles
in its own way. Hardly a test looks at a value."""

import itertools
import os
import sys

import pytest
import torch
import triton
import triton.language as tl

N = 256
OLD = tl.constexpr(triton.__version__ == "3.2.0")


def randn(*shape, dtype=torch.float32):
    return torch.randn(*(shape or [N]), device="cuda").to(dtype)


def launched(kernel, x, dtype=None, **options):
    y = torch.empty_like(x, dtype=dtype)
    kernel[(1,)](x, y, N, **options)
    return y


@triton.jit
def old():
    return triton.__version__ == "3.2.0"


@triton.jit
def halve(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + at) / 2)


@triton.jit
def square(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + at) * tl.load(X + at))


@triton.jit
def backwards_when_old(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + (N - 1 - at if old() else at)))


@triton.jit
def rounds_otherwise(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    x = tl.load(X + at)
    tl.store(Y + at, x / 3 if old() else x * (1 / 3))


@triton.jit
def slightly_off(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + at) * (1.0 if old() else 1.002))


def test_first_of_a_chain():
    launched(square, launched(backwards_when_old, launched(halve, randn())))


def test_after_rounding():
    launched(backwards_when_old, launched(rounds_otherwise, randn()))


def test_backward():
    class Halve(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: launched(halve, x))
        backward = staticmethod(lambda ctx, gradient: launched(backwards_when_old, gradient))

    Halve.apply(randn().requires_grad_()).backward(randn())


def test_small_change():
    launched(square, launched(slightly_off, randn()))


@triton.jit
def places_of_positive(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    total = tl.where(tl.load(X + at) > 0, at, 0)
    tl.store(Y + at, total % 2 if old() else total)


def test_integers():
    launched(places_of_positive, randn(), torch.int32)


@triton.jit
def loses_one(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + at), mask=at != (200 if old() else -1))


def test_unwritten_element():
    launched(loses_one, randn())


@triton.autotune([triton.Config({"BLOCK": block}) for block in (128, 256)], key=[])
@triton.jit
def tuned(X, Y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, tl.load(X + at) + (1 if old() and BLOCK == 256 else 0))


def test_configuration_that_is_not_chosen():
    tuned[lambda meta: (N // meta["BLOCK"],)](randn(), torch.empty(N, device="cuda"))


@triton.jit
def backwards_when_new(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + (at if old() else N - 1 - at)))


def test_reference_decides(compare):
    compare(lambda x: launched(square, launched(backwards_when_new, x)), torch.square, randn())


def warps():
    """Those of the current launch, as a compiler would know them and the interpreter does not."""
    frame = sys._getframe()
    while "num_warps" not in frame.f_locals.get("kwargs", ()):
        frame = frame.f_back
    return frame.f_locals["kwargs"]["num_warps"]


@triton.jit
def eight_warps_when_new(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + (N - 1 - at if warps() == 8 and not old() else at)))


@triton.jit
def eight_warps(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + (N - 1 - at if warps() == 8 else at)))


def test_other_warps_decide():
    launched(eight_warps_when_new, randn(), num_warps=8)


def test_disagrees_with_itself():
    launched(eight_warps, randn(), num_warps=8)


def test_last_configuration_disagrees_with_itself():
    configs = [triton.Config({}, num_warps=count) for count in (4, 2, 8)]
    triton.autotune(configs, key=[])(eight_warps)[(1,)](randn(), torch.empty(N, device="cuda"), N)


@triton.jit
def harmful(X, Y, n, FAULT: tl.constexpr):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    x = tl.load(X + at, mask=at < n)
    tl.store(Y + at, x / 2, mask=at < n + (FAULT == "past-the-end"))
    if FAULT == "before-the-start":
        tl.store(X + at - 2, x, mask=at < 2)
    if FAULT == "changes-its-input":
        tl.store(X + at, -x, mask=at < n)


@pytest.mark.parametrize("fault", ["none", "past-the-end", "before-the-start", "changes-its-input", "narrow-dtype"])
def test_damage(compare, fault):
    def halved(x):
        y = torch.empty_like(x, dtype=torch.float16 if fault == "narrow-dtype" else None)
        harmful[(2,)](x, y, x.numel(), fault)
        return y

    compare(halved, lambda x: x / 2, randn(200))


@triton.jit
def only_in_its_test(X, Y, N: tl.constexpr):
    if "LAUNCHED_BY_THE_TEST" not in os.environ:
        os.abort()
    tl.store(Y + tl.arange(0, N), tl.load(X + tl.arange(0, N)))


@pytest.mark.parametrize("checked", [False, True])
def test_try_that_crashes(monkeypatch, checked):
    monkeypatch.setenv("LAUNCHED_BY_THE_TEST", "1")
    y = launched(only_in_its_test, x := randn())
    assert not checked or torch.allclose(y, x.clone())


@triton.jit
def by_a_global(X, Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + (N - 1 - at if OLD else at)))


def test_global_of_the_release():
    launched(by_a_global, randn())


@triton.jit
def by_an_argument(X, Y, N: tl.constexpr, FLIP: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.load(X + (N - 1 - at if FLIP else at)))


def test_argument_of_the_release():
    launched(by_an_argument, randn(), FLIP=OLD.value)


if OLD.value:

    @triton.jit
    def rewritten(X, Y, N: tl.constexpr):
        tl.store(Y + tl.arange(0, N), tl.load(X + tl.arange(0, N)) * 2)
else:

    @triton.jit
    def rewritten(X, Y, N: tl.constexpr):
        tl.store(Y + tl.arange(0, N), tl.load(X + tl.arange(0, N)) + 2)


def test_source_of_the_release():
    launched(rewritten, randn())


RUNS = [0]


@triton.jit
def every_second_run(X, Y, N: tl.constexpr):
    RUNS[0] += 1
    tl.store(Y + tl.arange(0, N), tl.load(X + tl.arange(0, N)) + (0 if old() else RUNS[0] % 2))


def test_race():
    launched(every_second_run, randn())


@triton.jit
def first_rows(X, Rows, Y, N: tl.constexpr):
    for row in range(4):
        if row < tl.load(Rows):
            at = row * N + tl.arange(0, N)
            tl.store(Y + at, tl.load(X + at) * (2 if old() else 1))


def test_after_warm_ups_on_zeros():
    for rows in (0, 0, 0, 0, 3):
        first_rows[(1,)](randn(4, N), torch.tensor([rows], device="cuda"), randn(4, N), N)


@triton.jit
def through_a_table(X, Table, N: tl.constexpr):
    at = tl.arange(0, N)
    y = tl.load(Table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(y + at, tl.load(X + (N - 1 - at if old() else at)))


def test_table_of_addresses():
    outputs = [randn(), randn()]
    through_a_table[(2,)](randn(), torch.tensor([each.data_ptr() for each in outputs], device="cuda"), N)


@triton.jit
def into_a_cache(X, Cache, N: tl.constexpr, FAULT: tl.constexpr):
    at = tl.arange(0, N)
    place = Cache + (tl.program_id(0) * 3 + (1 if old() and FAULT == "place" else 0)) * 2**18 + at
    tl.store(place, tl.load(place) + tl.load(X + (N - 1 - at if old() and FAULT == "values" else at)))


@pytest.mark.parametrize("fault", ["none", "values", "place"])
def test_a_few_pages_of_a_large_cache(fault):
    into_a_cache[(2,)](randn(), torch.ones(2**22 + 5, device="cuda"), N, fault)


@triton.jit
def fill(X, n):
    tl.store(X + tl.arange(0, 128), 1.0, mask=tl.arange(0, 128) < n)


def test_one_size_of_many():
    x = torch.zeros(101, device="cuda")
    for n in itertools.chain(range(2, 8), [102, 9]):
        fill[(1,)](x, n)
