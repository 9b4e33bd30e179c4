"""Finds the torch that goes with a Triton, according to the requirements of torch's own wheels."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from triton_compat.matrix.environments import defaults
from triton_compat.matrix.environments.index.interpreters import Interpreter
from triton_compat.matrix.environments.index.wheels import Index, Wheel
from triton_compat.matrix.environments.packages import Package, parse_requirements

Pins = dict[Version, list[Requirement]]  # by torch version
_READING = threading.Lock()  # so that columns which are built at once do not all ask the index


def of_releases(index: Index, interpreter: Interpreter) -> Pins:
    """Return the Triton that each release of torch declares. Raise `Unavailable` if a wheel cannot be read."""
    with _READING, ThreadPoolExecutor(8) as pool:
        wheels = {
            wheel.version: wheel
            for wheel in reversed(index.wheels("torch"))
            if wheel.version.major >= 2 and is_release(wheel) and not is_cpu(wheel.version) and interpreter.loads(wheel)
        }
        found = pool.map(index.requirements, wheels.values())
        return {torch: triton_pins(lines, interpreter) for torch, lines in zip(wheels, found, strict=True)}


def triton_pins(requirements: Iterable[str] | None, interpreter: Interpreter) -> list[Requirement]:
    found = parse_requirements((line for line in requirements or [] if "triton" in line.lower()), interpreter.markers)
    return [each for each in found if each.name in defaults.TRITON_NAMES]


def declares(pins: Sequence[Requirement], triton: Package) -> bool:
    """Tell whether a torch with these pins ships this Triton. A pin on a release does not cover its nightlies."""
    return any(
        pin.name == triton.name
        and pin.specifier.contains(triton.version or "0", prereleases=True)
        and ("+" in triton.version) == ("+" in str(pin.specifier))
        for pin in pins
    )


def paired(pins: Pins, triton: Package) -> Version | None:
    return max((torch for torch, declared in pins.items() if declares(declared, triton)), default=None)


def nearest(pins: Pins, triton: Package) -> Version | None:
    """Return the torch of the newest Triton that is not newer than this one, or else that of the oldest."""
    pairs = sorted(
        (release, torch)
        for torch, declared in pins.items()
        for pin in declared
        for clause in pin.specifier
        if clause.operator in ("==", "~=", ">=") and (release := _release(clause.version))
    )
    older = [pair for pair in pairs if not triton.version or pair[0] <= Version(triton.version).release]
    return older[-1][1] if older else pairs[0][1] if pairs else None


def is_release(wheel: Wheel) -> bool:
    return not wheel.version.is_prerelease and not wheel.yanked


def is_cpu(torch: Version) -> bool:
    return (torch.local or "").startswith("cpu")


def _release(version: str) -> tuple[int, ...] | None:
    try:
        return Version(version.removesuffix(".*")).release
    except InvalidVersion:
        return None
