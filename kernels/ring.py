"""Ring attention: softmax attention over a sequence that is dealt out to several ranks.

Each rank keeps its queries, while the shards of keys and values travel round the ring. At each step the block kernel
folds the visiting shard into what the rank carries: each row's running maximum, its log-sum-exp, and an accumulator
that is scaled to that maximum. In the backward pass a shard's dk and dv travel with it.

The sequence is striped: token t belongs to rank t % ranks, so that a causal mask gives every rank the same work. A
query then sees the visiting keys up to its own local index, less the last if they come from a later rank.

Here all ranks are on one device. They are the first axis of each tensor and the last of the grid, and to roll a tensor
along that axis is to send it to the next rank.
"""
# mypy: allow-untyped-defs, allow-incomplete-defs

import torch
import triton
import triton.language as tl

from triton_compat.kernels.tiles import check_shapes, load_tile, store_tile


def ring_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, ranks: int, causal: bool = False) -> torch.Tensor:
    """Attend over q, k and v, which are (batch, heads, length, size), in the order of the whole sequence."""
    check_shapes(q, k, v)
    if ranks < 1 or q.shape[2] % ranks:
        raise ValueError(f"{q.shape[2]} tokens cannot be dealt evenly to {ranks} ranks")
    return _gather(_RingAttention.apply(_stripe(q, ranks), _stripe(k, ranks), _stripe(v, ranks), causal))


def reference(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False) -> torch.Tensor:
    scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
    if causal:
        scores = scores + torch.full_like(scores, float("-inf")).triu(1)
    return scores.softmax(-1) @ v


def _stripe(x: torch.Tensor, ranks: int) -> torch.Tensor:
    """Turn (batch, heads, length, size) into (ranks, batch, heads, length / ranks, size)."""
    batch, heads, length, size = x.shape
    return x.reshape(batch, heads, length // ranks, ranks, size).permute(3, 0, 1, 2, 4).contiguous()


def _gather(shards: torch.Tensor) -> torch.Tensor:
    return shards.permute(1, 2, 3, 0, 4).flatten(2, 3)


@triton.jit
def _first_row(length):
    """Where this program's shard starts, among the rows of all ranks and sequences."""
    return (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)).to(tl.int64) * length


@triton.jit
def _visible(queries, keys, owner, length, CAUSAL: tl.constexpr):
    """Whether this rank's queries see the keys of rank `owner`. Both are local indices, and broadcast."""
    visible = keys < length
    if CAUSAL:
        visible = visible & (keys + (owner > tl.program_id(2)).to(tl.int32) <= queries)
    return visible


