"""References that take a while, and write a line for each of their runs into the folder in RUNS."""

import os
import time
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

ON_THE_ODD_RELEASE = triton.__version__ == os.environ.get("ODD_RELEASE")


@triton.jit
def product(X, Y):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(Y + at, tl.dot(tl.load(X + at), tl.load(X + at)).to(Y.dtype.element_ty))


def square(x):
    y = torch.empty_like(x)
    product[(1,)](x, y)
    return y


@pytest.fixture
def slowly(request):
    def wrap(function):
        def reference(x):
            with (Path(os.environ["RUNS"]) / request.node.name).open("a") as runs:
                print(triton.__version__, file=runs)
            time.sleep(0.05)
            return function(x)

        return reference

    return wrap


def normal(seed):
    return torch.randn(32, 32, generator=torch.Generator().manual_seed(seed)).half().cuda()


def test_same(compare, slowly):
    compare(square, slowly(lambda x: x @ x), normal(0))


def test_other_inputs(compare, slowly):
    compare(square, slowly(lambda x: x @ x), normal(int(ON_THE_ODD_RELEASE)))


def test_other_reference(compare, slowly):
    compare(square, slowly(lambda x: x @ x + ON_THE_ODD_RELEASE), normal(0))


def test_other_kernel(compare, slowly):
    compare(lambda x: square(x) + ON_THE_ODD_RELEASE, slowly(lambda x: x @ x), normal(0))
