"""Lightning attention: causal linear attention whose past fades at a rate of each head's own.

    out[t] = sum over s <= t of  exp(-slope (t - s)) (q[t] . k[s]) v[s]

The sum splits at the start of t's block. The intra-block kernels take the keys inside it, as a small masked product,
all blocks at once. The inter-block kernels walk along the sequence and add the earlier keys, which they keep as one
(size, size) state: the sum of k[s]ᵀ v[s], faded up to the end of the previous block.
"""
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl

from triton_compat.kernels.tiles import check_shapes, load_tile, store_tile

_BLOCK = 64  # not tuned: the intra-block and inter-block kernels must split the sequence alike


def lightning_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, slopes: torch.Tensor) -> torch.Tensor:
    """Attend over q, k and v of (batch, heads, length, size). `slopes` is constant, (heads,), and not negative."""
    check_shapes(q, k, v)
    if slopes.shape != (q.shape[1],) or slopes.requires_grad:
        raise ValueError("the slopes must be (heads,), and need no gradient")
    return _LightningAttention.apply(q.contiguous(), k.contiguous(), v.contiguous(), slopes.float().contiguous())


def reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, slopes: torch.Tensor) -> torch.Tensor:
    position = torch.arange(q.shape[-2], device=q.device)
    distance = (position[:, None] - position[None, :]).abs()
    decay = torch.exp(-slopes[:, None, None] * distance).tril()
    return (q @ k.transpose(-1, -2) * decay.to(q.dtype)) @ v


@triton.jit
def _decay_within(slope, BLOCK: tl.constexpr):
    """The weight of each key of a block for each query of the same block."""
    distance = tl.arange(0, BLOCK)[:, None] - tl.arange(0, BLOCK)[None, :]
    return tl.exp(tl.where(distance >= 0, -slope * distance.to(tl.float32), float("-inf")))


@triton.jit
def _decays_across(slope, BLOCK: tl.constexpr):
    """The fading from the previous block's end to each query, from each key to its block's end, and over a block."""
    steps = (tl.arange(0, BLOCK) + 1).to(tl.float32)[:, None]
    return tl.exp(-slope * steps), tl.exp(slope * (steps - BLOCK)), tl.exp(-slope * BLOCK)


