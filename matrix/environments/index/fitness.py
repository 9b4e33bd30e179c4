"""Whether a build of torch or a release of Triton can use a card with its driver, told before anything is fetched."""

from __future__ import annotations

import re
from collections.abc import Iterable

from packaging.version import Version

from triton_compat.core.architectures import architecture
from triton_compat.matrix.environments import defaults
from triton_compat.matrix.gpus import Gpu

_RUNTIME = re.compile(r"(?:nvidia-cuda-runtime|cuda-toolkit)[^=;]*== *(\d+\.\d+)")


def cuda_of(torch: Version, requirements: Iterable[str]) -> Version | None:
    """The CUDA that a wheel of torch was built for, as its name or its requirements show."""
    if flavour := re.match(r"cu(\d+)(\d)", torch.local or ""):
        return Version(f"{flavour[1]}.{flavour[2]}")
    return next((Version(found[1]) for found in map(_RUNTIME.match, requirements) if found), None)


def why_torch_is_unfit(torch: Version, cuda: Version | None, gpu: Gpu) -> str | None:
    """Why that build cannot use the card, and which index would serve."""
    if cuda is None or (lack := _lack(cuda, gpu)) is None:
        return None
    offered = (other for other, torches in defaults.TORCH_FLAVOURS if torch.public in torches)
    serving = [f"{defaults.TORCH_INDEX}cu{each.major}{each.minor}" for each in offered if _lack(each, gpu) is None]
    advice = f"; set PIP_EXTRA_INDEX_URL={serving[0]} for a build that can use it" if serving else ""
    return f"torch {torch} is built for CUDA {cuda}, which {lack}{advice}"


def why_triton_is_unfit(release: Version, gpu: Gpu) -> str | None:
    if release < Version(architecture(gpu.arch).oldest_triton):
        return f"it is older than the {gpu.name}"
    uses_cuda_13 = any(release >= Version(first) and gpu.capability >= least for first, least in defaults.CUDA_13_PTXAS)
    lack = _lack(Version("13.0"), gpu) if uses_cuda_13 else None
    return lack and f"its ptxas is that of CUDA 13, which {lack}"


def _lack(cuda: Version, gpu: Gpu) -> str | None:
    needs, card = defaults.CUDA.get(str(cuda.major), {}), architecture(gpu.arch)
    if gpu.capability < needs.get("capability", 0) or cuda < Version(card.oldest_cuda):
        return f"has no code for the {gpu.name} ({gpu.arch})"
    if gpu.driver_series < needs.get("driver", 0):
        return f"needs driver {needs['driver']}, and the {gpu.name} has {gpu.driver}"
    return None
