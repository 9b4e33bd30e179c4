"""Fused-chunk linear attention: a recurrence over a (size, size) state, taken a chunk of tokens at a time.

    state[t] = state[t - 1] + k[t]ᵀ v[t]        out[t] = q[t] state[t] / √size

Within a chunk the sum is a masked product; between chunks the state stays in registers, and never goes to memory. To
fit there it is cut into tiles, one for each program. A program sees only its block of the key features, so its output
is partial, and the partial outputs are summed afterwards. So are dq and dk, over the blocks of value features.
"""
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Optional

import torch
import triton
import triton.language as tl

from triton_compat.kernels.tiles import check_shapes, load_tile, store_tile

_LARGEST_TILE = 64  # not tuned: it sets the number of partial outputs
_CONFIGS = [
    triton.Config({"CHUNK": 64}, num_warps=4, num_stages=1),
    triton.Config({"CHUNK": 32}, num_warps=4, num_stages=2),
]


def fused_chunk_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, initial_state: Optional[torch.Tensor] = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the output and the final state.

    q, k and v are (batch, heads, length, size). The states are (batch, heads, size, size), in float32.
    """
    check_shapes(q, k, v)
    batch, heads, _, size = q.shape
    if initial_state is None:
        initial_state = torch.zeros(batch, heads, size, size, device=q.device)
    if initial_state.shape != (batch, heads, size, size):
        raise ValueError(f"the initial state must be {(batch, heads, size, size)}, not {initial_state.shape}")
    return _FusedChunk.apply(q.contiguous(), k.contiguous(), v.contiguous(), initial_state.float().contiguous())


def reference(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, initial_state: Optional[torch.Tensor] = None
) -> tuple[torch.Tensor, torch.Tensor]:
    out = (q @ k.transpose(-1, -2)).tril() @ v
    final_state = (k.transpose(-1, -2) @ v).to(torch.promote_types(q.dtype, torch.float32))
    if initial_state is not None:
        out = out + q @ initial_state.to(q.dtype)
        final_state = final_state + initial_state
    return out * q.shape[-1] ** -0.5, final_state


@triton.jit
def _partial_offset(block, length, SIZE: tl.constexpr):
    """Where this program's sequence starts in a (blocks, batch, heads, length, size) tensor of partial results."""
    return (block * tl.num_programs(0) + tl.program_id(0)).to(tl.int64) * length * SIZE