@triton.jit
def lightning_intra_forward(Q, K, V, Slopes, Intra, heads, length, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    sequence = tl.program_id(1).to(tl.int64)
    offset = sequence * length * SIZE
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    features = tl.arange(0, SIZE)
    q = load_tile(Q + offset, rows, features, length, SIZE)
    k = load_tile(K + offset, rows, features, length, SIZE)
    v = load_tile(V + offset, rows, features, length, SIZE)
    scores = tl.dot(q, tl.trans(k)) * _decay_within(tl.load(Slopes + sequence % heads), BLOCK)
    store_tile(Intra + offset, tl.dot(scores.to(v.dtype), v), rows, features, length, SIZE)


@triton.autotune(
    configs=[
        triton.Config({"SPLIT": 1}, num_warps=4, num_stages=2),
        triton.Config({"SPLIT": 2}, num_warps=4, num_stages=3),
    ],
    key=["length", "SIZE"],
)
@triton.jit
def lightning_inter_forward(
    Q, K, V, Slopes, Intra, Out, heads, length, SIZE: tl.constexpr, BLOCK: tl.constexpr, SPLIT: tl.constexpr
):
    """SPLIT programs share a sequence, each with its part of v's features."""
    sequence = tl.program_id(1).to(tl.int64)
    offset = sequence * length * SIZE
    features = tl.arange(0, SIZE)
    part = tl.program_id(0) * (SIZE // SPLIT) + tl.arange(0, SIZE // SPLIT)
    query_decay, key_decay, block_decay = _decays_across(tl.load(Slopes + sequence % heads), BLOCK)

    state = tl.zeros([SIZE, SIZE // SPLIT], dtype=tl.float32)
    for start in range(0, length, BLOCK):
        rows = start + tl.arange(0, BLOCK)
        q = load_tile(Q + offset, rows, features, length, SIZE)
        k = load_tile(K + offset, rows, features, length, SIZE)
        v = load_tile(V + offset, rows, part, length, SIZE)
        out = tl.dot(q, state.to(q.dtype)) * query_decay + load_tile(Intra + offset, rows, part, length, SIZE)
        store_tile(Out + offset, out, rows, part, length, SIZE)
        state = state * block_decay + tl.dot(tl.trans(k), (v * key_decay).to(k.dtype))


@triton.jit
def lightning_intra_backward(
    Q, K, V, Slopes, DOut, IntraDQ, IntraDK, IntraDV, heads, length, SIZE: tl.constexpr, BLOCK: tl.constexpr
):
    sequence = tl.program_id(1).to(tl.int64)
    offset = sequence * length * SIZE
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    features = tl.arange(0, SIZE)
    q = load_tile(Q + offset, rows, features, length, SIZE)
    k = load_tile(K + offset, rows, features, length, SIZE)
    v = load_tile(V + offset, rows, features, length, SIZE)
    d_out = load_tile(DOut + offset, rows, features, length, SIZE)
    decay = _decay_within(tl.load(Slopes + sequence % heads), BLOCK)

    scores = (tl.dot(q, tl.trans(k)) * decay).to(q.dtype)
    d_scores = (tl.dot(d_out, tl.trans(v)) * decay).to(q.dtype)
    store_tile(IntraDQ + offset, tl.dot(d_scores, k), rows, features, length, SIZE)
    store_tile(IntraDK + offset, tl.dot(tl.trans(d_scores), q), rows, features, length, SIZE)
    store_tile(IntraDV + offset, tl.dot(tl.trans(scores), d_out), rows, features, length, SIZE)


@triton.autotune(
    configs=[triton.Config({}, num_warps=4, num_stages=1), triton.Config({}, num_warps=4, num_stages=2)],
    key=["length", "SIZE"],
)
@triton.jit
def lightning_inter_backward(
    Q, K, V, Slopes, DOut, IntraDQ, IntraDK, IntraDV, DQ, DK, DV, heads, length,
    SIZE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """dq needs the state, rebuilt from the start. dk and dv need the state's gradient, built from the end."""
    sequence = tl.program_id(0).to(tl.int64)
    offset = sequence * length * SIZE
    features = tl.arange(0, SIZE)
    query_decay, key_decay, block_decay = _decays_across(tl.load(Slopes + sequence % heads), BLOCK)
    blocks = tl.cdiv(length, BLOCK)

    transposed_state = tl.zeros([SIZE, SIZE], dtype=tl.float32)
    for block in range(blocks):
        rows = block * BLOCK + tl.arange(0, BLOCK)
        k = load_tile(K + offset, rows, features, length, SIZE)
        v = load_tile(V + offset, rows, features, length, SIZE)
        d_out = load_tile(DOut + offset, rows, features, length, SIZE)
        dq = tl.dot(d_out, transposed_state.to(k.dtype)) * query_decay
        dq += load_tile(IntraDQ + offset, rows, features, length, SIZE)
        store_tile(DQ + offset, dq, rows, features, length, SIZE)
        transposed_state = transposed_state * block_decay + tl.dot(tl.trans(v), (k * key_decay).to(v.dtype))

    d_state = tl.zeros([SIZE, SIZE], dtype=tl.float32)
    for done in range(blocks):
        rows = (blocks - 1 - done) * BLOCK + tl.arange(0, BLOCK)
        q = load_tile(Q + offset, rows, features, length, SIZE)
        k = load_tile(K + offset, rows, features, length, SIZE)
        v = load_tile(V + offset, rows, features, length, SIZE)
        d_out = load_tile(DOut + offset, rows, features, length, SIZE)
        rounded = d_state.to(k.dtype)
        dk = tl.dot(v, tl.trans(rounded)) * key_decay + load_tile(IntraDK + offset, rows, features, length, SIZE)
        dv = tl.dot(k, rounded) * key_decay + load_tile(IntraDV + offset, rows, features, length, SIZE)
        store_tile(DK + offset, dk, rows, features, length, SIZE)
        store_tile(DV + offset, dv, rows, features, length, SIZE)
        d_state = d_state * block_decay + tl.dot(tl.trans(q), (d_out * query_decay).to(q.dtype))


class _LightningAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, slopes):
        batch, heads, length, size = q.shape
        intra, out = torch.empty_like(q, dtype=torch.float32), torch.empty_like(q)
        lightning_intra_forward[(triton.cdiv(length, _BLOCK), batch * heads)](
            q, k, v, slopes, intra, heads, length, size, _BLOCK
        )
        lightning_inter_forward[lambda config: (config["SPLIT"], batch * heads)](
            q, k, v, slopes, intra, out, heads, length, size, _BLOCK
        )
        ctx.save_for_backward(q, k, v, slopes)
        return out

    @staticmethod
    def backward(ctx, d_out):
        q, k, v, slopes = ctx.saved_tensors
        batch, heads, length, size = q.shape
        d_out = d_out.contiguous()
        intra = [torch.empty_like(x, dtype=torch.float32) for x in (q, k, v)]
        dq, dk, dv = torch.empty_like(q), torch.empty_like(k), torch.empty_like(v)
        lightning_intra_backward[(triton.cdiv(length, _BLOCK), batch * heads)](
            q, k, v, slopes, d_out, *intra, heads, length, size, _BLOCK
        )
        lightning_inter_backward[(batch * heads,)](
            q, k, v, slopes, d_out, *intra, dq, dk, dv, heads, length, size, _BLOCK
        )
        return dq, dk, dv, None
