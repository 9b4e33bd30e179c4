"""Adapts Triton 2.3 and 3.x, where `compile` takes an `ASTSource` and a backend supplies the stages."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

from triton_compat.harness.adapters.backends.base import Backend, Driver
from triton_compat.harness.adapters.driver import Stub
from triton_compat.harness.adapters.generations.base import Generation, Place, Staged
from triton_compat.harness.adapters.generations.without_gpu3 import replace_driver
from triton_compat.harness.adapters.identity import DIRECT_OPTIONS, CompileRequest
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.protocol import events

_STAGES: dict[str, events.StageName] = {"ttir": "ttir", "ttgir": "ttgir", "llir": "llir"}


class _WithBackend(Generation):
    handle = "module"
    parts: ClassVar[tuple[str, ...]] = (
        "compiler.compiler:ASTSource.make_ir",
        "compiler.compiler:ASTSource.hash",
        "compiler.compiler:get_cache_manager",
        "runtime.jit:JITFunction.run",
    )

    @property
    def backend_class(self) -> Any:
        return self.stages_module.CUDABackend

    def wrap_stages(self, staged: Staged) -> None:
        names = {**_STAGES, **self.backend.stages}

        def add_stages(add: Function, backend: Any, stages: dict[str, Function], *args: Any, **kwargs: Any) -> None:
            add(backend, stages, *args, **kwargs)
            stages.update({name: staged(names.get(name, "compile"), step) for name, step in stages.items()})

        wrap(self.backend_class, "add_stages", add_stages)
        self.compiler.ASTSource.make_ir = staged("front-end", self.compiler.ASTSource.make_ir)

    def cache_parts(self, source: Any) -> tuple[Place, Place, Place] | None:
        parts = (type(source), "hash"), (self.compiler, "get_cache_manager"), (type(source), "make_ir")
        return parts if isinstance(source, self.compiler.ASTSource) else None  # Gluon's is a subclass

    def rekeyed(self, key: str, own_key: Function, *args: Any, **kwargs: Any) -> str:
        own_key(*args, **kwargs)  # it may raise
        return f"{key} {getattr(args[0], 'metadata', str)()}"  # 2.3 keeps facts of the arguments with the binary

    def request(self, src: Any, target: Any = None, options: Any = None, *args: Any, **kwargs: Any) -> CompileRequest:
        if not isinstance(src, self.compiler.ASTSource):
            return CompileRequest(Path(str(getattr(src, "path", src))).stem)
        return CompileRequest(
            src.name, src.fn, src.signature, src.constants, options or {}, getattr(src, "attrs", None)
        )

    def launcher(self, binary: Any) -> str:
        return "_run" if "_run" in vars(binary) else "run"


class Triton23(_WithBackend):
    releases = "2.3"
    parts = (
        "compiler.backends.cuda:CUDABackend.add_stages",
        *_WithBackend.parts,
        "compiler.backends.cuda:make_stub",
        "compiler.backends.cuda:path_to_ptxas",
        "compiler.backends.cuda:get_cuda_version_key",
        "runtime.driver:CudaUtils",
        "runtime.driver:CudaDriver.get_current_target",
    )

    @property
    def stages_module(self) -> Any:
        return self.find("compiler.backends.cuda")

    def warm(self) -> None:
        self.stages_module.get_cuda_version_key()

    def stand_in(self, launchers: Path | None = None) -> None:
        self._stand_in_for_triton2(launchers)


class Triton3(_WithBackend):
    releases = "3.x"

    @classmethod
    def needs(cls, backend: Backend) -> tuple[str, ...]:
        return (
            f"backends.{backend.name}.compiler:{backend.compiler_class}.add_stages",
            f"backends.{backend.name}.driver:{backend.driver_class}.get_current_target",
            f"backends.{backend.name}.driver:{backend.utils_class}",
            f"backends.{backend.name}.driver:{backend.launcher_class}",
            "backends:backends",
            "runtime.driver:DriverConfig.set_active",
            *super().needs(backend),
        )

    @property
    def stages_module(self) -> Any:
        return self.find(f"backends.{self.backend.name}.compiler")

    @property
    def backend_class(self) -> Any:
        """Return the class that Triton uses. Up to 3.3, that is in a second copy of the module, loaded by its path."""
        return self.find("backends:backends")[self.backend.name].compiler

    @property
    def stages_namespace(self) -> dict[str, Any]:
        return self.backend_class.__init__.__globals__

    def request_behind(self, binary: Any) -> CompileRequest:
        if not isinstance(binary.src, self.compiler.ASTSource):
            return CompileRequest(binary.name)
        options = {name: getattr(binary.metadata, name, None) for name in DIRECT_OPTIONS}
        return self.request(binary.src, options=options)

    def metadata(self, binary: Any) -> dict[str, Any]:
        return binary.metadata._asdict()

    def warm(self) -> None:
        self.backend_class(self.find("runtime.driver:driver").active.get_current_target()).hash()
        self.find("compiler.code_generator")
        if triton_key := self.find("runtime.cache:triton_key") or self.find("compiler.compiler:triton_key"):
            triton_key()

    def stand_in(self, launchers: Path | None = None) -> None:
        backend = self.backend
        driver = Driver(backend, self.find(f"backends.{backend.name}.driver:{backend.utils_class}"))
        backend.without_toolkit(self.triton)
        parts = [driver] if launchers is None else self._over(Stub(driver, launchers))
        replace_driver(self.triton, backend.name, backend.target.capability, *parts)

    def _over(self, stub: Stub) -> list[Any]:
        """Return the release's own utilities and class of launchers, built over the stub.

        Up to 3.3 there are two copies of their module, and both are changed.
        """
        imported = self.find(f"backends.{self.backend.name}.driver")
        used = self.find("backends:backends")[self.backend.name].driver.get_current_target.__globals__
        headers = Path(imported.__file__).with_name("include")
        for namespace in (vars(imported), used):
            namespace.update(
                compile_module_from_src=lambda src, name, **_: stub.module(src, name, headers),
                compile_module_from_file=lambda src_path, name, **_: stub.module(
                    Path(src_path).read_text(), name, headers
                ),
                library_dirs=list,
                _get_path_to_hip_runtime_dylib=lambda: "stub",
            )
        return [used[self.backend.utils_class](), used[self.backend.launcher_class]]
