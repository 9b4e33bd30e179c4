"""Watches `torch.compile`, stands in for the GPU that it needs, or leaves it out."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch

from triton_compat.harness.adapters.patching import Function, around, wrap
from triton_compat.harness.inductor import eager, imports, launches, state, support, watching
from triton_compat.harness.protocol.job import Job

if TYPE_CHECKING:
    import pytest


def install(job: Job) -> None:
    if support.known_reason(job) is None:
        launches.install()
        watching.install(on_gpu=job.mode == "gpu")
        if job.mode == "gpu":
            return
    chooser = _Chooser(job)
    torch.compile = around(torch.compile, chooser.compile)
    if job.mode == "compile":
        imports.patch(
            {
                "torch._dynamo.eval_frame": lambda module: wrap(module.OptimizeContext, "__call__", chooser.optimize),
                "torch._inductor.compile_fx": lambda module: wrap(module, "compile_fx_aot", _ahead_of_time),
            }
        )


@contextmanager
def case() -> Iterator[None]:
    state.case = state.CompileState()
    try:
        yield
    finally:
        if state.case.wanted_inductor and not state.case.reached_inductor:
            state.tell("partial", "torch.compile ran eagerly, and gave Inductor no graph; fullgraph=True would say why")
        state.case.undo.close()
        state.case = None
        watching.forget_graphs()


def likely_users(items: Mapping[str, pytest.Item]) -> list[str]:
    """Return the cases that seem to call `torch.compile`. This serves only to save time."""
    codes = {case: getattr(getattr(item, "function", None), "__code__", None) for case, item in items.items()}
    return [case for case, code in codes.items() if code and {"torch", "compile"} <= set(code.co_names)]


def out_of_reach(job: Job, items: Mapping[str, pytest.Item]) -> dict[str, str]:
    """Return the cases that are marked `needs_inductor` and cannot have it, each with the reason."""
    if likely_users(items):
        support.why_not(job)  # once here, and not in the fork of each case
    marked = [case for case, item in items.items() if item.get_closest_marker("needs_inductor")]
    return {case: reason for case in marked if (reason := support.why_not(job))}


class _Chooser:
    """This chooses between the real compiler and the eager one. That takes seconds, so it waits for the first use."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def compile(self, compile: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._eager is not None:
            return self._eager(*args, **kwargs)
        torch.compile = compile  # which Dynamo knows when it meets it
        return compile(*args, **kwargs)

    def optimize(self, optimize: Function, context: Any, function: Any) -> Any:
        """Make the same choice for `torch._dynamo.optimize`, which goes round `torch.compile`."""
        return optimize(context, function) if self._eager is None else self._eager(function)

    @functools.cached_property
    def _eager(self) -> eager.EagerCompile | None:
        reason = support.why_not(self._job)
        if reason is not None:
            return eager.EagerCompile(self._job, reason)
        from triton_compat.harness.inductor import standins

        standins.install()
        return None


def _ahead_of_time(compile: Function, /, *args: Any, **kwargs: Any) -> Any:
    state.tell("untested", "compile mode has no stand-ins for AOTInductor")
    return compile(*args, **kwargs)
