"""Matches packages that are compiled against one torch, such as torchvision, to the torch under test."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from triton_compat.matrix.environments import defaults
from triton_compat.matrix.environments.index.interpreters import Interpreter
from triton_compat.matrix.environments.index.pairing import is_cpu, is_release
from triton_compat.matrix.environments.index.wheels import Index
from triton_compat.matrix.environments.packages import InstalledPackage, installed, parse_requirements


@dataclass(frozen=True)
class Matcher:
    sites: Sequence[Path]  # with the packages of --with
    asked: Sequence[Requirement]
    torch: Version
    interpreter: Interpreter

    def better(self, index: Index) -> dict[str, Version]:
        """Return the versions to install in the place of those that require another torch."""
        lines = [line for each in installed(self.sites).values() for line in each.requires or []]
        limits, found = [*self.asked, *parse_requirements(lines, self.interpreter.markers)], {}
        for name, package, needs in self._compiled():
            version, follows = Version(package.version), name in defaults.COME_WITH_TORCH
            if package.read_text("direct_url.json") or (self._fits(name, version, needs) and (needs or not follows)):
                continue
            allowed = ",".join(str(each.specifier) for each in limits if each.name == name and not follows)
            if (newest := self._newest(name, SpecifierSet(allowed), index)) and newest != version:
                found[name] = newest
        return found

    def notes(self) -> Iterator[str]:
        for name, package, needs in self._compiled():
            title = f"{name} {package.version}"
            if not self._fits(name, Version(package.version), needs):
                built = "another build of torch" if self._allows(needs) else f"torch{needs}"
                yield f"{title} is made for {built}, so it may not load beside torch {self.torch}."
            if any(each.name == name and not each.specifier.contains(package.version, True) for each in self.asked):
                yield f"{title} takes the place of the version that was named, to suit torch {self.torch}."

    def _compiled(self) -> Iterator[tuple[str, InstalledPackage, SpecifierSet]]:
        """Yield each compiled package with what it requires of torch. What pure Python requires of it is ignored."""
        for name, package in sorted(installed(self.sites).items()):
            if "Root-Is-Purelib: false" in (package.read_text("WHEEL") or ""):
                yield name, package, self._needs(package.requires or [])

    def _needs(self, lines: Iterable[str]) -> SpecifierSet:
        found = parse_requirements(lines, self.interpreter.markers)
        return SpecifierSet(",".join(str(each.specifier).partition("+")[0] for each in found if each.name == "torch"))

    def _allows(self, needs: SpecifierSet) -> bool:
        return needs.contains(self.torch.base_version)

    def _fits(self, name: str, version: Version, needs: SpecifierSet) -> bool:
        """Tell whether a build loads beside this torch.

        PyTorch's own indexes mark each build, as `+cpu`. A torchvision from PyPI does not load beside a CPU build.
        """
        is_alike = version.local == self.torch.local or not (version.local or is_cpu(self.torch))
        return self._allows(needs) and (is_alike or name not in defaults.COME_WITH_TORCH)

    def _newest(self, name: str, allowed: SpecifierSet, index: Index) -> Version | None:
        """Return the newest allowed version that suits this torch.

        The search ends at a version for an older torch, since a package's first versions often required none.
        """
        wheels = [each for each in index.wheels(name) if self.interpreter.loads(each) and is_release(each)]
        ranked = []
        for wheel in sorted(wheels, key=lambda each: each.version, reverse=True):
            needs = self._needs(index.requirements(wheel))
            if not self._allows(needs):
                if all(Version(clause.version.removesuffix(".*")).release <= self.torch.release for clause in needs):
                    break
            elif wheel.version in allowed:
                is_marked = bool(wheel.version.local)
                ranked.append((bool(needs), self._fits(name, wheel.version, needs), not is_marked, wheel.version))
                if needs and (ranked[-1][1] or not is_marked):
                    break
        return max(ranked)[-1] if ranked else None
