"""Describes NVIDIA's GPUs: which ptxas assembles for them, and which launches CUDA allows."""

from __future__ import annotations

import inspect
import math
import operator
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from triton_compat.harness.adapters import tracking
from triton_compat.harness.adapters.backends.base import (
    MAX_THREADS,
    REGISTER_FILE,
    Assembler,
    Backend,
    Demands,
    Refusal,
)
from triton_compat.harness.adapters.backends.nvidia import cubin, ptx
from triton_compat.harness.protocol import events

_WARP = 32
_MAX_GRID = (2**31 - 1, 65535, 65535)
_SCHEDULERS = 4  # each has a quarter of the register file
_REGISTER_UNIT = 256  # a warp's registers are allocated in multiples of this
_SHARED_UNIT = 128  # and a block's shared memory in multiples of this, at the least
_PORTABLE_CLUSTER, _MAX_CLUSTER = 8, 16


class Nvidia(Backend):
    name, compiler_class, driver_class, utils_class = "nvidia", "CUDABackend", "CudaDriver", "CudaUtils"
    launcher_class = "CudaLauncher"
    stages: ClassVar[dict[str, events.StageName]] = {"ptx": "ptx", "cubin": "ptxas"}
    usage = staticmethod(cubin.usage)

    def assembler(self, triton: ModuleType, compiler: ModuleType) -> Assembler | None:
        """Ask the release which ptxas it picks for the target, since each may silently fall back to its own."""
        try:
            get = getattr(compiler, "get_ptxas", None) or getattr(compiler, "path_to_ptxas", None)
            arguments = [self.target.capability] if get and inspect.signature(get).parameters else []
            found = get(*arguments) if get else compiler._path_to_binary("ptxas")
            command = found[0] if isinstance(found, tuple) else found.path
        except (RuntimeError, OSError, subprocess.CalledProcessError):  # compiling will raise the same
            return None
        path = Path(command if os.path.exists(command) else command.split(" ")[0]).resolve()  # 2.x allows options
        banner = subprocess.run([path, "--version"], capture_output=True, text=True, errors="replace").stdout
        version = re.search(r"\bV(\d[\d.]*)", banner) or re.search(r"release (\d[\d.]*)", banner)
        bundled = Path(os.path.abspath(command)).is_relative_to(triton.__path__[0])
        return Assembler(
            label=f"{version[1] if version else 'unknown'} ({f'bundled {path.name}' if bundled else command})",
            fingerprint=f"{command} {path.stat().st_size} {path.stat().st_mtime_ns} {banner}",
        )

    def code(self, texts: Mapping[str, Any]) -> events.Code:
        return ptx.code(texts.get("ptx", ""))

    def max_threads(self, registers: int) -> int:
        return min(MAX_THREADS, _threads_with_registers(registers))

    def check_launch(self, launch: Demands) -> None:
        if refusal := self._refusal(launch):
            raise Refusal(refusal)
        if launch.cluster > _PORTABLE_CLUSTER:
            tracking.limit("partial", f"whether a cluster of {launch.cluster} blocks is launched depends on the card")
        elif launch.cluster > 1 and launch.cooperative and math.prod(launch.grid) > 1:
            tracking.limit("partial", "whether a cooperative grid of clusters fits depends on the card")

    def _refusal(self, launch: Demands) -> str | None:
        """Return the error with which CUDA refuses the launch, or None if it accepts it."""
        grid = (launch.grid[0] * launch.cluster, *launch.grid[1:])
        if launch.threads > MAX_THREADS or any(map(operator.gt, grid, _MAX_GRID)):
            return "invalid argument"
        if launch.threads > self.max_threads(launch.registers):
            return "too many resources requested for launch"
        if launch.cluster > (_MAX_CLUSTER if self.target.capability >= 90 else 1):
            return "a kernel launch error has occurred due to cluster misconfiguration"
        if launch.cooperative and math.prod(grid) > self._resident_blocks(launch) * self.target.multiprocessors:
            return "too many blocks in cooperative launch"
        return None

    def _resident_blocks(self, launch: Demands) -> int:
        """Return how many of the launch's blocks a multiprocessor holds at a time."""
        target = self.target
        reserved = 1024 if target.capability >= 80 else 0  # of each block's shared memory, by the driver
        shared = _round_up(launch.shared_bytes + reserved, _SHARED_UNIT)
        threads = min(target.multiprocessor_threads, _threads_with_registers(launch.registers))
        return min(
            target.multiprocessor_blocks, threads // launch.threads, (target.shared_bytes + reserved) // (shared or 1)
        )


def _threads_with_registers(registers: int) -> int:
    """Return how many threads one multiprocessor's registers are enough for."""
    return REGISTER_FILE // _SCHEDULERS // _round_up(registers * _WARP, _REGISTER_UNIT) * _SCHEDULERS * _WARP


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
