"""What the adapters need to know of a maker's GPUs, and compile mode's stand-in for its driver."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

from triton_compat.harness.adapters import tracking
from triton_compat.harness.adapters.patching import Function
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Target

MAX_THREADS = 1024  # in a block
REGISTER_FILE = 65536  # registers for one block


@dataclass(frozen=True)
class Assembler:
    label: str
    fingerprint: str


@dataclass(frozen=True)
class Demands:
    """What a launch asks of the card."""

    grid: tuple[int, ...]
    threads: int  # in a block
    registers: int  # of a thread
    shared_bytes: int
    cluster: int  # how many blocks each program is made of
    cooperative: bool  # all blocks must be on the GPU at once


def usual_width(loads: list[int]) -> int | None:
    """Return the width, in bits, with which the most bytes are loaded."""
    return max(set(loads), key=lambda bits: (bits * loads.count(bits), bits), default=None)


class Refusal(Exception):
    """The driver's error, in its own words."""


class Backend(ABC):
    name: ClassVar[str]  # its folder in `triton.backends`, which defines the next four classes
    compiler_class: ClassVar[str]
    driver_class: ClassVar[str]
    utils_class: ClassVar[str]
    launcher_class: ClassVar[str]
    stages: ClassVar[dict[str, events.StageName]]  # those after LLVM's IR. The last makes the binary

    def __init__(self, target: Target) -> None:
        self.target = target

    def assembler(self, triton: ModuleType, compiler: ModuleType) -> Assembler | None:
        """Return the program outside Triton's own library that `compiler` makes binaries with, if there is one."""
        return None

    def without_toolkit(self, triton: ModuleType) -> None:  # noqa: B027
        """Let the compiler do without what only the maker's toolkit has."""

    def properties(self) -> dict[str, Any]:
        """Describe the card as Triton's `get_device_properties` does."""
        return {
            "max_shared_mem": self.target.shared_bytes,
            "max_num_regs": REGISTER_FILE,
            "multiprocessor_count": self.target.multiprocessors,
            "warpSize": self.target.warp_size,
            # These three are an A100's. Only performance models read these.
            "sm_clock_rate": 1_410_000,
            "mem_clock_rate": 1_593_000,
            "mem_bus_width": 5120,
        }

    def shortage(self, metadata: dict[str, Any], registers: int | None) -> str | None:
        """Say what a binary needs more of than the target has, or return None if it fits."""
        for name, needed, limit in (
            ("bytes of shared memory", metadata["shared"], self.target.shared_bytes),
            ("columns of tensor memory", metadata.get("tmem_size") or 0, self.target.tensor_memory_columns),
            ("threads", metadata["num_warps"] * self.target.warp_size, self.max_threads(registers or 1)),
        ):
            if needed > limit:
                return f"it needs {needed:,} {name}, and {self.target.name} allows it {limit:,}"
        return None

    @abstractmethod
    def usage(self, binary: bytes) -> tuple[int | None, int | None]:
        """Return the registers of a thread, and its local memory in words, which Triton calls spills."""

    @abstractmethod
    def code(self, texts: Mapping[str, Any]) -> events.Code:
        """Read the signs of a kernel's speed from `texts`, which has what each stage of the compiler made."""

    @abstractmethod
    def max_threads(self, registers: int) -> int:
        """Return how many threads a block may have, if each uses this many registers."""

    @abstractmethod
    def check_launch(self, launch: Demands) -> None:
        """Raise `Refusal` if the driver would refuse this launch."""


class Driver:
    """Describes the card and loads binaries, in place of the C extension that Triton builds against the driver."""

    def __init__(self, backend: Backend, real: type) -> None:
        self.backend = backend
        self.registers: dict[int, int] = {}  # of each loaded function, by its handle
        self._real_names = real.__init__.__code__.co_names  # type: ignore[misc]

    def get_device_properties(self, device: int) -> dict[str, Any]:
        return self.backend.properties()

    def load_binary(self, name: str, binary: bytes, shared: int, device: int) -> tuple[Any, ...]:
        registers, spills = self.backend.usage(binary)
        handle = len(self.registers) + 1
        self.registers[handle] = registers or 1
        return handle, handle, registers, spills, self.backend.max_threads(registers or 1)

    def unload_module(self, handle: int) -> None:
        pass

    def __getattr__(self, name: str) -> Function:
        if name not in vars(self).get("_real_names", ()):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

        def without_effect(*args: Any, **kwargs: Any) -> None:
            if not name.startswith(("fill_", "set_")):
                tracking.limit("untested", f"compile mode has no stand-in for the driver's {name}")
                raise NotImplementedError(f"{name} needs a GPU")

        return without_effect
