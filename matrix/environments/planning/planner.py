"""Crosses the Tritons, torches, Pythons and variables that were asked for into columns."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, product
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from triton_compat.core.errors import CompatError, UsageError
from triton_compat.core.ordering import release_of
from triton_compat.core.secrets import SECRETS
from triton_compat.matrix import project
from triton_compat.matrix.config import BUILT_IN_MATRICES, libraries, requirements
from triton_compat.matrix.config.specs import Extra, Spec, parse_torch, parse_triton
from triton_compat.matrix.environments import defaults, files
from triton_compat.matrix.environments.index.catalogue import Catalogue, NotAhead, NotListed
from triton_compat.matrix.environments.index.fitness import why_driver_is_too_old, why_triton_is_too_old
from triton_compat.matrix.environments.index.interpreters import Interpreters
from triton_compat.matrix.environments.index.wheels import NoAnswer, Unavailable
from triton_compat.matrix.environments.planning.choosing import Chooser, NoInterpreter
from triton_compat.matrix.environments.planning.columns import Choice, Column, Plan
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.settings import Settings

Stack = tuple[Spec, ...]  # Tritons that are installed over each other; nearly always one


def plan(settings: Settings, mode: str, gpu: Gpu | None) -> Plan:
    # A list that we chose is cut to what can run here. What the user named is an error if it cannot.
    ours = not settings.triton or settings.triton == BUILT_IN_MATRICES.get(settings.matrix or "", {}).get("triton")
    planner = Planner(settings, mode, gpu, lenient=ours)
    columns = [column for text in settings.triton or defaults.TRITON for column in planner.columns(parse_triton(text))]
    if settings.fill:
        planner.lenient = True
        for release in _to_fill(columns, planner.catalogue.versions("triton"), settings.require):
            columns += planner.columns(parse_triton(release))
    notes = list(dict.fromkeys(planner.catalogue.notes))
    if not columns:
        raise CompatError("\n".join(["no release of Triton can be tested on this machine.", *notes]))
    return Plan(sorted(distinct(columns), key=_place), notes, planner.catalogue.releases())


class Planner:
    def __init__(self, settings: Settings, mode: str, gpu: Gpu | None, lenient: bool = False) -> None:
        self._settings, self._mode, self.lenient = settings, mode, lenient
        self._gpu = gpu if mode == "gpu" else None
        self.catalogue = Catalogue(settings.nightly_index)
        self._note = self.catalogue.notes.append
        self._pythons: Sequence[str | None] = settings.python or [None]
        self._extras = (*self._allowed_extras(), *libraries.extras(settings))
        needs = ",".join(extra.project.get("requires-python", "") for extra in self._extras)
        self.interpreters = Interpreters(files.home() / "interpreters", needs)
        self._chooser = Chooser(
            self.catalogue, self.interpreters, mode == "gpu", self._gpu, must_pair=bool(settings.torch)
        )
        self._torches = list(map(parse_torch, settings.torch or [self._default_torch()]))
        # For `torch.compile`, each release gets its own torch. `bisect` does not, since it changes nothing but Triton.
        self._compiles = (
            mode == "compile" and not (settings.torch or settings.keep_launches) and _names_torch_compile(settings)
        )

    def columns(self, asked: Stack) -> Iterator[Column]:
        for torch, python in product(self._torches, self._pythons):
            try:
                torches = self.catalogue.matching(torch)
                also = self._chooser.system_releases(python) if torch.form == "system" else []
                stacks = list(product(*(self._matching(spec, also) for spec in asked)))
            except Unavailable as error:
                yield from self._failed(asked, torch, python, error)
                continue
            for stack, exact_torch in product(stacks, torches):
                yield from self._resolved(stack, exact_torch, python, one_of_many=len(stacks) > 1)

    def _matching(self, spec: Spec, also: Sequence[Version]) -> list[Spec]:
        """Expand a range or `latest`. With no index, a list that we chose ends at the newest release that is there."""
        if self.lenient and self.catalogue.index.pip.no_index:
            return self.catalogue.matching_here(spec, also)
        return self.catalogue.matching(spec, also)

    def _resolved(self, stack: Stack, torch: Spec, python: str | None, one_of_many: bool) -> list[Column]:
        if self.lenient and self._gpu and (reason := why_triton_is_too_old(Version(stack[0].value), self._gpu)):
            return self._leave_out(stack, reason)
        try:
            self._check_driver(stack, torch, python)
            choice = self._chooser.choose(stack, torch, python)
        except NotListed as error:
            if self.lenient and error.name != "torch":
                return self._leave_out(stack, "it is not on the index")
            raise
        except Unavailable as error:
            is_stale_nightly = isinstance(error, NotAhead) and error.name == "triton"
            if is_stale_nightly or (one_of_many and isinstance(error, NoInterpreter)):
                return self._leave_out(stack, str(error))
            return self._failed(stack, torch, python, error)
        self.catalogue.notes += choice.notes
        with suppress(Unavailable):
            if self._compiles and torch.form == "exact" and (own := self._chooser.with_own_torch(choice)):
                self._note(f"For torch.compile, Triton {stack[0]} gets the torch that ships it: {own.torch.version}.")
                return [replace(column, recall_as=None) for column in self._columns(stack, torch, python, own)]
        return self._columns(stack, torch, python, choice)

    def _check_driver(self, stack: Stack, torch: Spec, python: str | None) -> None:
        """Refuse a Triton whose ptxas is too new. That of a fork, a wheel or the system's own Triton is not known."""
        top = stack[0]
        if self._gpu is None or top.name not in defaults.NIGHTLY_NAMES or top.form not in ("exact", "nightly"):
            return
        version = Version(top.value or self._chooser.choose(stack, torch, python).triton[0].version)
        if torch.form == "system" and version == self._chooser.system_version(top.name, python):
            return
        variables = {*os.environ, *(name for each in self._settings.env for name, _ in each)}
        if reason := why_driver_is_too_old(version, self._gpu, variables):
            raise Unavailable(reason)

    def _failed(self, stack: Stack, torch: Spec, python: str | None, error: Unavailable) -> list[Column]:
        if self.lenient and not isinstance(error, NoAnswer):
            return self._leave_out(stack, str(error))
        reason = SECRETS.hide_output(str(error))  # before a table cuts its long words
        return self._columns(stack, torch, python, self._chooser.failed(stack, torch, python, reason))

    def _leave_out(self, stack: Stack, reason: str) -> list[Column]:
        self._note(f"Triton {stack[0]} is left out: {reason}.")
        return []

    def _columns(self, stack: Stack, torch: Spec, python: str | None, choice: Choice) -> list[Column]:
        # A choice with notes is a second best, and tomorrow's index may have the first.
        key = None if choice.notes else self._chooser.key(stack, torch, python)
        interprets, indexes = self._mode == "interpret", self._settings.nightly_index
        return [
            Column(stack, torch, python, variables, self._extras, choice, interprets, indexes, key)
            for variables in self._settings.env or [()]
        ]

    def _default_torch(self) -> str:
        usual = "paired" if self._mode == "gpu" else defaults.TORCH
        is_offline = self.catalogue.index.pip.no_index and not self.catalogue.versions("torch")
        if is_offline and all(map(self.interpreters.with_torch, self._pythons)):
            self._note("pip is set to use no index and finds no torch, so the system's is used.")
            return "system"
        return usual

    def _allowed_extras(self) -> Iterator[Extra]:
        for extra in requirements.all_extras(self._settings):
            if extra.name not in defaults.UNDER_TEST:
                yield extra
            else:
                where = f"{extra.name} in {extra.file}" if extra.file else f"--with {extra.name}"
                self._note(f"{where} is ignored: --triton and --torch choose what is tested.")


