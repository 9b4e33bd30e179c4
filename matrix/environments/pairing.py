"""Which torch goes with a Triton, according to the requirements of torch's own wheels."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from triton_compat.matrix.credentials import redact
from triton_compat.matrix.environments import defaults, files
from triton_compat.matrix.environments.columns import Package
from triton_compat.matrix.environments.distributions import applying, parse_requirements
from triton_compat.matrix.environments.index import Index, Wheel, local_path
from triton_compat.matrix.environments.interpreters import Interpreter

Pins = dict[Version, list[Requirement]]  # by torch version


class Pairing:
    """A wheel's requirements never change, so those read over the network are kept in `folder`."""

    def __init__(self, index: Index, folder: Path) -> None:
        self._index, self._folder = index, folder
        self._lock = threading.Lock()
        self._releases: dict[str, Pins] = {}

    def releases(self, interpreter: Interpreter) -> Pins:
        """The Triton that each release of torch declares. May raise `Unreachable`."""
        with self._lock:
            if interpreter.abi not in self._releases:
                wheels = {
                    wheel.version: wheel
                    for wheel in reversed(self._index.listing("torch").wheels)
                    if wheel.version.major >= 2
                    and is_release(wheel)
                    and not is_cpu(wheel.version)
                    and interpreter.loads(wheel)
                }
                with ThreadPoolExecutor(8) as pool:
                    found = pool.map(lambda wheel: self.pins(wheel, interpreter), wheels.values())
                self._releases[interpreter.abi] = dict(zip(wheels, found, strict=True))
            return self._releases[interpreter.abi]

    def pins(self, torch: Wheel, interpreter: Interpreter) -> list[Requirement]:
        path = local_path(torch.link.url)
        file = self._folder / f"{files.digest(redact(torch.link.url), path and files.stamp(path))}.json"
        lines = files.load(file, list[str])
        if lines is None:
            lines = [line for line in self._index.requirements(torch) if "triton" in line.lower()]
            files.remember(file, lines)
        return triton_pins(parse_requirements(lines), interpreter)


def triton_pins(requirements: Iterable[Requirement], interpreter: Interpreter) -> list[Requirement]:
    return [each for each in applying(requirements, interpreter.markers) if each.name in defaults.TRITON_NAMES]


def declares(pins: Sequence[Requirement], triton: Package) -> bool:
    """A pin on a release does not vouch for the nightlies that share its number."""
    return any(
        pin.name == triton.name
        and pin.specifier.contains(triton.version or "0", prereleases=True)
        and ("+" in triton.version) == ("+" in str(pin.specifier))
        for pin in pins
    )


def paired(pins: Pins, triton: Package) -> Version | None:
    return max((torch for torch, declared in pins.items() if declares(declared, triton)), default=None)


def nearest(pins: Pins, triton: Package) -> Version | None:
    """The torch of the newest Triton that is not newer than this one, or else that of the oldest."""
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
    return not wheel.version.is_prerelease and not wheel.link.yanked


def is_cpu(torch: Version) -> bool:
    return (torch.local or "").startswith("cpu")


def _release(version: str) -> tuple[int, ...] | None:
    try:
        return Version(version.removesuffix(".*")).release
    except InvalidVersion:
        return None
