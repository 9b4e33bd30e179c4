"""What only a GPU can show: times, and `torch.compile`."""

import time

import torch
import triton
import triton.language as tl


@triton.jit
def double(X, Y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, tl.load(X + at) * 2)


def doubled(x):
    y = torch.empty_like(x)
    double[(x.numel() // 1024,)](x, y, BLOCK=1024)
    return y


def test_slow_host(compare):
    def kernel(x):
        time.sleep(0.002)
        return doubled(x)

    compare(kernel, lambda x: x * 2, torch.randn(1024, device="cuda"))


def test_large(compare):
    compare(doubled, lambda x: x * 2, torch.randn(4096, 4096, device="cuda"))


def test_compiled(compare):
    compiled = torch.compile(lambda x, y: doubled(x) + y.sin(), fullgraph=True)
    x, y = torch.randn(2, 1024, device="cuda")
    compare(compiled, lambda x, y: x * 2 + y.sin(), x, y.clone().requires_grad_())
