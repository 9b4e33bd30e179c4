"""Gives the dtypes that a GPU would: it plays CUDA's autocast, and the half-precision operations that the CPU lacks.

Autocast is applied to the function that the program calls, and not to the operations inside a composite one. So an
intermediate result may have another dtype than on a GPU.
"""

from __future__ import annotations

import re
from typing import Any

import torch

from triton_compat.harness.standins import state
from triton_compat.harness.standins.device.placement import on_gpu
from triton_compat.harness.standins.marks import replace_tensors, tensors_in

# These are CUDA's lists in ATen/autocast_mode.h, with the Python functions that end in those operations.
# The CPU's autocast cannot stand in: it leaves softmax, the norms and the sums in half precision.
_LOWERED = {
    "conv1d", "conv2d", "conv3d", "conv_tbc", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
    "convolution", "prelu", "addmm", "addmv", "addr", "addbmm", "baddbmm", "matmul", "rmatmul", "mm", "mv", "bmm",
    "einsum", "linear", "chain_matmul", "linalg_multi_dot", "linalg_vecdot", "linalg_matmul", "lstm_cell", "gru_cell",
    "rnn_tanh_cell", "rnn_relu_cell", "scaled_dot_product_attention", "multi_head_attention_forward",
}  # fmt: skip
_WIDENED = {
    "acos", "asin", "cosh", "sinh", "tan", "erfinv", "exp", "expm1", "log", "log10", "log2", "log1p", "reciprocal",
    "rdiv", "rtruediv", "rsqrt", "pow", "rpow", "square", "softplus", "layer_norm", "native_layer_norm", "group_norm",
    "frobenius_norm", "nuclear_norm", "cosine_similarity", "dist", "pdist", "cdist", "renorm", "logsumexp",
    "normalize", "interpolate", "cross_entropy", "nll_loss", "poisson_nll_loss", "cosine_embedding_loss",
    "hinge_embedding_loss", "kl_div", "l1_loss", "smooth_l1_loss", "huber_loss", "mse_loss", "margin_ranking_loss",
    "multilabel_margin_loss", "soft_margin_loss", "triplet_margin_loss", "multi_margin_loss",
    "binary_cross_entropy_with_logits",
}  # fmt: skip
_WIDENED_UNLESS_TOLD = {
    "sum", "prod", "cumsum", "cumprod", "softmax", "softmin", "log_softmax", "norm", "linalg_norm",
    "linalg_vector_norm", "linalg_matrix_norm",
}  # fmt: skip
_PROMOTED = {
    "addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "grid_sample", "index_put", "tensordot",
    "scatter_add",
}  # fmt: skip

# torch says which operators it casts, though not how.
_CAST = {name[6:].partition(".")[0] for name in torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")}
_WIDENED |= _CAST & {"rms_norm"}
UNKNOWN = _CAST - _LOWERED - _WIDENED - _WIDENED_UNLESS_TOLD - _PROMOTED

_HALVES = (torch.float16, torch.bfloat16)
_LACKING = re.compile(r"not implemented for '(Half|BFloat16)'")


def call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = getattr(func, "__name__", "")
    if torch.is_autocast_enabled() and kwargs.get("out") is None:
        args, kwargs = _autocast(name[2:-2] if name.startswith("__") else name, args, kwargs)
    if name in ("mm", "bmm", "addmm", "baddbmm") and kwargs.get("out_dtype"):  # CUDA alone has that argument
        kwargs = dict(kwargs)
        args = _cast(args, kwargs.pop("out_dtype"))
    if name == "histc" and args and on_gpu(args[0]) and not args[0].is_floating_point():  # CUDA alone takes integers
        return forward(func, (args[0].double(), *args[1:]), kwargs).to(args[0].dtype)
    try:
        return forward(func, args, kwargs)
    except RuntimeError as error:
        dtypes = [kwargs.get("dtype"), *(tensor.dtype for tensor in tensors_in((args, kwargs)))]
        halves = [dtype for dtype in dtypes if dtype in _HALVES]
        if not halves or not _LACKING.search(str(error)) or name.startswith(("linalg", "fft")):
            raise
    options = {key: value for key, value in kwargs.items() if key != "out"}
    if options.get("dtype") in _HALVES:
        options["dtype"] = torch.float32
    result = forward(func, *_cast((args, options), torch.float32))
    target = args[0] if name.endswith("_") and not name.startswith("__") else kwargs.get("out")
    return _cast(result, halves[0]) if target is None else target.copy_(result)


def forward(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call torch. `blame` takes an error from a function of this name for torch's own, and not for a fault of ours."""
    return func(*args, **kwargs)


def _autocast(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    if name in UNKNOWN:
        state.tell("guessed", f"there is no stand-in for what CUDA's autocast does to {name}")
    if name in _LOWERED:
        return _cast((args, kwargs), _lower_dtype())
    told = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
    promoted = name in _PROMOTED and any(tensor.dtype == torch.float32 for tensor in tensors_in((args, kwargs)))
    if promoted or name in _WIDENED or (name in _WIDENED_UNLESS_TOLD and not told):
        return _cast((args, kwargs), torch.float32)
    return args, kwargs


def _lower_dtype() -> torch.dtype:
    modern = getattr(torch, "get_autocast_dtype", None)
    return modern("cuda") if modern else torch.get_autocast_gpu_dtype()


def _cast(value: Any, dtype: torch.dtype) -> Any:
    def cast(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(dtype) if tensor.dtype in (*_HALVES, torch.float32) and on_gpu(tensor) else tensor

    return replace_tensors(value, cast)
