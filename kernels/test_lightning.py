"""Lightning attention's cases. One head forgets within a block, and the other remembers the whole sequence."""
# mypy: allow-untyped-defs

import pytest
import torch

from triton_compat.kernels import inputs
from triton_compat.kernels.lightning import lightning_attention, reference
from triton_compat.kernels.selection import cases


@cases("dtype, size, length", default=["fp16-d64-n208"], full=["bf16-d64-n150", "fp16-d32-n150", "bf16-d128-n256"])
def test_eager(compare, compat_seed, dtype, size, length):
    compare(lightning_attention, reference, *inputs.qkv(compat_seed, dtype, size, length), inputs.slopes())


@pytest.mark.needs_inductor
@cases("dtype, size, length", default=["fp16-d64-n208"], full=["bf16-d64-n150"])
def test_torch_compile(compare, compat_seed, dtype, size, length):
    compare(
        torch.compile(lightning_attention, fullgraph=True),
        reference,
        *inputs.qkv(compat_seed, dtype, size, length),
        inputs.slopes(),
    )
