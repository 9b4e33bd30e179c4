"""Flash attention's cases. A length of 150 ends in a part of a block; 256 does not, and is specialised as aligned."""
# mypy: allow-untyped-defs, allow-untyped-calls

from functools import partial

import pytest
import torch

from triton_compat.kernels import inputs
from triton_compat.kernels.flash import flash_attention, reference
from triton_compat.kernels.selection import cases


def both(mask):
    return [partial(function, causal=mask == "causal") for function in (flash_attention, reference)]


@cases(
    "mask, dtype, size, length",
    default=["causal-fp16-d64-n150", "unmasked-bf16-d64-n256"],
    full=["causal-bf16-d32-n256", "unmasked-fp16-d32-n150", "causal-bf16-d128-n150", "unmasked-fp16-d128-n256"],
)
def test_eager(compare, compat_seed, mask, dtype, size, length):
    compare(*both(mask), *inputs.qkv(compat_seed, dtype, size, length))


@cases(
    "kind, mask, dtype, size, length",
    default=["matrix-unmasked-fp16-d64-n256"],
    full=["vector-causal-fp16-d64-n150", "vector-causal-bf16-d128-n256", "matrix-causal-bf16-d128-n256",
          "matrix-unmasked-bf16-d32-n150"],
)  # fmt: skip
def test_alibi(compare, compat_seed, kind, mask, dtype, size, length):
    bias = inputs.alibi_vector(dtype, length) if kind == "vector" else inputs.alibi_matrix(dtype, length)
    compare(*both(mask), *inputs.qkv(compat_seed, dtype, size, length), bias)


# No length is a multiple of 16, so all share the binaries of test_eager[causal-fp16-d64-n150].
@cases("length", default=["n33", "n129", "n513"], full=["n65", "n257", "n1025"])
def test_length(compare, compat_seed, length):
    compare(*both("causal"), *inputs.qkv(compat_seed, "fp16", 64, length, batch=1), sequence_length=length)


# With torch 2.11 and Triton 3.2.0's own ptxas this is flaky: Inductor resets the wrong tensor for `reset_to_zero`
# if an argument before it is None.
@pytest.mark.needs_inductor
@cases("mask, dtype, size, length", default=["causal-fp16-d64-n150"], full=["unmasked-bf16-d64-n256"])
def test_torch_compile(compare, compat_seed, mask, dtype, size, length):
    kernel, plain = both(mask)
    compare(
        torch.compile(lambda q, k, v: kernel(q, k, v), fullgraph=True),
        plain,
        *inputs.qkv(compat_seed, dtype, size, length),
    )
