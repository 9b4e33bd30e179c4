"""The Triton kernels of Mamba 2."""

# mypy: allow-untyped-defs, allow-untyped-calls, disable-error-code=import-not-found

import torch
import torch.nn.functional as F

from triton_compat.kernels.libraries.tools import check, only_module, tensors


def state_space(x, step, rate, b, c):
    """Compute the state space model as one masked attention, with one group."""
    fading = (step * rate).cumsum(1).transpose(1, 2)
    decay = (fading[..., :, None] - fading[..., None, :]).clamp(max=0).exp().tril()
    scores = torch.einsum("bqgn,bkgn->bgqk", c, b) * decay
    return torch.einsum("bhqk,bkhd->bqhd", scores, x * step[..., None])


def test_chunk_scan():
    scan = only_module("mamba_ssm.ops.triton.ssd_combined").mamba_chunk_scan_combined
    x, b, c = tensors("bf16", (1, 512, 4, 64), *[(1, 512, 1, 64)] * 2)
    step, rate = torch.rand(1, 512, 4, device="cuda") / 10, -torch.linspace(0.5, 2, 4, device="cuda")
    check(lambda *inputs: scan(*inputs, chunk_size=128), state_space, x, step, rate, b, c)


def test_gated_norm():
    norm = only_module("mamba_ssm.ops.triton.layernorm_gated").rmsnorm_fn

    def plain(x, weight, gate):
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight * F.silu(gate)

    inputs = tensors("bf16", (256, 2048), (2048,), (256, 2048))
    check(lambda x, weight, gate: norm(x, weight, None, gate), plain, *inputs)
