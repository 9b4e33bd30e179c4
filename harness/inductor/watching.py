"""Observes Dynamo and Inductor, with a GPU or with the stand-ins for one: their stages, launches and fall-backs."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import weakref
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from triton_compat.harness import adapters, recorder
from triton_compat.harness.adapters import sources, tracking, variables
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.inductor import imports, state
from triton_compat.harness.protocol import events

_TORCH = Path(torch.__file__).parent
# A launch that one of these packages made is part of a graph: a traced kernel, or a custom operator.
_GRAPH_RUNNERS = tuple(str(_TORCH / name) for name in ("_inductor", "_functorch", "_higher_order_ops", "_library"))
_SLOW_IMPORTS = ("torch._dynamo", "torch._dynamo.backends.debugging", "torch._inductor")
_tuned: weakref.WeakSet[Any] = weakref.WeakSet()  # the kernels that had several configurations to choose from
_DYNAMO_ENTRY = str(_TORCH / "_dynamo" / "eval_frame.py")


def install(on_gpu: bool) -> None:
    adapters.on_launch(_notice_fallback)
    patch_launching = functools.partial(_patch_launching, on_gpu)
    imports.patch(
        {
            # These are not changed. Their import only counts as a stage, during which other workers may have the GPU.
            **dict.fromkeys(_SLOW_IMPORTS, lambda module: None),
            "torch._dynamo.convert_frame": lambda module: wrap(module, "_compile", _as_a_stage),
            "torch._functorch.config": _patch_caches,
            "torch._inductor.config": _patch_caches,
            "torch._inductor.compile_fx": _patch_code_generation,
            "torch._inductor.runtime.compile_tasks": _patch_assembler,
            "torch._inductor.runtime.triton_heuristics": patch_launching,
            "torch._inductor.triton_heuristics": patch_launching,  # its place in torch 2.3
        }
    )


def forget_graphs() -> None:
    """Reset Dynamo. Old graphs would use up the next case's recompilations, make its shapes dynamic and skip tuning."""
    dynamo, code_cache = sys.modules.get("torch._dynamo"), sys.modules.get("torch._inductor.codecache")
    if dynamo is not None and dynamo.convert_frame.input_codes.seen:
        dynamo.reset()
        if code_cache is not None:
            code_cache.PyCodeCache.cache_clear()


def _notice_fallback(name: str, *launch: Any) -> None:
    """Make the case partial if Python launches a kernel inside a compiled function, since the graph lacks it."""
    frame = inspect.currentframe() if "torch._dynamo" in sys.modules else None
    while frame is not None and not frame.f_code.co_filename.startswith(_GRAPH_RUNNERS):
        # `torch.compiler.disable` enters through the same file, with no callback.
        if frame.f_code.co_filename == _DYNAMO_ENTRY and frame.f_locals.get("callback"):
            reason = f"torch.compile fell back to eager mode for {name}; fullgraph=True would say why"
            state.tell("partial", reason)
            return
        frame = frame.f_back


def _as_a_stage(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with recorder.stage("inductor"):
        return original(*args, **kwargs)


def _patch_code_generation(module: Any) -> None:
    """Make the generation of code a stage, since a backward graph is compiled only when it is first needed."""
    name = "_compile_fx_inner" if hasattr(module, "_compile_fx_inner") else "fx_codegen_and_compile"
    wrap(module, name, _generating)


def _generating(generate: Function, /, *args: Any, **kwargs: Any) -> Any:
    recorder.emit(events.Generated())
    return _as_a_stage(generate, *args, **kwargs)


def _patch_caches(config: Any) -> None:
    """Turn off saved graphs and tuning results, which would hide a failure in making them. Triton's cache stays on."""
    for name in ("fx_graph_cache", "autotune_local_cache", "enable_autograd_cache"):
        if hasattr(config, name):
            setattr(config, name, False)


def _patch_assembler(module: Any) -> None:
    """Undo it after each case when torch points Triton at a ptxas of its own, which it would do once and for good."""

    def for_this_case(choose: Function) -> None:
        if variables.PTXAS not in os.environ:
            inspect.unwrap(choose)()
            if variables.PTXAS in os.environ and state.case is not None:
                state.case.undo.callback(os.environ.pop, variables.PTXAS, None)
                state.tell("note", "torch.compile has Triton use the ptxas that comes with torch, and not its own")

    if hasattr(module, "_set_triton_ptxas_path"):
        wrap(module, "_set_triton_ptxas_path", for_this_case)


def _patch_launching(on_gpu: bool, module: Any) -> None:
    """Report each kernel that Inductor launches, since the adapters do not see its own launcher."""
    original = module.CachingAutotuner.run

    @functools.wraps(original)
    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if state.case is None or kernel in state.case.launched:
            return original(kernel, *args, **kwargs)
        with recorder.stage("launch", events.KernelId(kernel.fn.__name__)):
            result = original(kernel, *args, **kwargs)
        state.case.launched.add(kernel)
        recorder.emit(events.Generated())
        recorder.emit(_describe(kernel, on_gpu))
        return result

    module.CachingAutotuner.run = run
    wrap(module.CachingAutotuner, "bench", _bench)


def _bench(bench: Function, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Time a configuration. That takes Inductor long, so only a hand-written kernel gets the card to itself."""
    _tuned.add(kernel)
    matters = tracking.case.is_timed and getattr(kernel, "custom_kernel", False)
    with recorder.using_gpu("alone") if matters else nullcontext():
        return bench(kernel, *args, **kwargs)


def _describe(kernel: Any, on_gpu: bool) -> events.Kernel:
    name, launcher = kernel.fn.__name__, kernel.launchers[0]  # of the configuration that Inductor chose
    chosen = launcher.config
    options = {"num_warps": chosen.num_warps, "num_stages": chosen.num_stages}
    constants = {**kernel.triton_meta["constants"], **chosen.kwargs}
    identity = adapters.CompileRequest(name, kernel.fn, kernel.triton_meta["signature"], constants, options).kernel_id()
    identity.config = identity.config or {**chosen.kwargs, **options}  # one compiled in another process has no source
    compiled = tracking.case.reported.get(repr(identity))
    return events.Kernel(
        identity,
        reached="launched" if on_gpu else "compiled",
        tuned=kernel in _tuned or not on_gpu,
        shared_bytes=launcher.shared,
        registers=launcher.n_regs,
        spills=launcher.n_spills,
        code=compiled.code if compiled else None,
        uses=sources.uses(kernel.fn) if identity.source else [],
    )
