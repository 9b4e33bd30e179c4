"""Runs an unchanged reference in two ways: wholly in float64, and with the precision that a kernel has."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

TF32_EPSILON = 2.0**-10

_NARROW = (torch.float16, torch.bfloat16, torch.float32)
_NARROWING_METHODS = {"float", "half", "bfloat16"}
_MATRIX_PRODUCTS = {
    "matmul", "__matmul__", "__rmatmul__", "linalg_matmul", "mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv",
    "einsum", "tensordot", "inner", "outer", "linear", "bilinear", "linalg_multi_dot", "scaled_dot_product_attention",
    "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "cdist",
}  # fmt: skip
# Their gradients are computed from their outputs, which a kernel has only in its own dtype.
_SAVE_THEIR_OUTPUT = {"softmax", "log_softmax", "sigmoid", "tanh"}


@contextmanager
def in_float64() -> Iterator[None]:
    """Stay in float64 though the reference says `.float()`, makes tensors, or uses weights that are no input."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Float64():
            yield
    finally:
        torch.set_default_dtype(default)


class _Float64(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        kwargs = kwargs or {}
        if name in _NARROWING_METHODS:
            return args[0].double()
        if name == "view":  # with a dtype, it reinterprets bits
            return func(*args, **kwargs)
        mixed = any(tensor.dtype == torch.float64 for tensor in _tensors([*args, *kwargs.values()]))

        def widen(value: Any) -> Any:
            if isinstance(value, torch.dtype) and value in _NARROW:
                return torch.float64
            return value.double() if mixed and isinstance(value, torch.Tensor) and value.dtype in _NARROW else value

        in_place = name == "__setitem__" or name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        kept = args[:1] if in_place else ()
        return func(*kept, *_map(widen, args[len(kept) :]), **{key: _map(widen, kwargs[key]) for key in kwargs})


class LikeAKernel(TorchFunctionMode):
    """Give a reference's float32 matrix products the precision that a kernel's `tl.dot` has.

    With float32 inputs that is TF32, which Triton reaches by truncating the operands. With narrower inputs it is their
    own dtype, so a reference that converts them to float32 first is allowed about as much as one that does not.
    """

    def __init__(self, epsilon: float) -> None:
        """Take the `epsilon` of the kernel's narrowest dtype."""
        super().__init__()
        self.used = False
        self._tf32 = epsilon < TF32_EPSILON
        self.epsilon = min(max(epsilon, TF32_EPSILON), torch.finfo(torch.bfloat16).eps)

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        kwargs = kwargs or {}
        if name in _SAVE_THEIR_OUTPUT and not self._tf32:
            with torch.autograd.graph.saved_tensors_hooks(self._saved, lambda saved: saved):
                return func(*args, **kwargs)
        if name not in _MATRIX_PRODUCTS and not _is_outer_product(name, args):
            return func(*args, **kwargs)
        self.used |= any(tensor.is_floating_point() and tensor.dtype != torch.float64 for tensor in _tensors(args))
        if "out" in kwargs:
            return func(*args, **kwargs)
        stored = torch.clone if self._tf32 else self._round  # only a float32 kernel can keep a product in float32
        operands = _map(lambda value: _through(value, self._round, stored), args)
        return _through(func(*operands, **kwargs), stored, self._round)

    def _saved(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._round(tensor.detach()) if tensor.dtype == torch.float32 else tensor.detach()

    def _round(self, tensor: torch.Tensor) -> torch.Tensor:
        step = int(self.epsilon * 2**23)
        bits = tensor.view(torch.int32) + (0 if self._tf32 else step // 2)
        return torch.where(tensor.abs() < 1e38, (bits & -step).view(torch.float32), tensor)


def _is_outer_product(name: str, args: Sequence[Any]) -> bool:
    """Recognise `k[..., None] * v[..., None, :]`, which is how a recurrent reference spells a matrix product."""
    if name not in ("mul", "__mul__", "multiply") or len(factors := _tensors(args)) != 2:
        return False
    sizes = list(zip_longest(reversed(factors[0].shape), reversed(factors[1].shape), fillvalue=1))
    return any(a < b for a, b in sizes) and any(b < a for a, b in sizes)


def _through(value: Any, forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    rounds = isinstance(value, torch.Tensor) and value.dtype == torch.float32
    return _Rounding.apply(value, forward, backward) if rounds else value


class _Rounding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
        ctx.round_gradient = backward
        return forward(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return ctx.round_gradient(gradient), None, None


def _map(change: Callable[[Any], Any], value: Any) -> Any:
    return type(value)(_map(change, item) for item in value) if type(value) in (list, tuple) else change(value)


def _tensors(value: Any) -> list[torch.Tensor]:
    if type(value) in (list, tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []
