"""Keeps track of which tensors hold values that were never computed, in backward passes too."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

from triton_compat.harness import adapters
from triton_compat.harness.adapters import frames
from triton_compat.harness.standins import state
from triton_compat.harness.standins.device import mixing, precision
from triton_compat.harness.standins.marks import (
    address,
    copied,
    exposed,
    is_unsized,
    on_host,
    replace_tensors,
    tensors_in,
    uncomputed,
)
from triton_compat.harness.standins.uncomputed import branches, clocks, proxies, saved, shortcuts, texts

_SHAPED_BY_VALUES = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output)
_EMPTIES = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_HARNESS = "triton_compat.harness."
_REFUSE_NO_ELEMENTS = ("max", "min", "amax", "amin", "aminmax", "argmax", "argmin")


class Values(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Let Dynamo compile under this mode."""
        return True

    def dispatch(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(kind.__module__.startswith("torch.distributed.") for kind in types):
            return NotImplemented  # a DTensor then runs the operation on its shard, which comes here again
        with torch._C.DisableTorchFunction():
            if torch.is_inference_mode_enabled() and _is_composite(func):  # it hides the operations that it is made of
                with self:
                    return precision.forward(func.decompose, args, kwargs or {})
            return _run(func, args, kwargs or {})


# Set here and not in the class, where torch would wrap it in something that imports Dynamo.
Values.__torch_dispatch__ = Values.dispatch


def install() -> None:
    adapters.on_launch(_after_launch)
    adapters.on_argument(_for_a_kernel)
    if hasattr(torch.utils, "deterministic"):  # or deterministic algorithms would touch every page of `torch.empty`
        torch.utils.deterministic.fill_uninitialized_memory = False


def _for_a_kernel(value: Any, is_constant: bool) -> Any:
    """Return the plain argument for a kernel.

    That is a guess except for a float, on which Triton does not specialise.
    """
    if type(value) is texts.UncomputedText:
        branches.guess()
    value = clocks.as_proxies(value)
    return proxies.plain(value) if isinstance(value, float) and not is_constant else proxies.plain_by_guess(value)


def _after_launch(name: str, arguments: dict[str, Any], written: set[str] | None) -> None:
    """Mark all that the kernel would have written."""
    state.case.writes += 1
    if written is None:
        uncomputed.take(exposed)
    for argument, value in arguments.items():
        tensors = _pointed_to(value)
        if any(tensor in copied for tensor in tensors):
            branches.guess()
        if any(tensor in on_host for tensor in tensors):
            reason = f"{name} was handed a CPU tensor as {argument}, which a GPU refuses unless it is pinned"
            state.tell("partial", reason)
        if written is None or argument in written:
            for tensor in tensors:
                (uncomputed.add if written is None else leave_uncomputed)(tensor)  # the first may well be an input


def leave_uncomputed(tensor: torch.Tensor) -> None:
    """Fill and mark a tensor that should have been written by something that did not run."""
    state.case.writes += 1
    with torch._C.DisableTorchFunction(), no_dispatch():
        shortcuts.fill(tensor)
    uncomputed.add(tensor)


def _pointed_to(value: Any) -> list[torch.Tensor]:
    """Return the tensors of an argument. `triton.reinterpret` and tensor descriptors hold theirs as `base`."""
    if isinstance(value, tuple):
        return [tensor for item in value for tensor in _pointed_to(item)]
    return list(tensors_in(value if isinstance(value, torch.Tensor) else getattr(value, "base", None)))


def _run(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    state.case.not_pointwise += torch.Tag.pointwise not in getattr(func, "tags", ())
    if getattr(func, "is_view", True):  # shares its input's memory, or is a higher-order operator
        return func(*args, **kwargs)
    name = func.overloadpacket.__name__
    inputs = list(tensors_in((args, kwargs)))
    mixing.check_operation(func, inputs)
    state.case.writes += bool(_mutated(func))
    if any(tensor in copied for index in _mutated(func) for tensor in tensors_in(args[index : index + 1])):
        branches.guess()
    unknown = not (name.endswith("_like") or name.startswith("new_")) and any(t in uncomputed for t in inputs)
    if unknown and _reads_values(func, name, args):
        state.case.reads += 1
        # Outside a torch function it is native code that reads, such as TorchScript's, unless the harness does.
        if not (state.thread.in_a_function or frames.module(frames.caller("torch.")).startswith(_HARNESS)):
            branches.guess()
    if unknown and name == "_linalg_check_errors":
        return branches.may_raise(torch.linalg.LinAlgError("the matrix cannot be factorised"))
    if unknown and name in _REFUSE_NO_ELEMENTS and is_unsized(inputs[0]):
        branches.may_raise(RuntimeError("the selection is empty"))
    may_skip = func.namespace == "aten" and state.may_skip_operations()
    result = shortcuts.skip(func, args, kwargs, inputs, unknown) if may_skip else None
    if result is not None:
        return result
    try:
        result = func(*args, **kwargs)
    except (RuntimeError, IndexError) as error:
        if unknown and _depends_on_values(func, args, kwargs):
            vars(error)["caused_by_uncomputed_values"] = True
        raise
    is_captured = state.case.is_capturing and not state.thread.on_host and bool(inputs)
    if unknown or is_captured or (name == "set_" and saved.may_hold(result)):
        for tensor in tensors_in([result, *(args[index] for index in _mutated(func) if index < len(args))]):
            uncomputed.add(tensor)
            if address(tensor) is None:  # a sparse tensor has no storage to mark
                branches.guess()
    elif name in _EMPTIES and not result.is_floating_point() and not result.is_meta:
        shortcuts.fill(result)  # what is left unwritten must not be read as a size of billions
    return result


def _reads_values(func: Any, name: str, args: Any) -> bool:
    if name == "index":  # only a mask decides the shape
        return any(index.dtype == torch.bool and index in uncomputed for index in tensors_in(args[1]))
    if name == "masked_select":
        return args[1] in uncomputed
    return any(tag in func.tags for tag in _SHAPED_BY_VALUES)


@functools.cache
def _is_composite(func: Any) -> bool:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return getattr(func, "namespace", "") == "aten" and func.has_kernel_for_dispatch_key(key)


@functools.cache
def _mutated(func: Any) -> list[int]:
    """Return the places of the arguments that it may write. Batch normalisation does not declare its own."""
    schema = torch._C._SchemaInfo(func._schema)
    return [index for index, argument in enumerate(func._schema.arguments) if schema.is_mutable(argument.name)]


def _depends_on_values(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Tell whether the operation failed for its values. A mistake in shapes fails on the meta device too."""
    args, kwargs = replace_tensors((args, kwargs), lambda tensor: torch.empty_like(tensor, device="meta"))
    try:
        func(*args, **kwargs)
    except Exception as error:
        return isinstance(error, NotImplementedError)
    return True
