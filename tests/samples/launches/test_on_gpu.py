"""For a GPU: what only a compiled kernel has. Every kernel here is right."""

from pathlib import Path

import torch
import triton
import triton.language as tl

N = 256


def randn(*shape, dtype=torch.float32):
    return torch.randn(*(shape or [N]), device="cuda", dtype=dtype)


@triton.jit
def double(X, Y, N: tl.constexpr):
    tl.store(Y + tl.arange(0, N), 2 * tl.load(X + tl.arange(0, N)))


def test_inductor(monkeypatch):
    """With Triton's own ptxas, since an old release may not know the one that comes with torch."""
    if (ptxas := Path(triton.__file__).parent / "backends" / "nvidia" / "bin" / "ptxas").exists():
        monkeypatch.setenv("TRITON_PTXAS_PATH", str(ptxas))
    x = randn(64, 1000, dtype=torch.bfloat16).requires_grad_()
    torch.compile(lambda x: (x.float().softmax(-1) * x.sin()).sum(0))(x).sum().backward()


def test_launch_hooks_see_one_launch():
    seen = []
    owner = triton.knobs.runtime if hasattr(triton, "knobs") else triton.compiler.CompiledKernel
    before, owner.launch_enter_hook = owner.launch_enter_hook, seen.append
    try:
        double[(1,)](randn(), randn(), N)
    finally:
        owner.launch_enter_hook = before
    assert len(seen) == 1


def test_that_mocks_the_card(monkeypatch):
    x, y = randn(), randn()
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 7)
    double[(1,)](x, y, N)


def test_memory_is_as_the_test_left_it():
    x, y = randn(), randn()
    before = torch.cuda.memory_allocated()
    double[(1,)](x, y, N)
    assert torch.cuda.memory_allocated() == before
    torch.cuda.reset_peak_memory_stats()
    double[(1,)](x, y, N // 2)
    assert torch.cuda.max_memory_allocated() == before


def test_cuda_graph():
    x, y, graph = randn(), randn(2 * N), torch.cuda.CUDAGraph()
    double[(1,)](x, x.clone(), N)
    with torch.cuda.graph(graph):
        double[(1,)](x, y, N)
    graph.replay()
    assert torch.equal(y[:N], 2 * x)


@triton.jit
def compact(X, Count, Y):
    tl.store(Y + tl.atomic_add(Count, 1), tl.load(X + tl.program_id(0)))


def test_tickets():
    compact[(4096,)](randn(4096), torch.zeros(1, dtype=torch.int32, device="cuda"), randn(4096))


@triton.jit
def total(X, Y, N: tl.constexpr):
    tl.atomic_add(Y + tl.arange(0, N), tl.load(X + tl.program_id(0) * N + tl.arange(0, N)))


def test_atomics_in_half_precision():
    total[(2048,)](randn(2048, N, dtype=torch.float16), torch.zeros(N, dtype=torch.float16, device="cuda"), N)


@triton.jit
def any_best(X, Y, N: tl.constexpr):
    tl.store(Y, tl.argmax(tl.load(X + tl.arange(0, N)), 0, tie_break_left=False))


def test_ties_of_zeros():
    any_best[(1,)](torch.zeros(N, device="cuda"), torch.empty(1, dtype=torch.int32, device="cuda"), N)


@triton.jit
def scatter(X, Index, Y, N: tl.constexpr):
    tl.store(Y + tl.load(Index + tl.arange(0, N)), tl.load(X + tl.arange(0, N)))


def test_scatter_with_repeats():
    scatter[(1,)](randn(), torch.randint(8, (N,), device="cuda"), randn(8), N)


@triton.jit
def thread_numbers(Y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(Y + at, tl.inline_asm_elementwise("mov.u32 $0, %tid.x;", "=r,r", [at], tl.int32, True, 1))


def test_knows_its_threads():
    thread_numbers[(1,)](torch.empty(N, dtype=torch.int32, device="cuda"), N, num_warps=8)
