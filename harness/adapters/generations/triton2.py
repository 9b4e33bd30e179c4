"""Adapts Triton 2.0 to 2.2, where `compile` takes the `@jit` function and its stages are functions of one module."""

from __future__ import annotations

import copy
import functools
import sys
from pathlib import Path
from typing import Any, ClassVar

from triton_compat.harness.adapters import sources
from triton_compat.harness.adapters.backends.base import Backend
from triton_compat.harness.adapters.generations.base import Generation, Place, Staged
from triton_compat.harness.adapters.identity import CompileRequest
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.protocol import events


class _Triton2(Generation):
    handle = "cu_module"
    cache_manager: ClassVar[str] = "get_cache_manager"
    stages: ClassVar[dict[str, events.StageName]] = {
        "ttir_to_ttgir": "ttgir",
        "ttgir_to_llir": "llir",
        "llir_to_ptx": "ptx",
        "ptx_to_cubin": "ptxas",
    }

    @classmethod
    def needs(cls, backend: Backend) -> tuple[str, ...]:
        steps = (*cls.stages, "make_hash", cls.cache_manager, "make_stub", "path_to_ptxas")
        return (*(f"{cls.compiler_module}:{step}" for step in steps), *super().needs(backend))

    def wrap_run(self, wrapper: Function) -> None:
        if not hasattr(self.jit.JITFunction, "_make_launcher"):
            super().wrap_run(wrapper)
            return

        # Before 2.2, each function has a `run` of its own, generated from its parameters.
        def make_launcher(make: Function, function: Any) -> Function:
            run = make(function)
            return functools.partial(wrapper, lambda _, /, *args, **kwargs: run(*args, **kwargs), function)

        wrap(self.jit.JITFunction, "_make_launcher", make_launcher)
        ops = [module for name, module in sys.modules.items() if name.startswith(f"{self.triton.__name__}.ops.")]
        for value in [value for module in ops for value in vars(module).values()]:
            if (function := sources.innermost(value)) is not None:  # made while Triton was being imported
                function.run = function._make_launcher()

    def wrap_stages(self, staged: Staged) -> None:
        for name, stage in self.stages.items():
            setattr(self.compiler, name, staged(stage, getattr(self.compiler, name)))

    def cache_parts(self, source: Any) -> tuple[Place, Place, Place] | None:
        module = self.compiler
        parts = (module, "make_hash"), (module, self.cache_manager), (module, next(iter(self.stages)))
        return parts if sources.is_jit(source) else None

    def rekeyed(self, key: str, own_key: Function, *args: Any, **kwargs: Any) -> str:
        function = copy.copy(args[0])
        function.hash = f"{key} {kwargs.get('extern_libs')} {getattr(self.jit, 'version_key', str)()}"
        return own_key(function, *args[1:], **kwargs)

    def without_device(self) -> dict[str, Any]:
        return {"cc": self.backend.target.capability}

    def request(self, fn: Any, **options: Any) -> CompileRequest:
        if not sources.is_jit(fn):
            return CompileRequest(Path(fn).stem)
        signature = options.get("signature", {})
        if isinstance(signature, str):
            signature = dict(enumerate(kind.strip() for kind in signature.split(",")))
        return CompileRequest(fn.__name__, fn, signature, options.get("constants", {}), options)

    def launcher(self, binary: Any) -> str:
        return "c_wrapper"

    def stand_in(self, launchers: Path | None = None) -> None:
        self._stand_in_for_triton2(launchers)


class Triton20(_Triton2):
    releases = "2.0"
    compiler_module = "compiler"
    parts = ("compiler:CudaUtils", "runtime.jit:version_key", "runtime.jit:JITFunction._make_launcher")
    stages: ClassVar[dict[str, events.StageName]] = {
        "build_triton_ir": "front-end",
        "optimize_triton_ir": "ttir",
        **_Triton2.stages,
    }
    cache_manager = "CacheManager"
    ignores_options = True

    def module_in(self, made: Any) -> Any:
        return made[0]

    def warm(self) -> None:
        self.jit.version_key()


class Triton21(_Triton2):
    releases = "2.1 and 2.2"
    parts = ("runtime.driver:CudaUtils", "runtime.driver:LazyProxy", "runtime.jit:JITFunction._conclude_device_type")
    stages: ClassVar[dict[str, events.StageName]] = {
        "ast_to_ttir": "front-end",
        "optimize_ttir": "ttir",
        "optimize_ttgir": "ttgir",
        **_Triton2.stages,
    }

    def warm(self) -> None:
        version_key = self.find("common.backend:get_cuda_version_key") or self.find("runtime.jit:version_key")
        if version_key:
            version_key()
