"""FlashAttention-2: softmax(q kᵀ / √size + bias) v, without ever storing the scores.

The forward pass walks over the keys with an online softmax: it keeps each row's largest score so far, and rescales
what it has summed whenever that grows. It saves each row's log-sum-exp, from which the backward pass recomputes the
weights P. With delta = rowsum(out * d_out):

    dv = Pᵀ d_out        dS = P * (d_out vᵀ - delta)        dq = dS k / √size        dk = dSᵀ q / √size
"""
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Optional

import torch
import triton
import triton.language as tl

from triton_compat.kernels.tiles import check_shapes, load_tile, store_tile


def flash_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bias: Optional[torch.Tensor] = None, causal: bool = False
) -> torch.Tensor:
    """Return the attention of q, k and v, which are (batch, heads, length, size).

    `bias` is a constant: (heads, length) for one value a key, or (heads, length, length) for one a query and key.
    """
    check_shapes(q, k, v)
    if bias is not None:
        _, heads, length, _ = q.shape
        if bias.shape not in ((heads, length), (heads, length, length)) or bias.requires_grad:
            raise ValueError("the bias must be (heads, length) or (heads, length, length), and need no gradient")
        bias = bias.contiguous()
    return _FlashAttention.apply(q.contiguous(), k.contiguous(), v.contiguous(), bias, causal)


def reference(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bias: Optional[torch.Tensor] = None, causal: bool = False
) -> torch.Tensor:
    scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
    if bias is not None:
        scores = scores + (bias[:, None, :] if bias.dim() == 2 else bias)
    if causal:
        position = torch.arange(q.shape[-2], device=q.device)
        scores = scores.masked_fill(position[None, :] > position[:, None], float("-inf"))
    return scores.softmax(-1) @ v


@triton.jit
def _scores(q, k, Bias, head, rows, columns, length, SCALE: tl.constexpr, CAUSAL: tl.constexpr, BIAS: tl.constexpr):
    """One tile of scores, with -inf where a key is hidden or past the end."""
    scores = tl.dot(q, tl.trans(k)) * SCALE
    if BIAS == "vector":
        bias = tl.load(Bias + head * length + columns, mask=columns < length, other=0.0)
        scores += bias.to(tl.float32)[None, :]
    if BIAS == "matrix":
        inside = (rows[:, None] < length) & (columns[None, :] < length)
        pointers = Bias + head * length * length + rows[:, None] * length + columns[None, :]
        scores += tl.load(pointers, mask=inside, other=0.0).to(tl.float32)
    visible = columns[None, :] < length
    if CAUSAL:
        visible = visible & (columns[None, :] <= rows[:, None])
    return tl.where(visible, scores, float("-inf"))


