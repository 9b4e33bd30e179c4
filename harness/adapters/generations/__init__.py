"""Has an adapter for each generation of Triton's internals.

An adapter is chosen by what a build has, and never by its version, so nightlies and forks need no entry.
"""

from __future__ import annotations

from types import ModuleType

from triton_compat.harness.adapters.backends import Backend
from triton_compat.harness.adapters.generations.base import Generation
from triton_compat.harness.adapters.generations.triton2 import Triton20, Triton21
from triton_compat.harness.adapters.generations.triton3 import Triton3, Triton23
from triton_compat.harness.adapters.patching import find

__all__ = ["Generation", "Unfit", "build", "choose"]

_GENERATIONS = (Triton3, Triton23, Triton21, Triton20)


class Unfit(Exception):
    """The build lacks something that each adapter needs."""


def choose(triton: ModuleType, backend: Backend) -> Generation:
    """Return the first adapter that fits the build, or raise `Unfit`. Those before 3.0 know only NVIDIA."""
    if backend.name != "nvidia" and find(triton, f"backends.{backend.name}.compiler") is None:
        raise Unfit(f"{build(triton)} has no {backend.name.upper()} backend. Triton's own wheels have one from 3.0")
    lacks = []
    for generation in _GENERATIONS:
        missing = [path for path in generation.needs(backend) if find(triton, path) is None]
        if not missing:
            return generation(triton, backend)
        lacks.append((len(missing) / len(generation.needs(backend)), generation.releases, missing[0].replace(":", ".")))
    _, releases, part = min(lacks)
    raise Unfit(f"no adapter fits {build(triton)}: the nearest, for {releases}, needs {triton.__name__}.{part}")


def build(triton: ModuleType) -> str:
    return f"{triton.__name__} {getattr(triton, '__version__', 'of no version')}"
