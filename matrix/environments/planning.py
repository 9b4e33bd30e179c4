"""Crosses the Tritons, torches, Pythons and variables that were asked for into columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

from packaging.version import Version

from triton_compat.matrix.config.specs import Extra, Spec, parse_extra, parse_torch, parse_triton
from triton_compat.matrix.environments import defaults, files
from triton_compat.matrix.environments.catalogue import Catalogue, NotOffered, Unavailable
from triton_compat.matrix.environments.choosing import Chooser
from triton_compat.matrix.environments.columns import Column, Plan
from triton_compat.matrix.environments.distributions import parse_requirements
from triton_compat.matrix.environments.store import Store
from triton_compat.matrix.settings import Settings
from triton_compat.reports.errors import CompatError, UsageError

if TYPE_CHECKING:
    from triton_compat.matrix.gpus import Gpu

Stack = tuple[Spec, ...]  # Tritons that are installed over each other; nearly always one


def plan(settings: Settings, mode: str, gpu: Gpu | None) -> Plan:
    planner = Planner(settings, mode, gpu)
    # A list that we chose is cut to what can run here. What the user named is an error if it cannot.
    ours = not settings.triton or settings.matrix == "full"
    columns = [
        column for text in settings.triton or defaults.TRITON for column in planner.columns(parse_triton(text), ours)
    ]
    notes = list(dict.fromkeys([*planner.catalogue.notes, *planner.notes]))
    if not columns:
        raise CompatError("\n".join(["no release of Triton can be tested on this machine.", *notes]))
    return Plan(sorted(distinct(columns), key=_place), notes, planner.catalogue.releases())


class Planner:
    def __init__(self, settings: Settings, mode: str, gpu: Gpu | None) -> None:
        store = Store(files.home())
        self._settings, self._mode = settings, mode
        self._gpu = gpu if mode == "gpu" else None
        self.catalogue = Catalogue(store, settings.nightly_index)
        self.chooser = Chooser(store, self.catalogue, mode == "gpu", must_pair=bool(settings.torch))
        self.notes: list[str] = []
        self._pythons: Sequence[str | None] = settings.python or [None]
        self._extras = tuple(self._allowed_extras())
        self._torches = [
            torch for text in settings.torch or [self._default_torch()] for torch in self._expand_torch(text)
        ]

    def columns(self, asked: Stack, ours: bool = False) -> Iterator[Column]:
        for torch, python in product(self._torches, self._pythons):
            try:
                stacks = self._expand(asked, torch, python)
            except Unavailable:
                stacks = [asked]
            for stack in stacks:
                may_leave_out = ours or (len(stacks) > 1 and stack != asked)
                yield from self._columns(stack, torch, python, ours, may_leave_out)

    def _columns(
        self, stack: Stack, torch: Spec, python: str | None, ours: bool, may_leave_out: bool
    ) -> Iterator[Column]:
        try:
            if ours:
                self._check_age(stack[0])
            for spec in (*stack, torch):
                if spec.form in ("range", "latest"):
                    self.catalogue.matching(spec)  # it could not be expanded, and this says why
            choice = self.chooser.choose(stack, torch, python)
        except (Unavailable, NotOffered) as error:
            if may_leave_out and not _is_about_torch(error):
                reason = "it is not on the index" if isinstance(error, NotOffered) else error
                self.notes.append(f"Triton {stack[0]} is left out: {reason}.")
                return
            if isinstance(error, NotOffered):
                raise
            choice = self.chooser.failed(stack, torch, python, str(error))
        self.notes += choice.notes
        key, indexes = self.chooser.key(stack, torch, python), self._settings.nightly_index
        for variables in self._settings.env or [()]:
            yield Column(stack, torch, python, variables, self._extras, choice, self._mode == "interpret", indexes, key)

    def _expand(self, asked: Stack, torch: Spec, python: str | None) -> list[Stack]:
        """Replaces ranges and `latest` with versions."""
        present = self.chooser.system(python).packages().get("triton") if torch.form == "system" else None
        also = [Version(present.version)] if present and "+" not in present.version else []
        return list(
            product(
                *(self.catalogue.matching(spec, also) if spec.form in ("range", "latest") else [spec] for spec in asked)
            )
        )

    def _expand_torch(self, text: str) -> list[Spec]:
        spec = parse_torch(text)
        try:
            return self.catalogue.matching(spec) if spec.form in ("range", "latest") else [spec]
        except Unavailable:
            return [spec]

    def _default_torch(self) -> str:
        usual = "paired" if self._mode == "gpu" else defaults.TORCH
        is_offline = self.catalogue.index.sources.no_index and not self.catalogue.versions("torch")
        if is_offline and all(map(self.chooser.interpreters.with_torch, self._pythons)):
            self.notes.append("pip is set to use no index and finds no torch, so the system's is used.")
            return "system"
        return usual

    def _allowed_extras(self) -> Iterator[Extra]:
        for extra in map(parse_extra, self._settings.extras):
            names = [] if extra.path else [requirement.name for requirement in parse_requirements([extra.text])]
            if defaults.UNDER_TEST.isdisjoint(names):
                yield extra
            else:
                self.notes.append(f"--with {names[0]} is ignored: --triton and --torch choose what is tested.")

    def _check_age(self, spec: Spec) -> None:
        for capability, oldest in defaults.OLDEST_RELEASE.items():
            if (
                self._gpu
                and self._gpu.capability >= capability
                and spec.form == "exact"
                and Version(spec.value) < Version(oldest)
            ):
                raise Unavailable(f"it is older than the {self._gpu.name}")


def distinct(columns: Sequence[Column]) -> list[Column]:
    """Each environment once, under a label of its own."""
    unique = list({column.id: column for column in columns}.values())
    uses = Counter(column.label for column in unique)
    return [
        replace(each, tiebreak=f" #{files.digest(each.id, length=6)}") if uses[each.label] > 1 else each
        for each in unique
    ]


def _is_about_torch(error: Exception) -> bool:
    return isinstance(error, UsageError) and "version of torch" in str(error)


def _place(column: Column) -> tuple[object, ...]:
    top = column.choice.triton[0]
    release = Version(top.version).release if top.version else ()
    return not top.version, column.triton[0].form == "nightly", release, column.kind != "release", top.built or ""
