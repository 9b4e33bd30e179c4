"""Passes every call of a torch function through the stand-ins, also where torch would turn their mode off."""

from __future__ import annotations

import functools
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from triton_compat.harness.standins import state
from triton_compat.harness.standins.device import generators, mixing, placement, precision
from triton_compat.harness.standins.marks import exposed, on_host, uncomputed
from triton_compat.harness.standins.uncomputed import files, reads, values

_DISPATCHERS = ("__torch_function__", "handle_torch_function")
_EXPORTS = ("numpy", "__array__")


_entered: list[Any] = []  # torch 2.4 frees a mode that only its stack refers to, as it takes it off to print a tensor


class DeviceMode(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return _attribute(func, getattr(func.__self__, "__name__", ""), args)
        if name == "get_device":
            return _attribute(func, name, args)
        if func is torch.device or name == "_parse_to":
            return precision.forward(func, (*placement.spelled_out(args[0]), *args[1:]) if args else args, kwargs)
        caller = _caller()
        if name == "__array__" and caller.f_code.co_name == name and caller.f_back is not None:
            caller = caller.f_back  # NumPy has no frame, so this is whoever asked it for an array
        truthful = placement.sees_the_cpu(caller)
        if name == "data_ptr" and not _is_tritons(caller):
            exposed.add(args[0])
            if args[0] in on_host and args[0] in uncomputed:  # native code may save it, as safetensors does
                files.distrust()
            return placement.Address.of(args[0])
        if name in _EXPORTS and not truthful and not _is_ours(caller) and not kwargs.get("force"):
            mixing.check_export(args[0])

        def call(args: Any, kwargs: dict[str, Any]) -> Any:
            if func in placement.MOVES:
                return placement.move(precision.forward, func, args, kwargs, truthful)
            if func is torch.Tensor.type and not truthful:
                return placement.by_type_name(precision.forward, args, kwargs)
            return placement.create(generators.call, func, args, kwargs, truthful)

        outer, state.thread.in_a_function = state.thread.in_a_function, True
        try:
            return call(args, kwargs) if _is_ours(caller) else reads.follow(call, func, args, kwargs)
        finally:
            state.thread.in_a_function = outer


def _attribute(func: Any, name: str, args: Any) -> Any:
    if name in placement.ANSWERS and placement.on_gpu(args[0]) and not placement.sees_the_cpu(_caller(2)):
        return placement.ANSWERS[name]
    value = precision.forward(func, args, {})
    if name == "grad" and value is not None:
        placement.keep_together(value, args[0])
    return value if _is_ours(_caller(2)) else reads.attribute(name, args[0], value)


def _is_ours(frame: types.FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("triton_compat.harness.")


def _is_tritons(frame: types.FrameType) -> bool:
    """Tell whether Triton or torch asks for an address, as they do for each argument, also from generated code."""
    module = frame.f_globals.get("__name__") or "triton."
    return module.startswith(("triton.", "triton_compat.harness.", "torch.")) or frame.f_code.co_filename == "<string>"


@contextmanager
def active() -> Iterator[None]:
    """Turn our modes on again. torch turns a mode off while it runs, and starts each thread without any."""
    if state.thread.is_suspended:
        yield
        return
    with ExitStack() as stack:
        if hasattr(torch._C, "_EnableTorchFunction") and not torch._C._is_torch_function_enabled():
            stack.enter_context(_enabled())
        if not any(isinstance(mode, DeviceMode) for mode in _get_current_function_mode_stack()):
            stack.enter_context(DeviceMode())
        if state.following and not any(isinstance(mode, values.Values) for mode in _get_current_dispatch_mode_stack()):
            stack.enter_context(values.Values())
        yield


@contextmanager
def suspended() -> Iterator[None]:
    """Take our modes out from among any others, and keep them out."""
    functions, dispatchers = _get_current_function_mode_stack(), _get_current_dispatch_mode_stack()
    outer, state.thread.is_suspended = state.thread.is_suspended, True
    _set_modes(
        [mode for mode in functions if not isinstance(mode, DeviceMode)],
        [mode for mode in dispatchers if not isinstance(mode, values.Values)],
    )
    try:
        yield
    finally:
        state.thread.is_suspended = outer
        _set_modes(functions, dispatchers)


def _set_modes(functions: list[Any], dispatchers: list[Any]) -> None:
    for stack, wanted in ((torch.overrides, functions), (torch.utils._python_dispatch, dispatchers)):
        current = _get_current_function_mode_stack() if wanted is functions else _get_current_dispatch_mode_stack()
        if current != wanted:
            for _ in current:
                stack._pop_mode()
            for mode in wanted:
                stack._push_mode(mode)


@contextmanager
def _enabled() -> Iterator[None]:
    guard = torch._C._EnableTorchFunction()  # lasts until it is deleted
    try:
        yield
    finally:
        del guard


class _Engine:
    """This runs autograd's engine with our modes on. They are off by then, since `backward()` is a torch function."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self.run_backward = active()(functools.partial(_run_backward, engine))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)


def _run_backward(engine: Any, *args: Any, **kwargs: Any) -> Any:
    return precision.forward(engine.run_backward, args, kwargs)


def install() -> None:
    torch.autograd.Variable._execution_engine = _Engine(torch.autograd.Variable._execution_engine)
    thread: Any = threading.Thread  # a subclass may have a `run` of its own
    thread._bootstrap_inner = active()(thread._bootstrap_inner)
    _entered.extend([DeviceMode(), values.Values()] if state.following else [DeviceMode()])
    for mode in _entered:
        mode.__enter__()


def _caller(depth: int = 1) -> types.FrameType:
    frame = sys._getframe(depth)
    while frame.f_code.co_name in _DISPATCHERS and frame.f_back is not None:
        frame = frame.f_back
    return frame
