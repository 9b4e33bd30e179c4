"""The torch function mode through which every call passes, and what keeps it on where torch would leave it off."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from triton_compat.harness.standins import placement

_GO_BETWEENS = ("__torch_function__", "handle_torch_function")


class Gpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
            if name not in placement.ANSWERS:
                return func(*args, **kwargs)
        truthful = placement.sees_the_cpu(_caller())
        if name in placement.ANSWERS and args and isinstance(args[0], torch.Tensor):
            return placement.ANSWERS[name] if not truthful and placement.on_gpu(args[0]) else func(*args, **kwargs)
        if func is torch.device:
            return func("cuda", *args) if args and isinstance(args[0], int) else func(*args, **kwargs)
        if name == "_parse_to":
            return func(*args, **kwargs)
        if name == "record_stream":
            return None
        if func in placement.MOVES:
            return placement.move(func, args, kwargs, truthful)
        return placement.create(_call, func, args, kwargs, truthful)


@contextmanager
def active() -> Iterator[None]:
    with ExitStack() as stack:
        if not any(isinstance(mode, Gpu) for mode in _get_current_function_mode_stack()):
            stack.enter_context(Gpu())
        yield


class _Engine:
    """Autograd's engine. `backward()` is a torch function, so the mode is off by the time it gets here."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        with active():
            return self._engine.run_backward(*args, **kwargs)


def install() -> None:
    torch.autograd.Variable._execution_engine = _Engine(torch.autograd.Variable._execution_engine)
    Gpu().__enter__()


def _call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return func(*args, **kwargs)


def _caller() -> types.FrameType:
    frame = sys._getframe(1)
    while frame.f_code.co_name in _GO_BETWEENS and frame.f_back is not None:
        frame = frame.f_back
    return frame
