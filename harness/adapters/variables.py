"""Follows the variables that steer the compiler. A test, or torch, may set them after Triton has looked."""

from __future__ import annotations

import functools
import os
import re

from triton_compat.harness.adapters.generations import Generation

PTXAS = "TRITON_PTXAS_PATH"
# No release has all of its own variables in its cache key.
_STEERING = re.compile(
    r"(TRITON_(?!CACHE_DIR$|COMPAT_)|MLIR_|LLVM_|NVPTX_|PTXAS_|AMDGCN_|DISABLE_|ENABLE_(MMA|TMA)|OPTIMIZE_EPI)"
)

_ptxas = os.environ.get(PTXAS)


def steering() -> list[tuple[str, str]]:
    return sorted((name, os.environ[name]) for name in os.environ if _STEERING.match(name))


def follow_ptxas(generation: Generation) -> None:
    """Have Triton look for ptxas again if the variable has changed. It remembers the one from the worker's start."""
    global _ptxas
    if _ptxas != os.environ.get(PTXAS):
        _ptxas = os.environ.get(PTXAS)
        for value in list(generation.stages_namespace.values()):
            if isinstance(value, functools._lru_cache_wrapper):
                value.cache_clear()
