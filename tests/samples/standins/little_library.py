"""A small kernel library with the habits of real ones. pytest does not rewrite its asserts."""

import logging

import torch
import triton
import triton.language as tl

ON_GPU = torch.cuda.is_available() and torch.cuda.device_count() == 1
BLOCK = 128 if ON_GPU and torch.cuda.get_device_capability()[0] >= 8 else 32
SCALE = torch.full((1,), 2.0, device="cuda")


@triton.jit
def forward_kernel(x, y, n, BLOCK: tl.constexpr):
    assert BLOCK % 32 == 0
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, mask=at < n) * 2, mask=at < n)


@triton.jit
def backward_kernel(dy, dx, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(dx + at, tl.load(dy + at, mask=at < n) * 2, mask=at < n)


@triton.jit
def fill_through_table(table):
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)) + tl.arange(0, 32), 1.0)


def launch(kernel, source):
    assert source.is_cuda, "needs a tensor on the GPU"
    source = source.contiguous()
    result = torch.empty(source.shape, dtype=source.dtype, device=source.device)
    with torch.cuda.device(source.device.index):
        kernel[(triton.cdiv(source.numel(), BLOCK),)](source, result, source.numel(), BLOCK=BLOCK)
    return result


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return launch(forward_kernel, x)

    @staticmethod
    def backward(ctx, dy):
        return launch(backward_kernel, dy)


double = Double.apply


def error_ratio(expected, actual):
    error = (expected - actual).square().mean().sqrt().item()
    return error / (expected.square().mean().sqrt().item() + 1e-8)


def assert_small_error(expected, actual, ratio=1e-3):
    assert expected.dtype == actual.dtype
    error = error_ratio(expected, actual)
    message = f"ratio: {error:.6f}"
    logging.getLogger(__name__).info(message)
    if error == 0:
        return
    assert not torch.isnan(actual).any()
    assert error < ratio, message


def verify(expected, actual):
    if expected.shape != actual.shape:
        raise AssertionError("the shapes differ")
    wrong = torch.nonzero((expected - actual).abs() > 1e-3)
    if len(wrong) > 0:
        lines = []
        for index in wrong[:3]:
            lines.append(f"{index.tolist()}: {actual[tuple(index)]}")
        raise AssertionError("\n".join(lines))