@triton.autotune(
    configs=[
        triton.Config({"BLOCK_Q": 128, "BLOCK_K": 64}, num_warps=4, num_stages=1),
        triton.Config({"BLOCK_Q": 64, "BLOCK_K": 64}, num_warps=4, num_stages=2),
    ],
    key=["length", "SIZE", "CAUSAL"],
)
@triton.jit
def ring_forward(
    Q, K, V, Owners, Maximum, Lse, Accumulator, NewMaximum, NewLse, NewAccumulator, length,
    SIZE: tl.constexpr, SCALE: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """One step of the ring. It does not update in place, or each of the autotuner's trials would count as a step."""
    first = _first_row(length)
    owner = tl.load(Owners + tl.program_id(2))
    rows = tl.program_id(0) * BLOCK_Q + tl.arange(0, BLOCK_Q)
    features = tl.arange(0, SIZE)
    q = load_tile(Q + first * SIZE, rows, features, length, SIZE)
    maximum = tl.load(Maximum + first + rows, mask=rows < length, other=0.0)
    lse = tl.load(Lse + first + rows, mask=rows < length, other=0.0)
    accumulator = load_tile(Accumulator + first * SIZE, rows, features, length, SIZE)

    end = length
    if CAUSAL:
        end = tl.minimum((tl.program_id(0) + 1) * BLOCK_Q, length)
    for start in range(0, end, BLOCK_K):
        columns = start + tl.arange(0, BLOCK_K)
        k = load_tile(K + first * SIZE, columns, features, length, SIZE)
        v = load_tile(V + first * SIZE, columns, features, length, SIZE)
        visible = _visible(rows[:, None], columns[None, :], owner, length, CAUSAL)
        scores = tl.where(visible, tl.dot(q, tl.trans(k)) * SCALE, float("-inf"))
        # Finite even where a row sees nothing: the first tile is of the rank's own shard, whose first key all see.
        new_maximum = tl.maximum(maximum, tl.max(scores, 1))
        weights = tl.exp(scores - new_maximum[:, None])
        lse = new_maximum + tl.log(tl.exp(lse - new_maximum) + tl.sum(weights, 1))
        accumulator = accumulator * tl.exp(maximum - new_maximum)[:, None]
        accumulator += tl.dot(weights.to(v.dtype), v)
        maximum = new_maximum

    tl.store(NewMaximum + first + rows, maximum, mask=rows < length)
    tl.store(NewLse + first + rows, lse, mask=rows < length)
    store_tile(NewAccumulator + first * SIZE, accumulator, rows, features, length, SIZE)


@triton.jit
def ring_backward_queries(
    Q, K, V, Owners, DOut, Lse, Delta, DQ, length,
    SIZE: tl.constexpr, SCALE: tl.constexpr, CAUSAL: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """What the visiting shard adds to dq, for one block of queries. `Lse` is that of the whole ring."""
    first = _first_row(length)
    owner = tl.load(Owners + tl.program_id(2))
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    features = tl.arange(0, SIZE)
    q = load_tile(Q + first * SIZE, rows, features, length, SIZE)
    d_out = load_tile(DOut + first * SIZE, rows, features, length, SIZE)
    lse = tl.load(Lse + first + rows, mask=rows < length, other=0.0)
    delta = tl.load(Delta + first + rows, mask=rows < length, other=0.0)

    dq = tl.zeros([BLOCK, SIZE], dtype=tl.float32)
    end = length
    if CAUSAL:
        end = (tl.program_id(0) + 1) * BLOCK
    for start in range(0, end, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        k = load_tile(K + first * SIZE, columns, features, length, SIZE)
        v = load_tile(V + first * SIZE, columns, features, length, SIZE)
        visible = _visible(rows[:, None], columns[None, :], owner, length, CAUSAL)
        weights = tl.where(visible, tl.exp(tl.dot(q, tl.trans(k)) * SCALE - lse[:, None]), 0.0)
        d_scores = weights * (tl.dot(d_out, tl.trans(v)) - delta[:, None])
        dq += tl.dot(d_scores.to(k.dtype), k)

    store_tile(DQ + first * SIZE, dq * SCALE, rows, features, length, SIZE)


@triton.jit
def ring_backward_keys(
    Q, K, V, Owners, DOut, Lse, Delta, DK, DV, length,
    SIZE: tl.constexpr, SCALE: tl.constexpr, CAUSAL: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """What this rank's queries add to dk and dv, for one block of keys. Its tiles of scores are keys by queries."""
    first = _first_row(length)
    owner = tl.load(Owners + tl.program_id(2))
    keys = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    features = tl.arange(0, SIZE)
    k = load_tile(K + first * SIZE, keys, features, length, SIZE)
    v = load_tile(V + first * SIZE, keys, features, length, SIZE)

    dk = tl.zeros([BLOCK, SIZE], dtype=tl.float32)
    dv = tl.zeros([BLOCK, SIZE], dtype=tl.float32)
    first_query = 0
    if CAUSAL:
        first_query = tl.program_id(0) * BLOCK
    for start in range(first_query, length, BLOCK):
        queries = start + tl.arange(0, BLOCK)
        q = load_tile(Q + first * SIZE, queries, features, length, SIZE)
        d_out = load_tile(DOut + first * SIZE, queries, features, length, SIZE)
        lse = tl.load(Lse + first + queries, mask=queries < length, other=0.0)
        delta = tl.load(Delta + first + queries, mask=queries < length, other=0.0)
        visible = _visible(queries[None, :], keys[:, None], owner, length, CAUSAL)
        weights = tl.where(visible, tl.exp(tl.dot(k, tl.trans(q)) * SCALE - lse[None, :]), 0.0)
        dv += tl.dot(weights.to(v.dtype), d_out)
        d_scores = weights * (tl.dot(v, tl.trans(d_out)) - delta[None, :])
        dk += tl.dot(d_scores.to(q.dtype), q)

    store_tile(DK + first * SIZE, dk * SCALE, keys, features, length, SIZE)
    store_tile(DV + first * SIZE, dv, keys, features, length, SIZE)


def _send_on(*tensors: torch.Tensor) -> list[torch.Tensor]:
    return [tensor.roll(1, 0) for tensor in tensors]


class _RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, own_k, own_v, causal):
        ranks, batch, heads, length, size = q.shape
        k, v, owners = own_k, own_v, torch.arange(ranks, dtype=torch.int32, device=q.device)
        maximum = torch.full(q.shape[:-1], float("-inf"), dtype=torch.float32, device=q.device)
        carried = [maximum, maximum.clone(), torch.zeros_like(q, dtype=torch.float32)]
        for _ in range(ranks):
            updated = [torch.empty_like(tensor) for tensor in carried]
            ring_forward[lambda config: (triton.cdiv(length, config["BLOCK_Q"]), batch * heads, ranks)](
                q, k, v, owners, *carried, *updated, length, size, size**-0.5, causal
            )
            carried = updated
            k, v, owners = _send_on(k, v, owners)

        maximum, lse, accumulator = carried
        out = (accumulator * torch.exp(maximum - lse)[..., None]).to(q.dtype)
        ctx.save_for_backward(q, own_k, own_v, out, lse)
        ctx.causal = causal
        return out

    @staticmethod
    def backward(ctx, d_out):
        q, k, v, out, lse = ctx.saved_tensors
        ranks, batch, heads, length, size = q.shape
        d_out = d_out.contiguous()
        delta = (out.float() * d_out.float()).sum(-1)
        owners = torch.arange(ranks, dtype=torch.int32, device=q.device)
        dq, dk, dv = [torch.zeros_like(x, dtype=torch.float32) for x in (q, k, v)]
        block = 64
        grid = (triton.cdiv(length, block), batch * heads, ranks)
        constants = (size, size**-0.5, ctx.causal, block)
        for _ in range(ranks):
            step_dq, step_dk, step_dv = torch.empty_like(dq), torch.empty_like(dk), torch.empty_like(dv)
            inputs = (q, k, v, owners, d_out, lse, delta)
            ring_backward_queries[grid](*inputs, step_dq, length, *constants, num_stages=2)
            ring_backward_keys[grid](*inputs, step_dk, step_dv, length, *constants, num_stages=2)
            dq = dq + step_dq
            k, v, owners, dk, dv = _send_on(k, v, owners, dk + step_dk, dv + step_dv)
        # After a whole turn, dk and dv are back with their owners.
        return dq.to(q.dtype), dk.to(k.dtype), dv.to(v.dtype), None
