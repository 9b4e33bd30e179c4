"""Skips arithmetic on large tensors, and still gives the result's exact shape, dtype and strides.

The operation is run on miniatures, in which each size is replaced by a small one, and its result is scaled back up.
Sizes that differ still differ, so a mistake in shapes or dtypes is still an error. torch's meta device would
do the same job, but its first use imports SymPy and Dynamo, which takes seconds in every case.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from triton_compat.harness.standins.marks import replace_tensors, tensors_in, uncomputed

# Below these sizes the arithmetic is quick, and is done, since a test may well steer by its values.
LARGE_ELEMENTS = 1 << 22
_LARGE_PRODUCTS = 1 << 27
_DISCOUNT = 64  # both limits are this much lower where an input is uncomputed, since then nothing is lost
_FRESH_PAGES = 32 << 20  # from this many bytes, the C library maps new memory: it is zero, and free until touched

_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm"}
_FACTORIES = {"randn", "rand", "zeros", "ones", "full"}
_SCALABLE = _PRODUCTS | {
    "_to_copy", "clone", "copy", "fill", "zero", "normal", "uniform", "bernoulli", "native_dropout", "masked_fill",
    "zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "tril", "triu", "cumsum", "flip",
    "sum", "mean", "amax", "amin", "max", "min", "any", "all", "var", "std", "logsumexp", "linalg_vector_norm",
    "_softmax", "_log_softmax", "_safe_softmax", "_softmax_backward_data", "_log_softmax_backward_data",
    "gelu", "gelu_backward", "silu", "silu_backward", "softplus", "softplus_backward", "xlogy",
    "_scaled_dot_product_flash_attention_for_cpu", "_scaled_dot_product_flash_attention_for_cpu_backward",
}  # fmt: skip


def skip(func: Any, args: Any, kwargs: dict[str, Any], inputs: list[torch.Tensor], unknown: bool) -> Any:
    """Return a result with made-up values, or None if it is to be computed. With `unknown`, an input is uncomputed."""
    name = func.overloadpacket.__name__.removesuffix("_")
    if name in _FACTORIES and not inputs:
        return _skip_factory(args[0], kwargs, name)
    if name in ("index", "index_put") and func.overloadpacket.__name__ != "index_put":
        return _skip_selection(*args[:3])
    if not inputs or "out" in kwargs or (name not in _SCALABLE and torch.Tag.pointwise not in func.tags):
        return None
    if not all(
        type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided for tensor in inputs
    ):
        return None
    if not unknown and not any(tensor.is_floating_point() for tensor in inputs):
        return None  # indices, lengths and masks are what tests steer by
    if not _is_large(name, inputs, _DISCOUNT if unknown else 1) or any(t.is_meta or not t.numel() for t in inputs):
        return None
    if any(1 in tensor.shape and not _is_dense(tensor) for tensor in inputs):
        return None  # the stride of a dimension of size 1 may be copied, and Triton specialises on strides
    return _scale(func, args, kwargs, inputs)


def fill(tensor: torch.Tensor, value: Any = 1) -> None:
    """Fill the tensor, with ones by default: they reach more kernels than zeros, where they size a buffer."""
    if tensor.numel() * tensor.element_size() < _FRESH_PAGES or not (tensor.is_floating_point() or not value):
        tensor.data.fill_(value)  # `.data` leaves alone the version that autograd checks


def _is_large(name: str, inputs: list[torch.Tensor], discount: int) -> bool:
    products = 0
    if name in _PRODUCTS:
        products = inputs[-2].numel() * math.prod(inputs[-1].shape[-1:])
    elif name.startswith("_scaled_dot_product"):
        products = inputs[0].numel() * inputs[2].shape[-2]
    return products * discount >= _LARGE_PRODUCTS or max(map(torch.numel, inputs)) * discount >= LARGE_ELEMENTS


def _skip_factory(size: Sequence[int], kwargs: dict[str, Any], name: str) -> torch.Tensor | None:
    dtype = kwargs.get("dtype") or (None if name == "full" else torch.get_default_dtype())
    if math.prod(size) < LARGE_ELEMENTS or dtype is None or not dtype.is_floating_point or "out" in kwargs:
        return None
    result = torch.empty(size, dtype=dtype, device=kwargs.get("device"))
    fill(result)
    uncomputed.add(result)
    return result


def _skip_selection(tensor: torch.Tensor, indices: Any, written: torch.Tensor | None = None) -> torch.Tensor | None:
    """Skip a read or a write of `tensor[mask]`. A large mask that was never computed may as well select one element."""
    mask = indices[0] if len(indices) == 1 else None
    if mask is None or mask.dtype != torch.bool or mask not in uncomputed or mask.numel() < LARGE_ELEMENTS:
        return None
    if mask.shape != tensor.shape or not (written is None or (written.numel(), written.dtype) == (1, tensor.dtype)):
        return None
    result = tensor.new_ones(1) if written is None else tensor
    uncomputed.add(result)
    return result


def _scale(func: Any, args: Any, kwargs: dict[str, Any], inputs: list[torch.Tensor]) -> Any:
    sizes = sorted({1, *(size for tensor in inputs for size in tensor.shape)})
    small = {size: index + 1 for index, size in enumerate(sizes)}
    large = dict(enumerate(sizes, start=1))
    miniatures = {id(tensor): _miniature(tensor, small) for tensor in inputs}
    originals = {id(miniatures[id(tensor)]): tensor for tensor in inputs}
    args, kwargs = replace_tensors((args, kwargs), lambda tensor: miniatures[id(tensor)])
    try:
        result = func(*args, **kwargs)
    except RuntimeError:
        return None  # the real call says so too, with the real sizes
    if any(size not in large for tensor in tensors_in(result) for size in tensor.shape):
        return None

    def enlarge(miniature: torch.Tensor) -> torch.Tensor:
        tensor = originals.get(id(miniature))
        if tensor is None:
            shape = [large[size] for size in miniature.shape]
            strides = _strides_like(miniature, shape)
            tensor = torch.empty_strided(shape, strides, dtype=miniature.dtype, device=miniature.device)
            fill(tensor, 1 if miniature.is_floating_point() else miniature.flatten()[0].item())
        uncomputed.add(tensor)
        return tensor

    return replace_tensors(result, enlarge)


def _miniature(tensor: torch.Tensor, small: dict[int, int]) -> torch.Tensor:
    shape = [small[size] for size in tensor.shape]
    strides = _strides_like(tensor, shape)
    if not _is_dense(tensor):  # a slice: so is the miniature
        strides = [2 * stride for stride in strides]
    extent = 1 + sum(stride * (size - 1) for stride, size in zip(strides, shape))
    value = 1 if tensor.is_floating_point() else tensor[(0,) * tensor.dim()].item()
    return torch.full([extent], value, dtype=tensor.dtype).as_strided(shape, strides)


def _is_dense(tensor: torch.Tensor) -> bool:
    return list(tensor.stride()) == _strides_like(tensor, tensor.shape)


def _strides_like(model: torch.Tensor, shape: Sequence[int]) -> list[int]:
    """Return dense strides for `shape`, with its dimensions in the same order as those of `model`."""
    strides = model.stride()
    return [
        stride and math.prod(size for size, inner in zip(shape, strides) if 0 < inner < stride) for stride in strides
    ]
