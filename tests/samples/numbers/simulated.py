"""Kernels simulated in torch, rounding where a GPU kernel does: right ones, and ones with a planted fault.

Each scenario takes a dtype and gives `(kernel, reference, inputs)`. `calibrate.py` puts them through `compare`.
"""

from functools import partial

import torch
from torch.nn import functional

LOG2_E = 1.4426950408889634
BLOCK = 32


def dot(a, b, dtype):
    """`tl.dot`: operands in `dtype`, or truncated to TF32, and a float32 sum."""
    if dtype == torch.float32:
        a, b = ((x.contiguous().view(torch.int32) & -(2**13)).view(torch.float32) for x in (a, b))
    return a.to(dtype).float() @ b.to(dtype).float()


def exp(x):
    return torch.exp2(x * LOG2_E) * (1 + 2.0**-22 * torch.randn_like(x))


def normal(dtype, *shape, scale=1.0, grad=True):
    return (torch.randn(shape) * scale).to(dtype).requires_grad_(grad)


def kernel_of(forward, backward):
    """`backward(gradient, *inputs, out, *saved)` goes with `forward(*inputs) -> (out, *saved)`."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.kept = (*inputs, *forward(*inputs))
            return ctx.kept[len(inputs)].clone()

        @staticmethod
        def backward(ctx, gradient):
            return backward(gradient, *ctx.kept)

    return Function.apply


def upcasting(reference):
    return lambda *inputs: reference(*(x.float() for x in inputs)).to(inputs[0].dtype)


def flash(dtype, length=160, size=64, causal=True, alibi=False, spread=1.0, style="plain", fault=None):
    position = torch.arange(length)
    distance = position[:, None] - position[None, :]
    hidden = (distance < 0) & causal
    seen_hidden = (distance < -1) if fault == "mask" else hidden

    def scores(q, k, bias):
        return (dot(q, k.mT, dtype) * size**-0.5 + bias.float()).masked_fill(seen_hidden, -torch.inf)

    def forward(q, k, v, bias):
        top, total, out = torch.full((*q.shape[:-1], 1), -torch.inf), 0.0, 0.0
        for s, values in zip(scores(q, k, bias).split(BLOCK, -1), v.split(BLOCK, -2), strict=True):
            new_top = top.maximum(s.amax(-1, keepdim=True))
            p, rescale, top = exp(s - new_top), exp(top - new_top), new_top
            total = total * rescale + p.sum(-1, keepdim=True)
            out = out * (1.0 if fault == "rescale" else rescale) + dot(p, values, dtype)
            if fault == "accumulator":
                out = out.to(torch.float16 if dtype == torch.float32 else dtype).float()
        return (out / total * (1.01 if fault == "scale" else 1.0)).to(dtype), top + total.log()

    def backward(do, q, k, v, bias, out, lse):
        p = exp(scores(q, k, bias) - lse)
        ds = p * (dot(do, v.mT, dtype) - (out.float() * do.float()).sum(-1, keepdim=True))
        dq, dk = dot(ds, k, dtype) * size**-0.5, dot(ds.mT, q, dtype) * size**-0.5
        return dq.to(dtype), dk.to(dtype), dot(p.mT, do, dtype).to(dtype), ds.to(dtype)

    def reference(q, k, v, bias):
        if style == "fused":
            return functional.scaled_dot_product_attention(q, k, v, bias.masked_fill(hidden, -torch.inf))
        return (q @ k.mT * size**-0.5 + bias).masked_fill(hidden, -torch.inf).softmax(-1) @ v

    slopes = torch.tensor([0.5, 1 / 256])[:, None, None] * alibi
    bias = (-slopes * distance.abs()).to(dtype)[None].requires_grad_(alibi)
    inputs = [normal(dtype, 1, 2, length, size, scale=scale) for scale in (spread, 1.0, 1.0)]
    return kernel_of(forward, backward), upcasting(reference) if style == "upcast" else reference, [*inputs, bias]


def linear(dtype, length=128, size=64, heads=2, style="plain"):
    """Chunks, with a state between them, and partial outputs for each half of the features, summed afterwards."""

    def attend(q, k, v):
        partials = []
        for q_part, k_part in zip(q.chunk(2, -1), k.chunk(2, -1), strict=True):
            state, rows = torch.zeros(*q.shape[:-2], size // 2, size), []
            for a, b, c in zip(q_part.split(BLOCK, -2), k_part.split(BLOCK, -2), v.split(BLOCK, -2), strict=True):
                a = (a * size**-0.5).to(dtype)
                rows.append(dot(dot(a, b.mT, dtype).tril(), c, dtype) + dot(a, state, dtype))
                state = state + dot(b.mT, c, dtype)
            partials.append(torch.cat(rows, -2).to(dtype))
        return sum(partials)

    def backward(do, q, k, v, out):
        do_, q_, k_, v_ = (x.flip(-2) for x in (do, q, k, v))
        return attend(do, v, k), attend(v_, do_, q_).flip(-2), attend(k_, q_, do_).flip(-2)

    def quadratic(q, k, v):
        return (q @ k.mT).tril() @ v * size**-0.5

    def recurrent(q, k, v):
        state = (k[..., None] * v[..., None, :]).cumsum(-3)
        return (q[..., None] * state).sum(-2) * size**-0.5

    reference = {"plain": quadratic, "upcast": upcasting(quadratic), "recurrent": upcasting(recurrent)}[style]
    inputs = [normal(dtype, 1, heads, length, size) for _ in "qkv"]
    return kernel_of(lambda *qkv: (attend(*qkv),), backward), reference, inputs


def matmul(dtype, depth=512, fault=None):
    def kernel(a, b):
        out = torch.zeros(64, 64)
        for left, right in zip(a.split(BLOCK, 1), b.split(BLOCK, 0), strict=True):
            out = out + dot(left, right, dtype)
            if fault == "accumulator":
                out = out.to(torch.float16 if dtype == torch.float32 else dtype).float()
        return (out * (1.01 if fault == "scale" else 1.0)).to(dtype)

    return kernel, torch.matmul, [normal(dtype, 64, depth, grad=False), normal(dtype, depth, 64, grad=False)]


def softmax(dtype, spread=1.0, wrap=lambda reference: reference):
    def forward(x):
        e = exp(x.float() - x.float().amax(-1, keepdim=True))
        return ((e / e.sum(-1, keepdim=True)).to(dtype),)

    def backward(dy, x, y):
        return (y.float() * (dy.float() - (y.float() * dy.float()).sum(-1, keepdim=True))).to(dtype)

    return kernel_of(forward, backward), wrap(lambda x: x.softmax(-1)), [normal(dtype, 64, 200, scale=spread)]


def rms_norm(dtype):
    def reference(x, weight):
        return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight

    def kernel(x, weight):
        return reference(x.float(), torch.ones(())).to(dtype) * weight

    return kernel, upcasting(reference), [normal(dtype, 64, 128), normal(dtype, 128)]


def exponential(dtype):
    return lambda x: exp(x.float()).to(dtype), torch.exp, [normal(dtype, 4096, scale=2.5, grad=False)]


def gelu(dtype):
    def kernel(x):
        wide = x.float()
        tanh = 2 / (1 + exp(-2 * 0.7978845608028654 * (wide + 0.044715 * wide**3))) - 1
        return (0.5 * wide * (1 + tanh)).to(dtype)

    return kernel, partial(functional.gelu, approximate="tanh"), [normal(dtype, 4096, scale=2.0, grad=False)]


def copy(dtype):
    return torch.clone, lambda x: x, [normal(dtype, 64, 64)]


def atomic_sum(dtype, fault=None):
    """One number, from partial sums that arrive in any order."""

    def kernel(x):
        partials = x.float().view(-1, 16).sum(1)
        arrived = partials[torch.randperm(len(partials))].numpy()
        return torch.tensor(arrived.astype("float16" if fault else "float32").cumsum()[-1]).to(dtype)

    return kernel, torch.sum, [normal(dtype, 2**16, grad=False)]


def pooled_attention(dtype):
    """Two numbers, which have rounding noise but no neighbours to tell how much."""
    kernel, reference, inputs = flash(dtype, length=64, size=32)
    pooled = [lambda *inputs, each=each: each(*inputs).sum((0, 2, 3)) for each in (kernel, reference)]
    return *pooled, [x.detach() for x in inputs]


def one_bad_element(scenario, dtype):
    """An element anywhere is off by a quarter of the RMS of its row."""
    kernel, reference, inputs = scenario(dtype)
    place = torch.rand(())

    def spoiled(*inputs):
        out = kernel(*inputs).detach().clone()
        rows = out.view(-1, out.shape[-1])
        row, column = divmod(int(place * out.numel()), out.shape[-1])
        rows[row, column] += rows[row].float().square().mean().sqrt() / 4
        return out

    return spoiled, reference, [x.detach() for x in inputs]


def autocast(dtype):
    """The kernel narrows float32 inputs itself."""
    kernel, reference, inputs = linear(dtype)
    wide = [normal(torch.float32, *x.shape) for x in inputs]
    return lambda *qkv: kernel(*(x.to(dtype) for x in qkv)), reference, wide


def uneven_rows(dtype):
    kernel, reference, (a, b) = matmul(dtype)
    return kernel, reference, [a * torch.logspace(-3, 1, 64)[:, None].to(dtype), b]


RIGHT = {
    "flash": flash,
    "flash, no mask": partial(flash, causal=False),
    "flash, ALiBi": partial(flash, alibi=True),
    "flash, peaked": partial(flash, spread=8.0),
    "flash, flat": partial(flash, spread=0.05),
    "flash, one-hot": partial(flash, spread=50.0),
    "flash, one key": partial(flash, length=1),
    "flash, upcasting reference": partial(flash, style="upcast"),
    "flash, upcasting reference, ALiBi": partial(flash, style="upcast", alibi=True),
    "flash, upcasting reference, peaked": partial(flash, style="upcast", spread=8.0),
    "flash, fused reference": partial(flash, style="fused"),
    "flash, fused reference, peaked": partial(flash, style="fused", spread=8.0),
    "linear": linear,
    "linear, upcasting reference": partial(linear, style="upcast"),
    "linear, 64 short sequences": partial(linear, length=BLOCK, heads=64),
    "linear, recurrent reference": partial(linear, length=64, size=32, style="recurrent"),
    "linear, float32 inputs": autocast,
    "matmul": matmul,
    "matmul, uneven rows": uneven_rows,
    "softmax": softmax,
    "softmax, peaked": partial(softmax, spread=10.0),
    "softmax, upcasting reference, peaked": partial(softmax, spread=10.0, wrap=upcasting),
    "RMS norm": rms_norm,
    "exp": exponential,
    "GELU": gelu,
    "copy": copy,
    "atomic sum": atomic_sum,
    "pooled attention": pooled_attention,
}
FAULTY = {
    "flash, mask off by one": partial(flash, fault="mask"),
    "flash, missed rescale": partial(flash, fault="rescale"),
    "flash, 1% scale": partial(flash, fault="scale"),
    "flash, narrow accumulator, 512": partial(
        flash, length=512, size=32, causal=False, spread=0.25, fault="accumulator"
    ),
    "flash, one bad element": partial(one_bad_element, flash),
    "linear, one bad element": partial(one_bad_element, linear),
    "softmax, one bad element": partial(one_bad_element, softmax),
    "exp, one bad element": partial(one_bad_element, exponential),
    "uneven rows, one bad element": partial(one_bad_element, uneven_rows),
    "matmul, 1% scale": partial(matmul, fault="scale"),
    "matmul, narrow accumulator, 512": partial(matmul, fault="accumulator"),
    "matmul, narrow accumulator, 4096": partial(matmul, depth=4096, fault="accumulator"),
    "sum, fp16 accumulator": partial(atomic_sum, fault="accumulator"),
}
