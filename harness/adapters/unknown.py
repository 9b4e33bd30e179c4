"""Notices launches on a GPU under a build that no adapter fits, through the public `kernel[grid](...)` alone."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from triton_compat.harness.adapters import sources, tracking
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.adapters.tracking import Specialisation
from triton_compat.harness.protocol import events


def observe(triton: ModuleType) -> None:
    """Hook `KernelInterface`, the base of autotuned kernels too, or `JITFunction` in a build from before it."""
    kernel_class = getattr(triton, "KernelInterface", None) or getattr(triton, "JITFunction", None)
    kernel_class = kernel_class or getattr(getattr(triton, "runtime", None), "KernelInterface", None)
    if hasattr(kernel_class, "__getitem__"):
        wrap(kernel_class, "__getitem__", _subscript)


def _subscript(subscript: Function, kernel: Any, grid: Any) -> Function:
    launcher = subscript(kernel, grid)
    function = sources.innermost(kernel)
    if function is None:
        return launcher

    def launch(*args: Any, **kwargs: Any) -> Any:
        result = launcher(*args, **kwargs)
        specialisation = _specialisation(function)
        if specialisation not in tracking.case.launched:
            tracking.case.launched.add(specialisation)
            tracking.report(specialisation, "launched")
        for callback in tracking.callbacks:
            callback(specialisation.id.name, {**dict(zip(function.arg_names, args)), **kwargs}, None)
        return result

    return launch


@functools.cache
def _specialisation(function: Any) -> Specialisation:
    """Return one for all of the function's launches, since only private parts tell which binary ran."""
    kernel = events.KernelId(function.fn.__name__, source=sources.definition(function))
    return Specialisation(kernel, function, sources.uses(function))
