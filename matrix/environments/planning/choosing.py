"""Finds the builds and the interpreter for one Triton, one torch and one Python."""

from __future__ import annotations

import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain

from packaging.version import Version

from triton_compat.core.errors import UsageError
from triton_compat.matrix.config.specs import OVER, Spec
from triton_compat.matrix.environments import defaults, files
from triton_compat.matrix.environments.index import fitness, pairing
from triton_compat.matrix.environments.index.catalogue import Catalogue, direct
from triton_compat.matrix.environments.index.interpreters import Interpreter, Interpreters
from triton_compat.matrix.environments.index.nightlies import Listing
from triton_compat.matrix.environments.index.wheels import Unavailable
from triton_compat.matrix.environments.layers import Layer, layers_in
from triton_compat.matrix.environments.packages import Package, installed
from triton_compat.matrix.environments.planning.columns import Choice
from triton_compat.matrix.gpus import Gpu

_OLDEST_FOR_INDUCTOR = (2, 10)  # the first torch whose Inductor works in compile mode


class NoInterpreter(Unavailable):
    """The build exists, but not for a Python on this machine."""


class Chooser:
    def __init__(
        self, catalogue: Catalogue, interpreters: Interpreters, on_gpu: bool, gpu: Gpu | None, must_pair: bool
    ) -> None:
        self._catalogue, self._interpreters = catalogue, interpreters
        self._on_gpu, self._gpu = on_gpu, gpu
        self._must_pair = must_pair  # otherwise a release that no torch pins gets the nearest torch
        self._built_torches = cache(_built_torches)

    def key(self, triton: Sequence[Spec], torch: Spec, python: str | None) -> str | None:
        """Return the key under which a request's choice is kept, or None if its answer may change or needs no index."""
        if any(spec.form != "exact" for spec in triton) or torch.form not in ("exact", "paired"):
            return None
        asked = self._interpreters.named(python).base if python else self._interpreters.requires_python
        gpus = self._gpu.kinds if self._gpu else ()
        cards = sorted((gpu.capability, fitness.newest_cuda(gpu)) for gpu in gpus)
        return files.digest(triton, torch, asked, cards or self._on_gpu, platform.machine(), length=16)

    def choose(self, triton: Sequence[Spec], torch: Spec, python: str | None) -> Choice:
        """Choose the builds and the Python for a request. Raise `Unavailable`, or `UsageError` for a mistake."""
        key = self.key(triton, torch, python)
        if key and (choice := _recall(key)):
            return choice
        return self._over_system(triton, python) if torch.form == "system" else self._from_wheels(triton, torch, python)

    def with_own_torch(self, choice: Choice) -> Choice | None:
        """Return the choice with the torch that ships its Triton, since Inductor writes other kernels in each torch.

        Return None if that is the default torch, or if the index has no CPU build of it. A CUDA build is several GB.
        """
        catalogue, interpreter = self._catalogue, choice.interpreter
        listed = {wheel.version for wheel in catalogue.index.wheels("torch")}
        cheap = {each.public for each in listed if pairing.is_cpu(each) and each.release >= _OLDEST_FOR_INDUCTOR}
        if cheap <= {defaults.TORCH}:
            return None
        pins = pairing.of_releases(catalogue.index, interpreter)
        own = {torch.public for torch, declared in pins.items() if pairing.declares(declared, choice.triton[-1])}
        if defaults.TORCH in own or not own & cheap:
            return None
        version = max(own & cheap, key=Version)
        torch = self._torch(Spec("exact", "torch", version), choice.triton, interpreter, catalogue.notes.append)
        return None if torch is None else Choice(choice.triton, torch, interpreter, choice.notes)

    def failed(self, triton: Sequence[Spec], torch: Spec, python: str | None, reason: str) -> Choice:
        """Return a choice that holds only what was asked for, and the reason why it cannot be built."""
        packages = tuple(_as_asked(spec) for spec in triton)
        return Choice(packages, _as_asked(torch), next(self._interpreters.in_order(python)), error=reason)

    def system_releases(self, python: str | None) -> list[Version]:
        present = self.system_version("triton", python)
        return [present] if present and not present.local else []

    def system_version(self, name: str, python: str | None) -> Version | None:
        present = self._system(python).packages().get(name)
        return Version(present.version) if present else None

    def _system(self, python: str | None) -> Interpreter:
        if interpreter := self._interpreters.with_torch(python):
            return interpreter
        where = python or "any Python on PATH"
        raise UsageError(
            f"--torch system: there is no torch in {where}. Name the interpreter that has one with --python"
        )

    def _over_system(self, triton: Sequence[Spec], python: str | None) -> Choice:
        interpreter = self._system(python)
        present, top = interpreter.packages(), triton[0]
        torch = Package("torch", present["torch"].version, "system")
        found = present.get(top.name)
        is_alone = len(triton) == 1 and present.keys() & defaults.TRITON_NAMES == {top.name}
        if found and is_alone and top.form == "exact" and Version(found.version) == Version(top.value):
            return Choice((Package(top.name, found.version, "system"),), torch, interpreter)
        packages = [self._built(spec, interpreter) or _first(self._listings(spec), interpreter) for spec in triton]
        if not all(packages):
            raise NoInterpreter(
                f"{_title(triton)} has no wheel for Python {interpreter.minor}, which the system's torch needs"
            )
        return Choice(tuple(filter(None, packages)), torch, interpreter)

    def _from_wheels(self, triton: Sequence[Spec], torch: Spec, python: str | None) -> Choice:
        listings, title = [self._listings(spec) for spec in triton], _title(triton)
        tried, lacks_torch = [], False
        for interpreter in self._interpreters.in_order(python):
            tried.append(interpreter.minor)
            packages = tuple(filter(None, (_first(each, interpreter) for each in listings)))
            if len(packages) == len(triton):
                moved = f"{title} runs on Python {tried[-1]}: it or its torch has no wheel for {tried[0]}."
                notes = [moved] if python and len(tried) > 1 else []
                if chosen := self._torch(torch, packages, interpreter, notes.append):
                    return Choice(packages, chosen, interpreter, tuple(notes))
                lacks_torch = True
        if lacks_torch and torch.form == "paired":
            raise Unavailable(f"no torch on the index pins {title}. Name one with --torch")
        if lacks_torch:
            raise NoInterpreter(f"torch {torch} has no wheel for a Python here on which {title} runs")
        tags = {tag.interpreter for listing in chain(*listings) for wheel in listing.wheels for tag in wheel.tags}
        raise NoInterpreter(
            f"{title} has no wheel for this platform and a Python here ({', '.join(tried)}). "
            f"Its wheels are for {', '.join(sorted(tags))}"
        )

    def _listings(self, spec: Spec) -> list[Listing]:
        if spec.form == "nightly":
            return [self._catalogue.newest_nightly(spec.name, list(self._interpreters.in_order()))]
        return self._catalogue.listings(spec)

    def _built(self, spec: Spec, interpreter: Interpreter) -> Package | None:
        built = self._catalogue.built(spec.name) if spec.form == "exact" else []
        return _first([listing for listing in built if listing.package.version == spec.value], interpreter)

    def _torch(
        self, spec: Spec, triton: Sequence[Package], interpreter: Interpreter, note: Callable[[str], None]
    ) -> Package | None:
        """Return the newest usable build of a torch, and rather a CPU build exactly where no GPU is used."""
        if spec.form == "paired":
            return self._paired(triton, interpreter, note)

        def preference(listing: Listing) -> tuple[bool, Version]:
            version = Version(listing.package.version)
            return pairing.is_cpu(version) != self._on_gpu, version

        listings = [
            each for each in sorted(self._listings(spec), key=preference, reverse=True) if each.runs_on(interpreter)
        ]
        usable = [listing for listing in listings if preference(listing)[0] == preference(listings[0])[0]]
        reasons = [self._why_unfit(Version(listing.package.version), interpreter) for listing in usable]
        if reasons and all(reasons):
            raise Unavailable(reasons[0])
        return next((listing.package for listing, reason in zip(usable, reasons, strict=True) if not reason), None)

    def _why_unfit(self, torch: Version, interpreter: Interpreter) -> str | None:
        """Return why a build of torch cannot use the cards, or None if it can."""
        if self._gpu is None:
            return None
        index, requirements = self._catalogue.index, self._built_torches(interpreter.abi).get(torch, [])
        if wheels := [wheel for wheel in index.wheels("torch") if wheel.version == torch and interpreter.loads(wheel)]:
            with suppress(Unavailable):
                requirements = index.requirements(wheels[0])
        return fitness.why_torch_is_unfit(torch, fitness.cuda_of(torch, requirements), self._gpu)

    def _paired(
        self, triton: Sequence[Package], interpreter: Interpreter, note: Callable[[str], None]
    ) -> Package | None:
        """Return the newest torch that pins this Triton and can use the cards, or else, if allowed, the nearest."""
        # What is installed over a release is meant for that release's torch.
        base, catalogue = triton[-1], self._catalogue
        if base.origin == "nightly" and (nightly := catalogue.nightlies.torch_for(base, interpreter)):
            if not (reason := self._why_unfit(Version(nightly.package.version), interpreter)):
                return nightly.package
            note(f"{reason}.")
        pins = pairing.of_releases(catalogue.index, interpreter)
        for torch, lines in self._built_torches(interpreter.abi).items():
            pins[torch] = pairing.triton_pins(lines, interpreter)
        best = pairing.paired(pins, base) or pairing.nearest(pins, base)
        pins = {torch: declared for torch, declared in pins.items() if not self._why_unfit(torch, interpreter)}
        constraint = catalogue.index.pip.constraint("torch")
        allowed = {torch: declared for torch, declared in pins.items() if torch in constraint}
        version = pairing.paired(allowed, base) or pairing.paired(pins, base)
        if version is None and (error := catalogue.index.error("torch")):
            raise Unavailable(f"the torch that pins {base.title} cannot be looked up: {error}")
        may_guess = not self._must_pair or base.kind != "release"
        reason = None if version or not best else self._why_unfit(best, interpreter)
        if version is None and may_guess and (version := pairing.nearest(allowed, base)):
            why = f"{reason}. So Triton {base.title}" if reason else f"No torch pins Triton {base.title}, so it"
            note(f"{why} gets the nearest: torch {version.public}.")
        if version is None and reason:
            raise Unavailable(reason)
        return self._torch(Spec("exact", "torch", version.public), triton, interpreter, note) if version else None


