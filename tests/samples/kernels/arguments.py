"""Calls of the built-in kernels that their default cases do not make. Run it with TRITON_INTERPRET=1."""

import pytest
import torch
import triton

from triton_compat.kernels import flash, fused_chunk, lightning, ring

for module in (flash, fused_chunk, lightning, ring):  # tuning would need a GPU's timer
    for kernel in vars(module).values():
        if isinstance(kernel, triton.runtime.Autotuner):
            kernel.configs = kernel.configs[-1:]

torch.manual_seed(0)
# (batch, length, heads, size) in memory, as a projection leaves them.
q, k, v = (torch.randn(1, 66, 2, 32).transpose(1, 2).requires_grad_() for _ in range(3))


def agree(kernel, reference, *others):
    ours, theirs = kernel(q, k, v, *others), reference(q, k, v, *others)
    results = [(out, *torch.autograd.grad(out.sum(), (q, k, v))) for out in (ours, theirs)]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


padding = torch.randn(2, 66)
padding[:, :64] = float("-inf")  # a whole tile of keys is hidden
agree(flash.flash_attention, flash.reference, padding)
agree(flash.flash_attention, flash.reference, torch.randn(2, 66, 66).mT, True)
agree(lightning.lightning_attention, lightning.reference, torch.tensor([0.0, 50.0]))
agree(lambda *x: ring.ring_attention(*x, 2), ring.reference)
agree(lambda *x: fused_chunk.fused_chunk_attention(*x)[0], lambda *x: fused_chunk.reference(*x)[0])

for message, function, *arguments in [
    ("one shape", flash.flash_attention, q, k[:, :, :33], v),
    ("head size", flash.flash_attention, q[..., :24], k[..., :24], v[..., :24]),
    ("bias must be", flash.flash_attention, q, k, v, torch.zeros(66)),
    ("no gradient", flash.flash_attention, q, k, v, torch.zeros(2, 66, requires_grad=True)),
    ("slopes must be", lightning.lightning_attention, q, k, v, torch.ones(3)),
    ("evenly", ring.ring_attention, q, k, v, 4),
    ("initial state must be", fused_chunk.fused_chunk_attention, q, k, v, torch.zeros(32, 32)),
]:
    with pytest.raises(ValueError, match=message):
        function(*arguments)
