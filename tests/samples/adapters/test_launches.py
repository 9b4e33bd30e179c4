"""Ways to reach a kernel, and launches that a GPU would refuse."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale(X, Y, n, factor, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + offsets, tl.load(X + offsets, mask=offsets < n) * factor, mask=offsets < n)


def launch(grid, dtype=torch.float32, **options):
    x = torch.ones(64, dtype=dtype, device="cuda")
    return scale[grid](x, torch.empty_like(x), 64, 2.0, BLOCK=32, **options)


def test_grid_function():
    seen = []
    launch(lambda arguments: seen.append(arguments["BLOCK"]) or (2,))
    if not seen:
        raise RuntimeError("the grid function was not called")


def test_grid_function_raises():
    launch(lambda arguments: (arguments["TILE"],))


def test_grid_too_tall():
    launch((1, 65536))


def test_grid_of_floats():
    launch((64 / 32,))


def test_unknown_option():
    launch((2,), num_wraps=8)


def test_bf16():
    launch((2,), torch.bfloat16)


def test_warmup():
    scale.warmup(torch.float16, torch.float16, 64, 2.0, BLOCK=32, grid=(1,))


def test_do_bench():
    triton.testing.do_bench(lambda: launch((2,)))


def launch_directly(*constants):
    x = torch.ones(64, device="cuda")
    launch((2,))[(2, 1, 1)](x, x, 64, 2.0, *constants)


def test_binary_with_constants():
    launch_directly(32)


def test_binary_without_constants():
    launch_directly()
