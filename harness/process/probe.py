"""Makes trivial launches on a GPU. If they fail, the fault is the environment's, and no kernel is blamed for it."""

import torch

from triton_compat.harness import adapters, recorder
from triton_compat.harness.adapters import proof


def launch() -> None:
    assert recorder.job is not None
    proof.launch(recorder.job, hooked=adapters.is_hooked())


def warm_up() -> None:
    """Have torch load its kernels, cuBLAS and sympy. That takes seconds, for which no case should hold the GPU."""
    for dtype in (torch.float16, torch.float64):
        x = torch.ones(16, 16, dtype=dtype, device="cuda", requires_grad=True)
        y = (x @ x.T).masked_fill(x.tril() > 0, 0).softmax(-1).exp().cumsum(0).sort().values
        torch.autograd.grad(y, x, torch.ones_like(y))[0].nan_to_num().square().sum(0).double().norm().item()
