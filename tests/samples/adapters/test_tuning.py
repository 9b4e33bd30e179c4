"""Autotuned kernels with configurations that do not fit, do not compile, or abort the compiler."""

import inspect
from pathlib import Path

import torch
import triton
import triton.language as tl


@triton.jit
def tile_of(X, N: tl.constexpr):
    return X + tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]


@triton.jit
def product(A, B, N: tl.constexpr):
    return tl.dot(tl.load(tile_of(A, N)), tl.load(tile_of(B, N)))


@triton.jit
def pipelined(A, B, C, blocks, N: tl.constexpr):
    acc = tl.zeros([N, N], tl.float32)
    for i in range(blocks):
        acc += product(A + i * N * N, B + i * N * N, N)
    tl.store(tile_of(C, N), acc.to(C.dtype.element_ty))


FITS = triton.Config({"N": 32}, num_stages=2)
TOO_LARGE = triton.Config({"N": 64}, num_stages=17)
LARGER_STILL = triton.Config({"N": 64}, num_stages=18)
INVALID = triton.Config({"N": 48}, num_stages=2)


def tune_pipelined(*configs, **options):
    a, b, c = (torch.zeros(256, 64, dtype=torch.float16, device="cuda") for _ in range(3))
    triton.autotune(list(configs), key=["blocks"], **options)(pipelined)[(1,)](a, b, c, 4)


def test_one_too_large():
    tune_pipelined(TOO_LARGE, FITS)


def test_all_too_large():
    tune_pipelined(TOO_LARGE, LARGER_STILL)


def test_lone_too_large():
    tune_pipelined(TOO_LARGE)


def test_first_raises():
    tune_pipelined(INVALID, TOO_LARGE, FITS)


def test_pruned():
    def prune(configs, *args, **kwargs):
        return [config for config in configs if config is not INVALID]

    tune_pipelined(
        INVALID, TOO_LARGE, FITS, prune_configs_by={"early_config_prune": prune, "perf_model": None, "top_k": 3}
    )


@triton.jit
def fill(X, BLOCK: tl.constexpr, LIMIT: tl.constexpr):
    tl.static_assert(BLOCK <= LIMIT)
    tl.store(X + tl.arange(0, BLOCK), 1.0)


def tune_fill(blocks, limit, tried=None, **options):
    def choose_limit(arguments):
        if tried is not None:
            tried.append(arguments["BLOCK"])
        return limit

    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    tuned = triton.autotune(configs, key=[], **options)(triton.heuristics({"LIMIT": choose_limit})(fill))
    tuned[(1,)](torch.zeros(max(blocks), device="cuda"))


def test_static_assert():
    tune_fill([64, 32], limit=32)


def test_saved_results():
    """The second autotuner would find the first one's choice on disk, and try nothing else."""
    options = {"cache_results": True} if "cache_results" in inspect.signature(triton.autotune).parameters else {}
    for _ in range(2):
        tried = []
        tune_fill([16, 32], limit=64, tried=tried, **options)
        if set(tried) != {16, 32}:
            raise RuntimeError(f"only {tried} were tried")


def test_six():
    tune_fill([2, 4, 8, 16, 32, 64], limit=128)


def test_only_one_of_six_is_valid():
    tune_fill([2, 4, 8, 16, 32, 64], limit=2)


def test_first_aborts(monkeypatch):
    """With eight warps on sm_90, this kernel aborts Triton 2.2 to 3.1."""
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "triggers")
    from test_triggers import rescaled_scores

    configs = [triton.Config({"D": 128}, num_warps=8), triton.Config({"D": 16}, num_warps=4)]
    tensors = [torch.zeros(256, 128, dtype=torch.float16, device="cuda") for _ in range(4)]
    triton.autotune(configs, key=[])(rescaled_scores)[(1,)](*tensors, 4, M=64)
