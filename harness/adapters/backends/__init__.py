"""Has a backend for each maker of GPUs. What differs between Triton's releases is in `generations`."""

from triton_compat.harness.adapters.backends.amd import Amd
from triton_compat.harness.adapters.backends.base import Assembler, Backend
from triton_compat.harness.adapters.backends.nvidia import Nvidia
from triton_compat.harness.protocol.job import Target

__all__ = ["Assembler", "Backend", "choose"]


def choose(target: Target) -> Backend:
    return Amd(target) if target.maker == "amd" else Nvidia(target)
