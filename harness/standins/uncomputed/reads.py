"""Follows uncomputed values as they cross between tensors and Python, in a call of a torch function."""

from __future__ import annotations

from typing import Any, Callable

import torch

from triton_compat.harness.standins import state
from triton_compat.harness.standins.device import placement
from triton_compat.harness.standins.marks import address, copied, is_unsized, tensors_in, uncomputed, unsized
from triton_compat.harness.standins.uncomputed import (
    arrays,
    branches,
    clocks,
    escapes,
    exact_types,
    libraries,
    proxies,
    texts,
)

_VALUES = ("item", "tolist", "numpy", "is_nonzero", "equal", "allclose")
_TRUTHS = ("__bool__", "__contains__")
_NUMBERS = ("__int__", "__float__", "__index__", "__complex__")
_TEXTS = ("__repr__", "__format__")
_SIZES = ("shape", "size", "numel", "nelement", "stride", "nbytes", "is_contiguous", "is_same_size")
_SPLITS = ("unbind", "split", "chunk", "__iter__")
_COPIES = ("tensor", "as_tensor", "asarray", "new_tensor")  # these copy memory without any operation
_CALLING_BACK = ("apply_", "map_", "map2_")  # these hand each element to a function of the program
_BACKWARD = ("backward", "grad")


def follow(call: Callable[[Any, dict[str, Any]], Any], func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Return what the test gets from `call(args, kwargs)`, which runs `func`."""
    case, name = state.case, getattr(func, "__name__", "")
    args = clocks.as_proxies(args) if state.following and name in _COPIES else args
    reads, not_pointwise, given = case.reads, case.not_pointwise, proxies.found_in((args, kwargs))
    args = arrays.copied_to_the_gpu(name, args, kwargs) if state.following else args
    try:
        result = call(*(proxies.plain((args, kwargs)) if given else (args, kwargs)))
    except (RuntimeError, IndexError, ValueError) as error:
        if (given or any(map(is_unsized, tensors_in((args, kwargs))))) and not branches.is_a_stand_in(error):
            branches.guess()
        raise
    inputs = list(tensors_in((args, kwargs)))
    if state.following:
        arrays.notice_sharing(name, args, result)
    if name in _COPIES and (given or any(tensor in uncomputed for tensor in inputs[name == "new_tensor" :])):
        _mark(result, inputs, sized=proxies.is_sized(given) and not any(map(is_unsized, inputs)))
        return result
    if name == "__getitem__" and (given or case.reads != reads) and not result.dim():
        return _one_element(result)
    if given:
        if case.not_pointwise != not_pointwise or not isinstance(result, torch.Tensor):  # it may be a size or an index
            branches.guess()
        _mark(result, inputs)
    # The tensors of `torch.func` carry no mark, and so only the count of reads tells of them.
    is_known = case.reads == reads and not any(tensor in uncomputed for tensor in inputs)
    if is_known or name in _BACKWARD or _is_custom_operator(func):
        return result
    if name in _CALLING_BACK:
        branches.guess()
    sized = not any(map(is_unsized, inputs))
    if next(tensors_in(result), None) is None:
        return _handed_over(name, inputs, result, sized)
    if case.reads != reads and not _checks_range_only(name, args, kwargs):
        if {address(tensor) for tensor in tensors_in(result)} & {*map(address, inputs)}:  # a view cannot be marked
            branches.guess()
        sized = False
    elif not sized and name in _SPLITS:
        branches.guess()
    if not sized:
        _mark(result, inputs, sized=False)
    return result


def attribute(name: str, tensor: torch.Tensor, value: Any) -> Any:
    return _size(value) if name in _SIZES and is_unsized(tensor) else value


def _handed_over(name: str, inputs: list[torch.Tensor], result: Any, sized: bool) -> Any:
    """Return what the test gets for a result that is no tensor, of a call with an uncomputed input."""
    if name == "equal" and sized and inputs[0].shape != inputs[1].shape:
        return result
    if name in (*_VALUES, *_NUMBERS, "__array__") and libraries.take_values():
        return result
    if name in (*_VALUES, *_NUMBERS):
        exact_types.notice(result)
    if name in _VALUES:
        return proxies.proxy(result, sized) if inputs[0].numel() or not sized else result
    if name in _TRUTHS:
        return escapes.truth(inputs[0] if name == "__bool__" else object(), result)
    if name in _TEXTS:
        return texts.of_a_value()
    if name in _NUMBERS or name == ("__array__" if sized else "__len__"):
        return escapes.number(result, is_whole=not inputs[0].is_floating_point())
    if name in ("__array__", "__dlpack__") or (name in _SPLITS and not sized):
        branches.guess()
    return _size(result) if name in _SIZES and not sized else result


def _one_element(view: torch.Tensor) -> torch.Tensor:
    """Return a marked copy of the element that a made-up index chose, since a view cannot be marked."""
    element = view.clone()
    placement.keep_together(element, view)
    if element.requires_grad:  # its gradient would go to the made-up place
        element.register_hook(lambda gradient: branches.guess())
    uncomputed.add(element)
    copied.add(element)
    return element


def _size(value: Any) -> Any:
    return proxies.proxy(tuple(value) if isinstance(value, tuple) else value)


def _mark(result: Any, inputs: list[torch.Tensor], sized: bool = True) -> None:
    known = {*map(address, inputs)}
    for tensor in tensors_in(result):
        uncomputed.add(tensor)
        if not sized and address(tensor) not in known:
            unsized.add(tensor)


def _checks_range_only(name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    """Tell whether the call reads values only to check their range, which the CPU does and a GPU does not."""
    return name == "one_hot" and kwargs.get("num_classes", args[-1] if len(args) > 1 else -1) != -1


def _is_custom_operator(func: Any) -> bool:
    """Tell whether it is a custom operator. What one reads has already been followed inside it."""
    return type(func).__module__ == "torch._ops" and not str(func).startswith("aten.")