def _recall(key: str) -> Choice | None:
    """Return what a request resolved to before, if its Python and its layers are still here."""
    choice = files.load(files.home() / "choices" / f"{key}.json", Choice)
    if choice and choice.layers and choice.interpreter.stamp == files.stamp(choice.interpreter.base):
        return choice if all(Layer(files.home() / "layers" / name).manifest for name in choice.layers) else None
    return None


def _built_torches(abi: str) -> dict[Version, list[str]]:
    """Return the requirements of each torch in the store, so that no index need answer for them."""
    return {
        Version(package.version): installed(layer.sites)["torch"].requires or []
        for layer in layers_in(files.home() / "layers")
        if (manifest := layer.manifest) and manifest.abi == abi
        if (package := manifest.package) and (package.name, package.origin) == ("torch", "index")
    }


def _first(listings: Sequence[Listing], interpreter: Interpreter) -> Package | None:
    return next((listing.package for listing in listings if listing.runs_on(interpreter)), None)


def _as_asked(spec: Spec) -> Package:
    if spec.form in ("wheel", "url"):
        return direct(spec).package
    return Package(spec.name, spec.value if spec.form == "exact" else "")


def _title(triton: Sequence[Spec]) -> str:
    return "Triton " + OVER.join(_as_asked(spec).title if spec.value else spec.form for spec in triton)
