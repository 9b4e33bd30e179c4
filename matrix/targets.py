"""Chooses the mode of a run, and the targets for which each of its columns is tested."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from triton_compat.core.architectures import ARCHITECTURES, architecture, capability, maker, nearest
from triton_compat.core.errors import CompatError
from triton_compat.harness.protocol.job import Mode, Target
from triton_compat.matrix.gpus import Gpu, visible_gpus
from triton_compat.matrix.settings import Settings

DEFAULT_ARCH = "sm_90"
AMD_TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")  # AMD's driver lists processors here, CPUs as version 0


@dataclass(frozen=True)
class Platform:
    """A platform is a target in a mode. In gpu mode, `gpus` are the cards of that architecture."""

    mode: Mode
    target: Target
    gpus: tuple[Gpu, ...] = ()

    @property
    def doubt(self) -> str | None:
        """Return a warning if the target's limits are borrowed, so that the card may accept or refuse other kernels."""
        name = self.target.name
        if self.mode != "compile" or name in ARCHITECTURES:
            return None
        return f"The limits of {name} are not known, so those of {nearest(name)} stand in for them"


def choose_mode(settings: Settings) -> tuple[Mode, list[Gpu]]:
    """Return the mode, and the GPUs that it uses, newest first."""
    if settings.mode in ("compile", "interpret"):
        return settings.mode, []
    gpus = sorted(visible_gpus(), key=lambda gpu: -gpu.capability)
    if settings.mode == "gpu" and not gpus:
        raise CompatError(amd_notice() or "--mode gpu needs an NVIDIA GPU, and the driver shows none that is visible")
    return ("gpu" if gpus else "compile"), gpus


def platforms(settings: Settings, mode: Mode, gpus: list[Gpu]) -> list[Platform]:
    """Return a platform for each architecture in the machine, and one that compiles for each other --arch."""
    if mode == "interpret":
        return [Platform(mode, target((*settings.arch, DEFAULT_ARCH)[0]))]
    owned = {gpu.arch: tuple(other for other in gpus if other.arch == gpu.arch) for gpu in gpus}
    others = [arch for arch in settings.arch or ([] if owned else [DEFAULT_ARCH]) if arch not in owned]
    return [Platform("gpu", target(arch), cards) for arch, cards in owned.items()] + [
        Platform("compile", target(arch)) for arch in others
    ]


def target(arch: str) -> Target:
    like = architecture(arch)
    return Target(
        name=arch,
        capability=capability(arch),
        shared_bytes=like.shared_bytes,
        tensor_memory_columns=like.tensor_memory_columns,
        device_name=like.typical.name if arch in ARCHITECTURES else arch,
        multiprocessors=like.typical.multiprocessors,
        memory_bytes=like.typical.memory_gib << 30,
        cache_bytes=like.typical.cache_mib << 20,
        multiprocessor_threads=like.threads,
        multiprocessor_blocks=like.blocks,
        warp_size=like.warp_size,
        maker=maker(arch),
    )


def amd_notice() -> str | None:
    """Return advice for the owner of an AMD GPU, on which nothing is run, or None if this machine has none."""
    names = _amd_architectures()
    if not names:
        return None
    options = " ".join(f"--arch {name}" for name in names)
    how = f"`{options}` compiles for it"
    return f"This machine has an AMD GPU ({', '.join(names)}). Only compile mode is offered for AMD: {how}."


def _amd_architectures() -> list[str]:
    versions: set[str] = set()
    for file in AMD_TOPOLOGY.glob("*/properties"):
        with suppress(OSError):  # a container may read only its own cards
            versions.update(re.findall(r"^gfx_target_version ([1-9]\d{4,})$", file.read_text(), re.MULTILINE))
    return [f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}" for number in sorted(map(int, versions))]
