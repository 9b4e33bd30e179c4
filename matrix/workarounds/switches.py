"""Lists the switches, which are environment variables that steer Triton's compiler. A release may ignore one."""

from __future__ import annotations

import functools
import re
import shutil
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from packaging.version import Version

from triton_compat.core import architectures
from triton_compat.core.model import Failure
from triton_compat.harness.protocol.changes import Change
from triton_compat.matrix.environments import Store, home
from triton_compat.matrix.workarounds.trials import Changes

_PTXAS = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")
_BLACKWELL = 100  # a release that ships two reads the second variable for these cards, and 3.9 for Hopper too
_STAGES = ("front-end", "ttir", "ttgir", "llir", "ptx", "amdgcn", "ptxas", "hsaco")
# No switch is free, since it reaches every kernel of the process, also those that the case does not launch.
_LEAST_COST = 0.05


class Switch(NamedTuple):
    name: str
    value: int | str
    targets: tuple[str, ...]  # how their names begin
    stage: str  # the first that it bears on
    effect: str
    cost: float = _LEAST_COST  # the share of time that it is taken to add, beyond what the binary's signs show


_SWITCHES = (
    Switch("AMDGCN_USE_BUFFER_OPS", 0, ("gfx",), "ttgir", "turns off buffer loads and stores"),
    Switch("TRITON_HIP_USE_BLOCK_PINGPONG", 0, ("gfx942", "gfx950"), "ttgir", "turns off ping-pong scheduling"),
    Switch("TRITON_HIP_USE_IN_THREAD_TRANSPOSE", 0, ("gfx942",), "ttgir", "turns off transposing in registers"),
    Switch("TRITON_HIP_USE_ASYNC_COPY", 0, ("gfx950", "gfx125"), "ttgir", "turns off asynchronous copies"),
    Switch("DISABLE_LLVM_OPT", "disable-lsr", ("sm_", "gfx"), "llir", "turns off LLVM's strength reduction of loops"),
    Switch("DISABLE_MMA_V3", 1, ("sm_90",), "ttgir", "turns off wgmma", 0.5),
    Switch("DISABLE_MMA_V5", 1, ("sm_10", "sm_11"), "ttgir", "turns off tcgen05", 0.5),
    Switch("DISABLE_LLVM_OPT", 1, ("sm_", "gfx"), "llir", "turns off LLVM's optimiser", 1.0),
    Switch("DISABLE_PTXAS_OPT", 1, ("sm_",), "ptxas", "turns off the optimiser of ptxas", 2.0),
)


def candidates(failure: Failure, target: str) -> Iterator[Changes]:
    for each in _SWITCHES:
        if target.startswith(each.targets) and _bears_on(each.stage, failure):
            yield (Change("switch", each.name, each.value),)


def other_assemblers(failure: Failure, target: str, own: str | None) -> Iterator[Changes]:
    """Yield the next newer ptxas, the newest and the next older, of those on this machine."""
    if own is None or not _bears_on("ptx", failure):
        return
    version = Version(own.split()[0])
    newer = sorted(each for each in _assemblers() if each > version)
    older = sorted(each for each in _assemblers() if each < version)
    names = _PTXAS if architectures.capability(target) >= _BLACKWELL or "blackwell" in own else _PTXAS[:1]
    for each in dict.fromkeys([*newer[:1], *newer[-1:], *older[-1:]]):
        yield tuple(Change("switch", name, _assemblers()[each][0]) for name in names)


def cost(changes: Changes) -> float:
    return sum(each.cost if (each := _switch(change)) else _LEAST_COST for change in changes if change.kind == "switch")


def effect(change: Change) -> str:
    """Say what a switch does."""
    if switch := _switch(change):
        return f"It {switch.effect} in every kernel of the process."
    version, origin = next((key, origin) for key, (path, origin) in _assemblers().items() if path == change.value)
    kept = f" It comes with Triton {origin}. Use a copy, since `triton-compat envs` can remove it." if origin else ""
    return f"That is ptxas {version}, which then assembles every kernel of the process.{kept}"


def _switch(change: Change) -> Switch | None:
    return next((each for each in _SWITCHES if (each.name, each.value) == (change.name, change.value)), None)


def _bears_on(stage: str, failure: Failure) -> bool:
    """Return whether a change to this stage can affect the failure. Shared memory is laid out before LLVM runs."""
    failed = "ttgir" if failure.cause == "out-of-shared-memory" else failure.stage
    return failed not in _STAGES or _STAGES.index(failed) >= _STAGES.index(stage)


@functools.cache
def _assemblers() -> dict[Version, tuple[str, str]]:
    """Return the path of each ptxas, and the release of Triton that ships it. That of a CUDA toolkit has none."""
    shipped = [
        (str(path), manifest.package.version)
        for layer in Store(home()).layers()
        if (manifest := layer.manifest) and manifest.package and manifest.package.kind == "release"
        for site in layer.sites
        for path in site.glob("triton/backends/nvidia/bin/ptxas*")
    ]
    found = {}
    for path, origin in [*shipped, *((each, "") for each in [shutil.which("ptxas")] if each)]:
        said = subprocess.run([path, "--version"], capture_output=True, text=True, check=False).stdout
        if version := re.search(r"\bV(\d+(?:\.\d+)+)", said):
            found[Version(version[1])] = path, origin
    return found
