"""Describes AMD's GPUs for compile mode. Nothing here was compared with a real one, so only the certain is refused."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any, ClassVar

from triton_compat.harness.adapters import tracking
from triton_compat.harness.adapters.backends.amd.unlinked import stop_before_linking
from triton_compat.harness.adapters.backends.base import MAX_THREADS, Backend, Demands, Refusal, usual_width
from triton_compat.harness.protocol import events

_MAX_WORK_ITEMS = 2**32 - 1  # along one axis of the grid
_SURE_GRID = 65535  # along the second and third axis; ROCm's releases differ on larger grids
_INTEGER_BYTES = {0xCC: 1, 0xCD: 2, 0xCE: 4}  # after these MessagePack markers. A small number is its own marker
_PRODUCT = re.compile(r"\bv_(mfma|wmma)_")
_LOAD = re.compile(
    r"\b(?:global|buffer)_load_(?:lds_)?(?:d16_(?:hi_)?)?(?:[us]?(byte|short|dword)(?:x(\d))?|[biu](\d+))"
)
_BITS = {"byte": 8, "short": 16, "dword": 32}


class Amd(Backend):
    name, compiler_class, driver_class, utils_class = "amd", "HIPBackend", "HIPDriver", "HIPUtils"
    launcher_class = "HIPLauncher"
    stages: ClassVar[dict[str, events.StageName]] = {"amdgcn": "amdgcn", "hsaco": "hsaco"}

    def without_toolkit(self, triton: ModuleType) -> None:
        stop_before_linking(triton)

    def usage(self, binary: bytes) -> tuple[int | None, int | None]:
        scratch = _note(binary, b".private_segment_fixed_size")
        return _note(binary, b".vgpr_count"), None if scratch is None else scratch // 4

    def code(self, texts: Mapping[str, Any]) -> events.Code:
        """Read the signs of speed from the assembly. It does not show whether a loop is pipelined."""
        text = texts.get("amdgcn", "")
        loads = [int(bits) if bits else _BITS[unit] * int(count or 1) for unit, count, bits in _LOAD.findall(text)]
        return events.Code(found[1] if (found := _PRODUCT.search(text)) else "", usual_width(loads), None)

    def properties(self) -> dict[str, Any]:
        own = {"arch": self.target.full_name, "max_threads_per_sm": self.target.multiprocessor_threads}
        return {**super().properties(), **own, "cooperativeLaunch": 1}

    def max_threads(self, registers: int) -> int:
        return MAX_THREADS  # the compiler spills until the block that it was told of fits

    def check_launch(self, launch: Demands) -> None:
        x, y, z = launch.grid
        if launch.threads > MAX_THREADS or max(x * launch.threads, y, z) > _MAX_WORK_ITEMS:
            raise Refusal("invalid argument")
        if max(y, z) > _SURE_GRID:
            tracking.limit("partial", f"only an AMD GPU can show whether it takes a grid of {x} x {y} x {z}")
        if launch.cooperative and math.prod(launch.grid) > self.target.multiprocessors:
            tracking.limit("partial", "only an AMD GPU can show whether this cooperative grid fits on it at once")


def _note(binary: bytes, key: bytes) -> int | None:
    """Return a number from the binary's metadata, which is a MessagePack map. HIP reads it there too."""
    found = re.search(re.escape(bytes([0xA0 + len(key)]) + key) + b"(.)(.{0,4})", binary, re.DOTALL)
    if found is None:
        return None
    marker = found[1][0]
    return int.from_bytes(found[2][: _INTEGER_BYTES[marker]], "big") if marker in _INTEGER_BYTES else marker
