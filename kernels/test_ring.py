"""Ring attention's cases. Each rank's shard is longer than a block of keys."""
# mypy: allow-untyped-defs, allow-untyped-calls

from functools import partial

import pytest
import torch

from triton_compat.kernels import inputs
from triton_compat.kernels.ring import reference, ring_attention
from triton_compat.kernels.selection import cases


def both(mask, ranks):
    causal = mask == "causal"
    return partial(ring_attention, ranks=ranks, causal=causal), partial(reference, causal=causal)


@cases(
    "mask, dtype, size, length, ranks",
    default=["causal-fp16-d64-n240-r3"],
    full=["causal-bf16-d128-n576-r4", "unmasked-bf16-d64-n300-r2", "causal-fp16-d32-n300-r3"],
)
def test_eager(compare, compat_seed, mask, dtype, size, length, ranks):
    compare(*both(mask, ranks), *inputs.qkv(compat_seed, dtype, size, length, batch=1))


@pytest.mark.needs_inductor
@cases("mask, dtype, size, length, ranks", default=["causal-fp16-d64-n160-r2"], full=[])
def test_torch_compile(compare, compat_seed, mask, dtype, size, length, ranks):
    kernel, plain = both(mask, ranks)
    compare(
        torch.compile(lambda q, k, v: kernel(q, k, v), fullgraph=True),
        plain,
        *inputs.qkv(compat_seed, dtype, size, length, batch=1),
    )
