"""The built-in kernels on the least that takes them past one block, since the interpreter is slow."""

from functools import partial

import pytest

from triton_compat.kernels import flash, fused_chunk, inputs, lightning, ring


@pytest.fixture
def qkv(compat_seed):
    return lambda length, size=32: inputs.normal(compat_seed, "fp16", *[(1, 1, length, size)] * 3)


def test_flash(compare, qkv):
    compare(flash.flash_attention, flash.reference, *qkv(70), inputs.alibi_matrix("fp16", 70)[:1], True)


def test_lightning(compare, qkv):
    compare(lightning.lightning_attention, lightning.reference, *qkv(70), inputs.slopes()[1:])


def test_ring(compare, qkv):
    compare(partial(ring.ring_attention, ranks=2, causal=True), partial(ring.reference, causal=True), *qkv(132))


def test_fused_chunk(compare, compat_seed, qkv):
    state = inputs.normal(compat_seed ^ 1, "fp32", (1, 1, 128, 128))
    compare(fused_chunk.fused_chunk_attention, fused_chunk.reference, *qkv(66, 128), *state)
