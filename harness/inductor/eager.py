"""Replaces `torch.compile` where Inductor is out of reach. The functions then run eagerly, and say so."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from triton_compat.harness import adapters
from triton_compat.harness.inductor import state
from triton_compat.harness.protocol.job import Job


class EagerCompile:
    def __init__(self, job: Job, why: str) -> None:
        self._why = why
        self._interpreting = job.mode == "interpret"  # which says nothing of any compiler
        self._depth = 0
        adapters.on_launch(self._notice_launch)

    def __call__(self, model: Any = None, *, disable: bool = False, backend: Any = None, **options: Any) -> Any:
        if model is None:
            return functools.partial(self, disable=disable, backend=backend)
        if disable:
            return model
        generates_kernels = not _is_without_kernels(backend)
        if isinstance(model, torch.nn.Module):
            return _EagerModule(model, self._watched(model.__call__, generates_kernels))
        if inspect.isclass(model):
            model.__call__ = self._watched(model.__call__, generates_kernels)  # type: ignore[method-assign]
            return model
        return self._watched(model, generates_kernels)

    def _watched(self, function: Callable[..., Any], generates_kernels: bool) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            reason = f"torch.compile was left out, because {self._why}"
            state.tell("partial" if generates_kernels and not self._interpreting else "note", reason)
            self._depth += 1
            try:
                return function(*args, **kwargs)
            finally:
                self._depth -= 1

        return call

    def _notice_launch(self, *launch: Any) -> None:
        if self._depth:
            state.tell("untested", "a Triton kernel was launched under torch.compile, which was left out")


def _is_without_kernels(backend: Any) -> bool:
    """Tell whether the backend writes no kernels. `flex_attention` and `torch.cond` use such a one when run eagerly."""
    return backend in ("eager", "aot_eager") or getattr(backend, "__module__", "") == "torch._dynamo.backends.debugging"


class _EagerModule(torch.nn.Module):
    """As Dynamo's wrapper does, this holds the module as `_orig_mod` and lends its attributes."""

    def __init__(self, module: torch.nn.Module, forward: Callable[..., Any]) -> None:
        super().__init__()
        self._orig_mod = module
        self.forward = forward

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_modules", "_orig_mod"):
            return super().__getattr__(name)
        return getattr(self._orig_mod, name)
