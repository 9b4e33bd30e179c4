"""Fused-chunk attention's cases. A head of 128 features is split over programs, and its outputs are partial."""
# mypy: allow-untyped-defs, allow-untyped-calls

import pytest
import torch

from triton_compat.kernels import inputs
from triton_compat.kernels.fused_chunk import fused_chunk_attention, reference
from triton_compat.kernels.selection import cases

NAMES = ["out", "final_state"]


def qkv_and_state(seed, dtype, size, length):
    (state,) = inputs.normal(seed ^ 1, "fp32", (1, inputs.HEADS, size, size))
    return [*inputs.qkv(seed, dtype, size, length, batch=1), state]


@cases(
    "dtype, size, length",
    default=["fp16-d128-n150"],
    full=["fp16-d64-n256", "bf16-d64-n150", "bf16-d128-n256", "fp32-d64-n150", "fp32-d128-n256"],
)
def test_eager(compare, compat_seed, dtype, size, length):
    compare(fused_chunk_attention, reference, *qkv_and_state(compat_seed, dtype, size, length), names=NAMES)


# No length is a multiple of 16, so all share the binaries of test_eager[fp16-d128-n150].
@cases("length", default=[], full=["n33", "n129", "n513", "n1025"])
def test_length(compare, compat_seed, length):
    tensors = inputs.qkv(compat_seed, "fp16", 128, length, batch=1)
    compare(fused_chunk_attention, reference, *tensors, names=NAMES, sequence_length=length)


# The fp32 case is wrong with torch 2.11, which hands zeros to the backward pass of a function that ends in a `.to()`
# that changes nothing: https://github.com/pytorch/pytorch/issues/180642
@pytest.mark.needs_inductor
@cases("dtype, size, length", default=["fp16-d128-n150"], full=["bf16-d64-n150", "fp32-d128-n256"])
def test_torch_compile(compare, compat_seed, dtype, size, length):
    compare(
        torch.compile(fused_chunk_attention, fullgraph=True),
        reference,
        *qkv_and_state(compat_seed, dtype, size, length),
        names=NAMES,
    )