@triton.autotune(
    configs=[
        triton.Config({"BLOCK_Q": 128, "BLOCK_K": 64}, num_warps=8, num_stages=3),
        triton.Config({"BLOCK_Q": 64, "BLOCK_K": 64}, num_warps=4, num_stages=2),
    ],
    key=["length", "SIZE", "CAUSAL", "BIAS"],
)
@triton.jit
def flash_forward(
    Q, K, V, Bias, Out, Lse, heads, length,
    SIZE: tl.constexpr, SCALE: tl.constexpr, CAUSAL: tl.constexpr, BIAS: tl.constexpr,
    BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """One program for each block of queries of each sequence (a head of a batch entry)."""
    sequence = tl.program_id(1).to(tl.int64)
    offset = sequence * length * SIZE
    rows = tl.program_id(0) * BLOCK_Q + tl.arange(0, BLOCK_Q)
    features = tl.arange(0, SIZE)
    q = load_tile(Q + offset, rows, features, length, SIZE)

    # A finite start, so that a bias of -inf over a whole tile does not lead to inf - inf.
    maximum = tl.zeros([BLOCK_Q], dtype=tl.float32) - 1e30
    total = tl.zeros([BLOCK_Q], dtype=tl.float32)
    accumulator = tl.zeros([BLOCK_Q, SIZE], dtype=tl.float32)
    end = length
    if CAUSAL:
        end = tl.minimum((tl.program_id(0) + 1) * BLOCK_Q, length)
    for start in range(0, end, BLOCK_K):
        columns = start + tl.arange(0, BLOCK_K)
        k = load_tile(K + offset, columns, features, length, SIZE)
        v = load_tile(V + offset, columns, features, length, SIZE)
        scores = _scores(q, k, Bias, sequence % heads, rows, columns, length, SCALE, CAUSAL, BIAS)
        new_maximum = tl.maximum(maximum, tl.max(scores, 1))
        rescale = tl.exp(maximum - new_maximum)
        weights = tl.exp(scores - new_maximum[:, None])
        total = total * rescale + tl.sum(weights, 1)
        accumulator = accumulator * rescale[:, None]
        accumulator += tl.dot(weights.to(v.dtype), v)
        maximum = new_maximum

    store_tile(Out + offset, accumulator / total[:, None], rows, features, length, SIZE)
    tl.store(Lse + sequence * length + rows, maximum + tl.log(total), mask=rows < length)


@triton.jit
def flash_delta(Out, DOut, Delta, height, SIZE: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    features = tl.arange(0, SIZE)
    out = load_tile(Out, rows, features, height, SIZE).to(tl.float32)
    d_out = load_tile(DOut, rows, features, height, SIZE).to(tl.float32)
    tl.store(Delta + rows, tl.sum(out * d_out, 1), mask=rows < height)


@triton.jit
def _backward_of_key_block(
    Q, K, V, Bias, DOut, Lse, Delta, DQ, DK, DV, heads, length, first_key,
    SIZE: tl.constexpr, SCALE: tl.constexpr, CAUSAL: tl.constexpr, BIAS: tl.constexpr,
    BLOCK: tl.constexpr, ATOMIC: tl.constexpr,
):  # fmt: skip
    """Write dk and dv for one block of keys, and add its share to dq."""
    sequence = tl.program_id(1).to(tl.int64)
    offset = sequence * length * SIZE
    columns = first_key + tl.arange(0, BLOCK)
    features = tl.arange(0, SIZE)
    k = load_tile(K + offset, columns, features, length, SIZE)
    v = load_tile(V + offset, columns, features, length, SIZE)

    dk = tl.zeros([BLOCK, SIZE], dtype=tl.float32)
    dv = tl.zeros([BLOCK, SIZE], dtype=tl.float32)
    first_query = 0
    if CAUSAL:
        first_query = first_key
    for start in range(first_query, length, BLOCK):
        rows = start + tl.arange(0, BLOCK)
        q = load_tile(Q + offset, rows, features, length, SIZE)
        d_out = load_tile(DOut + offset, rows, features, length, SIZE)
        # An infinite log-sum-exp gives the rows past the end no weight.
        lse = tl.load(Lse + sequence * length + rows, mask=rows < length, other=float("inf"))
        delta = tl.load(Delta + sequence * length + rows, mask=rows < length, other=0.0)

        scores = _scores(q, k, Bias, sequence % heads, rows, columns, length, SCALE, CAUSAL, BIAS)
        weights = tl.exp(scores - lse[:, None])
        dv += tl.dot(tl.trans(weights.to(v.dtype)), d_out)
        d_weights = tl.dot(d_out, tl.trans(v))
        d_scores = (weights * (d_weights - delta[:, None]) * SCALE).to(q.dtype)
        dk += tl.dot(tl.trans(d_scores), q)
        dq = tl.dot(d_scores, k)
        if ATOMIC:
            tl.atomic_add(DQ + offset + rows[:, None] * SIZE + features[None, :], dq, mask=rows[:, None] < length)
        else:
            dq += load_tile(DQ + offset, rows, features, length, SIZE)
            store_tile(DQ + offset, dq, rows, features, length, SIZE)

    store_tile(DK + offset, dk, columns, features, length, SIZE)
    store_tile(DV + offset, dv, columns, features, length, SIZE)


@triton.autotune(
    configs=[
        triton.Config({"BLOCK": 64, "SEQUENCE_PARALLEL": True}, num_warps=4, num_stages=1),
        triton.Config({"BLOCK": 64, "SEQUENCE_PARALLEL": False}, num_warps=4, num_stages=1),
    ],
    key=["length", "SIZE", "CAUSAL", "BIAS"],
    reset_to_zero=["DQ"],  # each timed trial adds to it
)
@triton.jit
def flash_backward(
    Q, K, V, Bias, DOut, Lse, Delta, DQ, DK, DV, heads, length,
    SIZE: tl.constexpr, SCALE: tl.constexpr, CAUSAL: tl.constexpr, BIAS: tl.constexpr,
    BLOCK: tl.constexpr, SEQUENCE_PARALLEL: tl.constexpr,
):  # fmt: skip
    """Every block of keys adds to dq: from a program of its own with atomics, or in turn within one program."""
    if SEQUENCE_PARALLEL:
        _backward_of_key_block(
            Q, K, V, Bias, DOut, Lse, Delta, DQ, DK, DV, heads, length, tl.program_id(0) * BLOCK,
            SIZE, SCALE, CAUSAL, BIAS, BLOCK, ATOMIC=True,
        )  # fmt: skip
    else:
        for first_key in range(0, length, BLOCK):
            _backward_of_key_block(
                Q, K, V, Bias, DOut, Lse, Delta, DQ, DK, DV, heads, length, first_key,
                SIZE, SCALE, CAUSAL, BIAS, BLOCK, ATOMIC=False,
            )  # fmt: skip
            # The thread that next loads an element of dq need not be the one that stored it.
            tl.debug_barrier()


def _bias_kind(bias: Optional[torch.Tensor]) -> str:
    if bias is None:
        return "none"
    return "vector" if bias.dim() == 2 else "matrix"


class _FlashAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, bias, causal):
        batch, heads, length, size = q.shape
        out = torch.empty_like(q)
        lse = torch.empty(batch, heads, length, dtype=torch.float32, device=q.device)
        flash_forward[lambda config: (triton.cdiv(length, config["BLOCK_Q"]), batch * heads)](
            q, k, v, bias, out, lse, heads, length, size, size**-0.5, causal, _bias_kind(bias)
        )
        ctx.save_for_backward(q, k, v, bias, out, lse)
        ctx.causal = causal
        return out

    @staticmethod
    def backward(ctx, d_out):
        q, k, v, bias, out, lse = ctx.saved_tensors
        batch, heads, length, size = q.shape
        d_out = d_out.contiguous()
        delta = torch.empty_like(lse)
        flash_delta[(triton.cdiv(delta.numel(), 64),)](out, d_out, delta, delta.numel(), size, BLOCK=64)

        def grid(config):
            return triton.cdiv(length, config["BLOCK"]) if config["SEQUENCE_PARALLEL"] else 1, batch * heads

        dq, dk, dv = torch.zeros_like(q, dtype=torch.float32), torch.empty_like(k), torch.empty_like(v)
        flash_backward[grid](
            q, k, v, bias, d_out, lse, delta, dq, dk, dv, heads, length, size, size**-0.5, ctx.causal, _bias_kind(bias)
        )
        return dq.to(q.dtype), dk, dv, None, None
