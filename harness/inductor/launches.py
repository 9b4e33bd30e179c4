"""Hands the watcher the launches that Inductor makes with a launcher of its own.

They are then tried through `triton.jit`, which may specialise a kernel further than Inductor does.
"""

from __future__ import annotations

import functools
import inspect
import runpy
from collections.abc import Mapping, Sequence
from typing import Any

from triton_compat.harness.adapters import sources
from triton_compat.harness.adapters.capture import capture, watcher
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.inductor import imports
from triton_compat.harness.protocol.launches import Launch, Place

TUNERS = "torch._inductor.runtime.triton_heuristics"


def install() -> None:
    imports.patch(
        {
            "torch._dynamo.trace_rules": _patch_skip_list,
            TUNERS: _patch_launching,
            "torch._inductor.triton_heuristics": _patch_launching,  # its place in torch 2.3
        }
    )


def _patch_skip_list(module: Any) -> None:
    """Keep Dynamo from going on to compile our own hooks after a graph break."""
    module.add(__name__.partition(".inductor")[0])


def _patch_launching(module: Any) -> None:
    """Show the watcher each launch once its configuration is known, which the kernel's first call chooses."""
    tuner = module.CachingAutotuner
    original = tuner.run

    @functools.wraps(original)
    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if not kernel.launchers and not getattr(kernel, "triton_interpret", False):
            kernel.precompile()
        if len(kernel.launchers) == 1:
            _see(kernel, kernel.launchers[0], args, kwargs)
        return original(kernel, *args, **kwargs)

    def choose(tune: Function, kernel: Any, /, *args: Any, **kwargs: Any) -> None:
        tune(kernel, *args, **kwargs)
        _see(kernel, kernel.launchers[0], args, kwargs)

    def refine(tune: Function, kernel: Any, launcher: Any, /, *args: Any, **kwargs: Any) -> Any:
        _see(kernel, best := tune(kernel, launcher, *args, **kwargs), args, kwargs)
        return best

    tuner.run = run
    wrap(tuner, "autotune_to_one_config", choose)
    wrap(tuner, "coordinate_descent_tuning", refine)


def _see(kernel: Any, launcher: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    def recorded(*_: object) -> watcher.Recorded:
        try:
            return record(kernel, launcher, args, kwargs)
        except Exception as error:
            return Launch(name=kernel.fn.__name__, gaps=[f"Inductor's launch could not be read ({error!r})"]), []

    watcher.see(launcher, _parameters(launcher), args, {}, recorded)


def _parameters(launcher: Any) -> Sequence[str]:
    """Return the names of the launcher's parameters. It is a generated function, and they are the kernel's."""
    code = launcher.__code__
    return code.co_varnames[: code.co_argcount]


def record(kernel: Any, launcher: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> watcher.Recorded:
    function, config, meta = _function(kernel), launcher.config, kernel.triton_meta
    given = {**dict(zip(_parameters(launcher), args)), **kwargs}
    constants = {function.arg_names[key] if isinstance(key, int) else key: it for key, it in meta["constants"].items()}
    values = {**given, **constants, **config.kwargs}  # the launcher gets -1 in place of None, a string or a type
    keywords = {name: values[name] for name in function.arg_names if name in values}
    keywords.update(num_warps=config.num_warps, num_stages=config.num_stages)
    if meta.get("enable_fp_fusion") is False:
        keywords["enable_fp_fusion"] = False
    launch, tensors = capture(function, (), keywords, _grid(kernel, config, values))
    original = sources.original(function)
    launch.generated = original is function and not getattr(kernel, "custom_kernel", False)
    if launch.kernel is not None and original is not function:
        defined = sources.definition(original)
        launch.places[launch.kernel] = Place(defined.file, defined.line)
    launch.tuning = launch.id  # on another release or card, Inductor may well choose another configuration
    return launch, tensors


def _function(kernel: Any) -> Any:
    """Return the kernel's function. One that another process compiled, or that comes from a cache, is loaded again."""
    if kernel.fn.fn is not None:
        return kernel.fn
    reload = getattr(kernel, "_reload_kernel", None)
    return (reload() if reload else runpy.run_path(kernel.filename)[kernel.fn.__name__]).fn


def _grid(kernel: Any, config: Any, values: dict[str, Any]) -> Any:
    if "grid" in values:  # before torch 2.7
        return values["grid"](config.kwargs) if callable(values["grid"]) else values["grid"]
    expression: Any = inspect.getmodule(type(kernel).autotune_to_one_config)
    return expression.GridExpr.from_meta(kernel.inductor_meta, config).eval_slow(values)
