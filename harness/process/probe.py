"""One trivial launch. If it fails, the fault is the environment's, and no kernel is blamed for it."""

import importlib
from typing import TYPE_CHECKING, Any

import torch

from triton_compat.harness import recorder

assert recorder.job is not None
triton = importlib.import_module(recorder.job.triton_module)
tl = importlib.import_module(f"{recorder.job.triton_module}.language")

if TYPE_CHECKING:
    add_one: Any
else:

    @triton.jit
    def add_one(X):
        tl.store(X, tl.load(X) + 1)


def launch() -> None:
    value = torch.ones(1, device="cuda") * 2
    add_one[(1,)](value)
    if value.item() != 3:
        raise RuntimeError(f"a kernel that adds 1 to 2 gave {value.item()}")


def warm_up() -> None:
    """torch loads its kernels, cuBLAS and sympy at their first use, for seconds. Do it before taking the GPU lock."""
    for dtype in (torch.float16, torch.float64):
        x = torch.ones(16, 16, dtype=dtype, device="cuda", requires_grad=True)
        y = (x @ x.T).masked_fill(x.tril() > 0, 0).softmax(-1).exp().cumsum(0).sort().values
        torch.autograd.grad(y, x, torch.ones_like(y))[0].nan_to_num().square().sum(0).double().norm().item()
