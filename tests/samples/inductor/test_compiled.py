"""The ways in which a project mixes torch.compile with its Triton kernels."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def doubling(X, Y, N: tl.constexpr):
    tl.store(Y + tl.arange(0, N), 2 * tl.load(X + tl.arange(0, N)))


def double(x):
    y = torch.empty_like(x)
    doubling[(1,)](x, y, N=64)
    return y


@torch.compile(fullgraph=True)
def helper(x):
    return x + 1


DYNAMO_AT_IMPORT = "torch._dynamo" in sys.modules


class Doubler(torch.nn.Module):
    factor = 2

    def forward(self, x):
        return double(x)


def numbers():
    return torch.arange(64.0, device="cuda")


def test_kernel_inside(compare):
    compare(torch.compile(double, fullgraph=True), lambda x: 2 * x, numbers())


def test_kernel_inside_a_module(compare):
    module = torch.compile(Doubler())
    compare(module, lambda x: module.factor * x, numbers())


def test_kernel_beside_a_compiled_helper(compare):
    compare(lambda x: double(helper(x)), lambda x: 2 * x + 2, numbers())


def test_compilation_switched_off(compare):
    compare(torch.compile(double, disable=True), lambda x: 2 * x, numbers())


def test_import_left_dynamo_alone():
    double(numbers())
    if DYNAMO_AT_IMPORT:
        raise RuntimeError("decorating a helper imported Dynamo")


def test_real_dynamo_leaves_a_kernel_out(compare):
    opaque = torch.compiler.disable(double)
    compare(torch.compile(lambda x: opaque(x + 1)), lambda x: 2 * x + 2, numbers())


def test_real_dynamo_disabled_outside_any_graph(compare):
    compare(torch.compiler.disable(double), lambda x: 2 * x, numbers())


def test_real_dynamo_may_not_break_the_graph():
    opaque = torch.compiler.disable(double)
    torch.compile(lambda x: opaque(x + 1), fullgraph=True)(numbers())


def test_real_dynamo_fails_in_the_backward_graph():
    def fail(graph):
        raise ValueError("planted in a pass of Inductor")

    x = numbers().requires_grad_()
    with torch._inductor.config.patch(force_disable_caches=True):
        y = torch.compile(lambda x: x.sin())(x)
        with torch._inductor.config.patch(post_grad_custom_post_pass=fail):
            y.sum().backward()
