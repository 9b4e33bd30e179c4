"""What the hooks need to know of a generation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, ClassVar

from triton_compat.harness.adapters.backends import Assembler, Backend
from triton_compat.harness.adapters.backends.base import Driver
from triton_compat.harness.adapters.driver import Stub
from triton_compat.harness.adapters.generations.without_gpu2 import replace_old_driver
from triton_compat.harness.adapters.identity import CompileRequest
from triton_compat.harness.adapters.patching import Function, find, wrap
from triton_compat.harness.protocol import events

Place = tuple[Any, str]  # an object, and the name of a function of it
Staged = Callable[[events.StageName, Function], Function]


class Generation(ABC):
    releases: ClassVar[str]
    parts: ClassVar[tuple[str, ...]]  # the private names that this adapter relies on, as `patching.find` takes them
    compiler_module: ClassVar[str] = "compiler.compiler"  # where `compile` and `CompiledKernel` are defined
    handle: ClassVar[str]  # the attribute of a `CompiledKernel` that is None until it is loaded
    ignores_options: ClassVar[bool] = False  # launches that differ only in num_warps or num_stages share a binary

    def __init__(self, triton: ModuleType, backend: Backend) -> None:
        self.triton = triton
        self.backend = backend
        self.compiler = self.find(self.compiler_module)
        self.jit = self.find("runtime.jit")

    @classmethod
    def needs(cls, backend: Backend) -> tuple[str, ...]:
        return (
            *cls.parts,
            f"{cls.compiler_module}:compile",
            f"{cls.compiler_module}:CompiledKernel._init_handles",
            "runtime.jit:JITFunction.cache_key",
            "runtime.autotuner:Autotuner._bench",
            "runtime.autotuner:Autotuner.prune_configs",
            "testing:do_bench",
        )

    @property
    def stages_module(self) -> Any:
        return self.compiler

    @property
    def stages_namespace(self) -> dict[str, Any]:
        """Return the globals of the stages that really run."""
        return vars(self.stages_module)

    def find(self, path: str) -> Any:
        return find(self.triton, path)

    def wrap_run(self, wrapper: Function) -> None:
        """Send each launch through `wrapper(run, function, *args, **kwargs)`."""
        wrap(self.jit.JITFunction, "run", wrapper)

    def replace_compile(self, compile: Function) -> None:
        for module in (self.compiler, self.find("compiler"), self.triton):
            vars(module)["compile"] = compile

    def without_device(self) -> dict[str, Any]:
        """Return keywords that keep `compile` from asking the GPU anything, as a forked process must not."""
        return {}

    @abstractmethod
    def wrap_stages(self, staged: Staged) -> None:
        """Replace each step of the pipeline with `staged(its stage, step)`."""

    @abstractmethod
    def cache_parts(self, source: Any) -> tuple[Place, Place, Place] | None:
        """Return what `compile` calls for the source's key, for its folder of the cache, and as its front end."""

    @abstractmethod
    def rekeyed(self, key: str, own_key: Function, *args: Any, **kwargs: Any) -> str:
        """Return the source's key, with `key` in place of all that the front end consumes."""

    def module_in(self, made: Any) -> Any:
        """Return the module of IR from the front end's result."""
        return made

    @abstractmethod
    def request(self, *args: Any, **kwargs: Any) -> CompileRequest:
        """Read the arguments of `compile`."""

    def request_behind(self, binary: Any) -> CompileRequest:
        """Return what can be known of a binary whose compile was not seen."""
        return CompileRequest(binary.metadata["name"])

    def metadata(self, binary: Any) -> dict[str, Any]:
        return binary.metadata

    @abstractmethod
    def launcher(self, binary: Any) -> str:
        """Return the name of the attribute in which a loaded binary holds its launcher."""

    def assembler(self) -> Assembler | None:
        return self.backend.assembler(self.triton, self.stages_module)

    @abstractmethod
    def warm(self) -> None:
        """Do what Triton does once in a process, so that each forked case need not."""

    @abstractmethod
    def stand_in(self, launchers: Path | None = None) -> None:
        """Take the place of the GPU's driver. With a folder to build them in, the release's own launchers run."""

    def _stand_in_for_triton2(self, launchers: Path | None) -> None:
        driver = Driver(self.backend, self.find("runtime.driver:CudaUtils") or self.compiler.CudaUtils)
        stub = None if launchers is None else Stub(driver, launchers)
        generate = (self.find("compiler.make_launcher") or self.compiler).generate_launcher
        headers = Path(self.triton.__path__[0], "third_party", "cuda", "include")

        def make_stub(name: str, signature: Any, constants: Any, *ids: Any, **for_its_key: Any) -> str:
            assert stub is not None
            return stub.file(generate(constants, signature, *ids), headers)

        replace_old_driver(self.triton, self.backend.target.capability, driver, stub and make_stub)