@triton.autotune(configs=_CONFIGS, key=["length", "SIZE"])
@triton.jit
def fused_chunk_forward(
    Q, K, V, Initial, PartialOut, Final, length,
    SIZE: tl.constexpr, SCALE: tl.constexpr, TILE: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """The grid is sequences by blocks of key features by blocks of value features."""
    sequence = tl.program_id(0).to(tl.int64)
    offset = sequence * length * SIZE
    key_features = tl.program_id(1) * TILE + tl.arange(0, TILE)
    value_features = tl.program_id(2) * TILE + tl.arange(0, TILE)
    Out = PartialOut + _partial_offset(tl.program_id(1), length, SIZE)
    causal = tl.arange(0, CHUNK)[:, None] >= tl.arange(0, CHUNK)[None, :]

    state = load_tile(Initial + sequence * SIZE * SIZE, key_features, value_features, SIZE, SIZE)
    for start in range(0, length, CHUNK):
        rows = start + tl.arange(0, CHUNK)
        q = load_tile(Q + offset, rows, key_features, length, SIZE)
        k = load_tile(K + offset, rows, key_features, length, SIZE)
        v = load_tile(V + offset, rows, value_features, length, SIZE)
        scores = tl.where(causal, tl.dot(q, tl.trans(k)), 0.0)
        out = tl.dot(scores.to(v.dtype), v) + tl.dot(q, state.to(q.dtype))
        store_tile(Out, out * SCALE, rows, value_features, length, SIZE)
        state += tl.dot(tl.trans(k), v)
    store_tile(Final + sequence * SIZE * SIZE, state, key_features, value_features, SIZE, SIZE)


@triton.autotune(configs=_CONFIGS, key=["length", "SIZE"])
@triton.jit
def fused_chunk_backward(
    Q, K, V, Initial, DOut, DFinal, PartialDQ, PartialDK, PartialDV, DInitial, length,
    SIZE: tl.constexpr, SCALE: tl.constexpr, TILE: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """dq needs the state, rebuilt from the start. dk and dv need the state's gradient, built from the end."""
    sequence = tl.program_id(0).to(tl.int64)
    offset = sequence * length * SIZE
    state_offset = sequence * SIZE * SIZE
    key_features = tl.program_id(1) * TILE + tl.arange(0, TILE)
    value_features = tl.program_id(2) * TILE + tl.arange(0, TILE)
    DQ = PartialDQ + _partial_offset(tl.program_id(2), length, SIZE)
    DK = PartialDK + _partial_offset(tl.program_id(2), length, SIZE)
    DV = PartialDV + _partial_offset(tl.program_id(1), length, SIZE)
    within = tl.arange(0, CHUNK)
    chunks = tl.cdiv(length, CHUNK)

    state = load_tile(Initial + state_offset, key_features, value_features, SIZE, SIZE)
    for chunk in range(chunks):
        rows = chunk * CHUNK + within
        k = load_tile(K + offset, rows, key_features, length, SIZE)
        v = load_tile(V + offset, rows, value_features, length, SIZE)
        d_out = load_tile(DOut + offset, rows, value_features, length, SIZE)
        d_scores = tl.where(within[:, None] >= within[None, :], tl.dot(d_out, tl.trans(v)), 0.0)
        dq = tl.dot(d_scores.to(k.dtype), k) + tl.dot(d_out, tl.trans(state.to(k.dtype)))
        store_tile(DQ, dq * SCALE, rows, key_features, length, SIZE)
        state += tl.dot(tl.trans(k), v)

    # Here the tiles of scores are keys by queries, and SCALE is left out until the stores.
    d_state = load_tile(DFinal + state_offset, key_features, value_features, SIZE, SIZE) / SCALE
    for done in range(chunks):
        rows = (chunks - 1 - done) * CHUNK + within
        q = load_tile(Q + offset, rows, key_features, length, SIZE)
        k = load_tile(K + offset, rows, key_features, length, SIZE)
        v = load_tile(V + offset, rows, value_features, length, SIZE)
        d_out = load_tile(DOut + offset, rows, value_features, length, SIZE)
        scores = tl.where(within[:, None] <= within[None, :], tl.dot(k, tl.trans(q)), 0.0)
        d_scores = tl.where(within[:, None] <= within[None, :], tl.dot(v, tl.trans(d_out)), 0.0)
        rounded = d_state.to(k.dtype)
        dk = tl.dot(d_scores.to(q.dtype), q) + tl.dot(v, tl.trans(rounded))
        dv = tl.dot(scores.to(q.dtype), d_out) + tl.dot(k, rounded)
        store_tile(DK, dk * SCALE, rows, key_features, length, SIZE)
        store_tile(DV, dv * SCALE, rows, value_features, length, SIZE)
        d_state += tl.dot(tl.trans(q), d_out)
    store_tile(DInitial + state_offset, d_state * SCALE, key_features, value_features, SIZE, SIZE)


class _FusedChunk(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, initial):
        batch, heads, length, size = q.shape
        tile = min(size, _LARGEST_TILE)
        blocks = size // tile
        partial_out = torch.empty(blocks, *q.shape, dtype=torch.float32, device=q.device)
        final = torch.empty_like(initial)
        fused_chunk_forward[(batch * heads, blocks, blocks)](
            q, k, v, initial, partial_out, final, length, size, size**-0.5, tile
        )
        ctx.save_for_backward(q, k, v, initial)
        return partial_out.sum(0).to(q.dtype), final

    @staticmethod
    def backward(ctx, d_out, d_final):
        q, k, v, initial = ctx.saved_tensors
        batch, heads, length, size = q.shape
        tile = min(size, _LARGEST_TILE)
        blocks = size // tile
        d_out, d_final = d_out.contiguous(), d_final.contiguous()
        partials = [torch.empty(blocks, *x.shape, dtype=torch.float32, device=x.device) for x in (q, k, v)]
        d_initial = torch.empty_like(initial)
        fused_chunk_backward[(batch * heads, blocks, blocks)](
            q, k, v, initial, d_out, d_final, *partials, d_initial, length, size, size**-0.5, tile
        )
        dq, dk, dv = [partial.sum(0).to(q.dtype) for partial in partials]
        return dq, dk, dv, d_initial
