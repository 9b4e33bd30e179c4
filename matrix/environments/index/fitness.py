"""Tells whether a build of torch or a release of Triton can use this machine's cards, before anything is fetched."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from packaging.version import Version

from triton_compat.core.architectures import architecture
from triton_compat.matrix.environments import defaults
from triton_compat.matrix.gpus import Gpu

_RUNTIME = re.compile(r"(?:nvidia-cuda-runtime|cuda-toolkit)[^=;]*== *(\d+\.\d+)")


def cuda_of(torch: Version, requirements: Iterable[str]) -> Version | None:
    """Return the version of CUDA that a wheel of torch was built for, as its name or its requirements show."""
    if flavour := re.match(r"cu(\d+)(\d)", torch.local or ""):
        return Version(f"{flavour[1]}.{flavour[2]}")
    return next((Version(found[1]) for found in map(_RUNTIME.match, requirements) if found), None)


def why_torch_is_unfit(torch: Version, cuda: Version | None, gpu: Gpu) -> str | None:
    """Return why a build of torch cannot use one of the cards, and what would serve. Return None if it can use all."""
    if cuda is None or not (lacks := _lacks(torch, cuda, gpu)):
        return None
    listed = (other for other, torches in defaults.TORCH_FLAVOURS if torch.base_version in torches)
    if gpu.arch in defaults.JETSONS:
        advice = "; a Jetson needs NVIDIA's own build, which --torch system takes once it is installed"
    elif serving := next((each for each in listed if not _lacks(torch, each, gpu)), None):
        index = f"{defaults.TORCH_INDEX}cu{serving.major}{serving.minor}"
        advice = f"; set PIP_EXTRA_INDEX_URL={index} for a build that can use it"
    else:
        advice = "; we know of no build of that torch for this machine"
    return f"torch {torch} is built for CUDA {cuda}, which {next(iter(lacks.values()))}{advice}{_apart(gpu, lacks)}"


def why_triton_is_too_old(release: Version, gpu: Gpu) -> str | None:
    newer = [card for card in gpu.kinds if release < Version(architecture(card.arch).oldest_triton)]
    return f"it is older than the {newer[0].name}{_apart(gpu, newer)}" if newer else None


def why_driver_is_too_old(triton: Version, gpu: Gpu, variables: Collection[str]) -> str | None:
    """Return why the driver cannot load what this Triton's own ptxas makes, or None if it can.

    A driver loads no binary of a newer major version of CUDA than its own. Nothing is refused if one of `variables`
    names another ptxas.
    """
    unfit = {card: cuda for card in gpu.kinds if (cuda := _ptxas(triton, card)) > newest_cuda(card)}
    if not unfit or not {"TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"}.isdisjoint(variables):
        return None
    card, cuda = max(unfit.items(), key=lambda each: each[1])
    oldest = max(Version(architecture(card.arch).oldest_cuda).major, 12 if triton >= defaults.NEEDS_CUDA_12 else 11)
    repair = ""
    if oldest <= newest_cuda(card):
        variable = "TRITON_PTXAS_BLACKWELL_PATH" if cuda == 13 else "TRITON_PTXAS_PATH"
        repair = f", name a ptxas of CUDA {newest_cuda(card)} with --env {variable}=FILE"
    return (
        f"its ptxas for the {card.name} is that of CUDA {cuda}, whose binaries need driver {defaults.DRIVERS[cuda]}, "
        f"and this machine has {card.driver}. Update the driver{repair}, or only compile, with --mode compile"
        f"{_apart(gpu, unfit)}"
    )


def newest_cuda(gpu: Gpu) -> int:
    """Return the newest major CUDA that the driver runs. NVIDIA's package for forward compatibility raises it."""
    return max([gpu.cuda, *(cuda for cuda, driver in defaults.DRIVERS.items() if gpu.driver_series >= driver)])


def _ptxas(triton: Version, card: Gpu) -> int:
    """Return the major CUDA of Triton's ptxas for the card. A nightly may predate a change in its own release."""
    age = Version(f"{triton.base_version}.dev0") if triton.local else triton
    is_newer = any(age >= Version(first) and card.capability >= least for first, least in defaults.CUDA_13_PTXAS)
    return 13 if is_newer else 12


def _lacks(torch: Version, cuda: Version, gpu: Gpu) -> dict[Gpu, str]:
    """Return the cards that this build of torch cannot use, each with the reason."""
    floors = [
        least for cudas, torches, least in defaults.TORCH_FLOORS if cuda in cudas and torch.base_version in torches
    ]
    found = {}
    for card in gpu.kinds:
        if card.capability < max(floors, default=0) or cuda < Version(architecture(card.arch).oldest_cuda):
            found[card] = f"has no code for the {card.name} ({card.arch})"
        elif cuda.major > newest_cuda(card) and cuda.major in defaults.DRIVERS:
            found[card] = f"needs driver {defaults.DRIVERS[cuda.major]}, and the {card.name} has {card.driver}"
    return found


def _apart(gpu: Gpu, unfit: Collection[Gpu]) -> str:
    """Return advice on testing one card alone, if there is one that is not among the `unfit`."""
    card = next((card for card in gpu.kinds if card not in unfit), None)
    return f". To test on the {card.name} alone, set CUDA_VISIBLE_DEVICES={card.index}" if card else ""
