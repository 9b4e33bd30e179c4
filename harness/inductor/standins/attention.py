"""Chooses the implementation of `scaled_dot_product_attention` for fake GPU tensors.

torch's C++ asks the card which fused one to use. With no card it spells the arithmetic out, for which Inductor would
generate kernels that a GPU never sees. This makes the choice where it is plain, and else says `partial`.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.backends import cuda as switches

from triton_compat.harness.inductor import state

aten = torch.ops.aten

_HALVES = (torch.float16, torch.bfloat16)
_PREFER_CUDNN = ((9, 0), (10, 0), (10, 3))
_FIRST_UNREAD = (2, 14)  # from this one on, torch may choose otherwise, and its C++ cannot be asked
_LARGEST_HEAD, _ALIGNMENT = 128, 8


def attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    inputs = (query, key, value)
    chosen = _choose(*inputs, attn_mask, is_causal, enable_gqa) if query.is_cuda else "unfused"
    if chosen is None:
        what = "how it would run this scaled_dot_product_attention, and so which kernels surround it"
        state.tell("partial", f"only a GPU can tell {what}")
    if attn_mask is not None and attn_mask.dtype == torch.bool and query.is_cuda:
        shown, hidden = (torch.scalar_tensor(x, dtype=query.dtype, device=query.device) for x in (0.0, -math.inf))
        attn_mask = torch.where(attn_mask, shown, hidden)
    trains = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    if chosen == "cudnn":
        fused = aten._scaled_dot_product_cudnn_attention
        return fused(*inputs, attn_mask, trains, dropout_p, is_causal, scale=scale)[0]
    if chosen == "flash":
        scale = 1 / math.sqrt(query.size(-1)) if scale is None else scale
        return aten._scaled_dot_product_flash_attention(*inputs, dropout_p, is_causal, scale=scale)[0]
    if chosen == "efficient":
        bias = None if attn_mask is None else attn_mask.expand(*query.shape[:-1], key.size(-2))
        return aten._scaled_dot_product_efficient_attention(*inputs, bias, trains, dropout_p, is_causal, scale=scale)[0]
    arguments, options = (*inputs, attn_mask, dropout_p, is_causal), {"scale": scale, "enable_gqa": enable_gqa}
    if query.is_cuda:
        return aten._scaled_dot_product_attention_math(*arguments, **options)[0]
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    return aten.scaled_dot_product_attention.default._op_dk(composite, *arguments, **options)


def _choose(query: Any, key: Any, value: Any, mask: Any, causal: bool, grouped: bool) -> str | None:
    """Return the implementation that a GPU would use, or None where that is not plain."""
    cudnn, flash = switches.cudnn_sdp_enabled(), switches.flash_sdp_enabled()
    efficient = switches.mem_efficient_sdp_enabled()
    if query.dim() != 4 or query.dtype == torch.float64 or not (cudnn or flash or efficient):
        return "unfused" if switches.math_sdp_enabled() else None
    if torch.__version__ >= _FIRST_UNREAD or not _is_plain(query, key, value, mask, causal, grouped):
        return None
    capability = torch.cuda.get_device_capability()
    tensor_cores = query.dtype in _HALVES and capability >= (8, 0)
    if tensor_cores and cudnn and capability in _PREFER_CUDNN and key.size(2) > 1:
        return "cudnn"
    if tensor_cores and flash and mask is None:
        return "flash"
    if efficient and query.size(1) == key.size(1) and (tensor_cores or query.dtype in (torch.float16, torch.float32)):
        return "efficient"
    return None


def _is_plain(query: Any, key: Any, value: Any, mask: Any, causal: bool, grouped: bool) -> bool:
    if query.is_nested or key.dim() != 4 or key.shape != value.shape or not query.dtype == key.dtype == value.dtype:
        return False
    (batch, heads, length, size), (key_batch, key_heads, key_length, key_size) = query.shape, key.shape
    return bool(
        (batch, size) == (key_batch, key_size)
        and (heads == key_heads or (grouped and heads % key_heads == 0))
        and size <= _LARGEST_HEAD
        and size % _ALIGNMENT == 0
        and all(tensor.stride(-1) == 1 and tensor.numel() > 0 for tensor in (query, key, value))
        and (not causal or (mask is None and length == key_length))
        and (mask is None or _is_plain_mask(mask, query, key_length))
    )


def _is_plain_mask(mask: Any, query: Any, key_length: int) -> bool:
    return bool(
        mask.dim() in (2, 4)
        and mask.dtype in (torch.bool, query.dtype)
        and not mask.requires_grad
        and mask.size(-1) == key_length
        and all(size in (1, full) for size, full in zip(mask.shape[-2::-1], query.shape[-2::-1]))
        and mask.stride(-1) == 1
        and all(stride % _ALIGNMENT == 0 for stride in mask.stride()[:-1])
    )