def _names_torch_compile(settings: Settings) -> bool:
    """Tell whether the tests or scripts name `torch.compile`. This only chooses a torch, and decides no verdict."""
    tests = [Path(word.partition("::")[0]) for word in settings.paths]
    named = chain(tests, *map(project.walk, tests), map(Path, chain(*settings.scripts)))
    return any(
        b"torch.compile" in file.read_bytes() for file in named if file.suffix == ".py" and project.is_readable(file)
    )


def distinct(columns: Sequence[Column]) -> list[Column]:
    """Return each environment once, under a label of its own."""
    unique = {column.id: column for column in columns}
    for column in columns:
        if column.choice.interpreter != unique[column.id].choice.interpreter:
            raise UsageError(f"two columns would be {column.label!r}, and differ only in a Python's path")
    uses = Counter(column.label for column in unique.values())
    return [
        replace(column, tiebreak=f" #{files.digest(column.id, length=6)}") if uses[column.label] > 1 else column
        for column in unique.values()
    ]


def _to_fill(columns: Sequence[Column], releases: list[Version], required: str | None) -> list[str]:
    """Return the releases that --fill adds: those above the oldest that is tested, and those in `required`."""
    tested = {version for column in columns if (version := release_of(column.record()))}
    final = (version for version in releases if version not in tested and not version.is_prerelease)
    return [
        str(each) for each in final if (tested and each > min(tested)) or (required and each in SpecifierSet(required))
    ]


def _place(column: Column) -> tuple[object, ...]:
    top = column.choice.triton[0]
    release = Version(top.version).release if top.version else ()
    return not top.version, column.triton[0].form == "nightly", release, column.kind != "release", top.built or ""
