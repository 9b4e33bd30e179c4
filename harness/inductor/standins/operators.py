"""Plays the operators that torch's C++ would treat otherwise if it had a GPU."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.inductor.standins import attention

aten = torch.ops.aten

_library = torch.library.Library("aten", "IMPL")  # its kernels last as long as it does


def install() -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is being overridden
        for operator in (aten.empty.memory_format, aten.empty_strided.default):
            _library.impl(operator, functools.partial(_on_the_cpu, operator), "CUDA")
        # With no CUDA kernel, as in a CPU build, these would be traced as the operations that they are made of.
        for operator in (aten._fused_rms_norm.default, aten.mish_backward.default):
            if not operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CUDA):
                _library.impl(operator, operator.decompose, "CUDA")
    sdpa = aten.scaled_dot_product_attention.default
    _library.impl(sdpa, attention.attend, "AutogradCUDA")
    sdpa.py_impl(torch._C.DispatchKey.CompositeImplicitAutograd)(attention.attend)  # for inference mode
    wrap(torch._C, "_select_conv_backend", _convolution_backend)
    wrap(torch._C, "_conv_determine_backend_memory_format", _convolution_layout)


def _convolution_backend(select: Function, image: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    uses_cudnn = image.is_cuda and torch.backends.cudnn.enabled
    return torch._C._ConvBackend.Cudnn if uses_cudnn else select(image, *args, **kwargs)


def _convolution_layout(determine: Function, image: torch.Tensor, weight: torch.Tensor, backend: Any) -> Any:
    """Return the layout that cuDNN gives: channels last if either input is so, except in float64."""
    if backend != torch._C._ConvBackend.Cudnn:
        return determine(image, weight, backend)
    layouts = [] if image.dtype == torch.float64 else [suggest_memory_format(image), suggest_memory_format(weight)]
    return next((layout for layout in layouts if layout != torch.contiguous_format), torch.contiguous_format)


def _on_the_cpu(allocate: Any, *args: Any, **options: Any) -> torch.Tensor:
    """Put on the CPU the few real tensors that Inductor makes as it compiles, such as those for folding constants."""
    return allocate(*args, **{**options, "device": torch.device("cpu")})
