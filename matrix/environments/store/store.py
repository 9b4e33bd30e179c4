"""Builds environments out of shared layers, and lends them to a run."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from triton_compat.core.errors import CompatError
from triton_compat.core.model import Environment
from triton_compat.matrix.environments import files
from triton_compat.matrix.environments.index import git, pairing
from triton_compat.matrix.environments.index.pip_settings import PipSettings
from triton_compat.matrix.environments.index.wheels import Index, Unavailable
from triton_compat.matrix.environments.layers import Layer, Manifest, layers_in
from triton_compat.matrix.environments.packages import installed, parse_requirements
from triton_compat.matrix.environments.planning.columns import Choice, Column, Plan
from triton_compat.matrix.environments.store import recipes, resolving
from triton_compat.matrix.environments.store.installer import Installer, InstallError
from triton_compat.matrix.environments.store.matching import Matcher
from triton_compat.matrix.environments.store.recipes import Recipe
from triton_compat.matrix.environments.store.resolving import Resolution, Resolver

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class Built:
    python: Path
    record: Environment
    variables: dict[str, str] = field(repr=False)
    fingerprint: str  # changes whenever anything installed in it does
    triton_module: str
    triton_cache: Path
    notes: tuple[str, ...] = field(default=(), compare=False)  # on what its unpinned packages resolved to


class BuildError(CompatError):
    def __init__(self, record: Environment) -> None:
        super().__init__(f"{record.column} could not be built: {record.error}")
        self.record = record


class _NotBuilt(Exception):
    pass


class Store:
    """A store is safe to use from several threads, and beside other runs."""

    def __init__(self, folder: Path, *, look_for_newer: bool = True) -> None:
        self.folder = folder
        self._failures: dict[Path, str] = {}  # so that a torch which cannot be installed is tried once
        self._stopped = threading.Event()
        self._resolver = Resolver(folder, self._stopped, look_for_newer)

    def is_built(self, column: Column) -> bool:
        """Tell whether the column's environment exists, with the packages of --with as they last resolved."""

        def existing(layer: Layer, recipe: Recipe) -> None:
            if layer.manifest is None:
                raise _NotBuilt

        try:
            return not column.choice.error and bool(self._assemble(column, existing, self._resolver.last_built))
        except _NotBuilt:
            return False

    @contextmanager
    def provide(self, column: Column) -> Iterator[Built]:
        """Lend a column's environment, and build what is missing. Until the block ends, `prune` leaves it alone."""
        with ExitStack() as held:
            with _building(column):
                built = self._provide(column, held)
            yield built

    @contextmanager
    def provide_triton(self, column: Column) -> Iterator[Built]:
        """Lend only the layer with a column's Triton, and no torch. That is enough to ask which names it has."""
        choice, recipe = column.choice, recipes.triton(column.choice)
        with ExitStack() as held:
            if choice.error or choice.triton[0].origin == "system":  # such a layer has no Python of its own
                yield held.enter_context(self.provide(column))
                return
            with _building(column):
                self._obtain(choice, held, layer := self._layer(recipe), recipe)
            manifest = layer.manifest
            assert manifest
            record = replace(column.record(), triton=installed(layer.sites)[choice.triton[0].name].version)
            yield Built(layer.python, record, {}, recipe.name, manifest.module, layer.folder / "triton-cache")

    def stop(self) -> None:
        """End the installs that are under way in any thread."""
        self._stopped.set()

    def layers(self) -> list[Layer]:
        return layers_in(self.folder / "layers")

    def environments(self) -> list[Layer]:
        return layers_in(self.folder / "environments")

    def _provide(self, column: Column, held: ExitStack) -> Built:
        choice = column.choice
        if choice.error:
            raise InstallError(choice.error)
        obtain = partial(self._obtain, choice, held)
        if not self.is_built(column):
            with ThreadPoolExecutor() as pool:
                largest = recipes.torch(choice), recipes.triton(choice)
                jobs = [pool.submit(obtain, self._layer(recipe), recipe) for recipe in largest]
                try:
                    self._pins(choice)  # `_join` needs these, and the index can be read while uv installs
                    for job in jobs:
                        job.result()
                except KeyboardInterrupt:
                    self.stop()
                    raise
        environment, layers = self._assemble(column, obtain, self._resolver.resolve)
        resolution = self._resolver.keep(column, layers[-1])
        for spec, package in zip(column.triton, choice.triton, strict=True):
            if (asked := git.parse(spec.value)) and (exact := git.parse(package.location)):
                files.remember(asked.memo, exact.reference)
        if column.recall_as:
            public = replace(choice, triton=tuple(each.public for each in choice.triton), torch=choice.torch.public)
            holding = layers[0].folder.name, layers[-1].folder.name
            files.remember(self.folder / "choices" / f"{column.recall_as}.json", replace(public, layers=holding))
        return _inspect(column, environment, layers, resolution)

    def _assemble(
        self, column: Column, obtain: Callable[[Layer, Recipe], None], resolve: Callable[[Column, Layer], Resolution]
    ) -> tuple[Layer, list[Layer]]:
        """Return the environment, and its layers in the order of `sys.path`. `obtain` is called for each of them."""

        def get(recipe: Recipe, group: str = "layers") -> Layer:
            obtain(layer := self._layer(recipe, group), recipe)
            return layer

        triton, below = get(recipes.triton(column.choice)), [get(recipes.torch(column.choice))]
        if column.extras:
            below.insert(0, get(recipes.extras(column, below[0], resolve(column, below[0]).lines)))
        if missing := recipes.missing(column, triton, below):
            below.insert(0, get(missing))
        layers = [triton, *below]
        # A variable may name a file, such as a ptxas, on which Triton's cache then depends.
        variables = [(name, value, os.path.isfile(value) and files.stamp(value)) for name, value in column.variables]
        interpreter = column.choice.interpreter
        key = files.digest(interpreter.base, interpreter.version, [layer.folder for layer in layers], variables)
        return get(Recipe(f"{column.id[:120]}-{key}", partial(self._join, column, layers)), "environments"), layers

    def _join(self, column: Column, layers: list[Layer], installer: Installer) -> Manifest:
        """Build the environment that has the layers on its path, and note which torch and Triton go together."""
        installer.create()
        lines = [f"import site; site.addsitedir({str(site)!a})\n" for layer in layers for site in layer.sites]
        if column.choice.torch.origin == "system":  # one of its .pth files may lead back to its own Triton
            originals = column.choice.interpreter.sites
            lines.append(f"import sys; sys.path[:] = [folder for folder in sys.path if folder not in {originals!a}]\n")
        (installer.layer.sites[0] / "layers.pth").write_text("".join(lines))
        choice, pins = column.choice, self._pins(column.choice)
        torch = pairing.paired(pins, choice.triton[0])
        # A CPU build of torch declares no Triton. It stands for its release.
        own = pairing.triton_pins(installed(layers[-1].sites)["torch"].requires, choice.interpreter)
        release = Version(choice.torch.version).public
        own = own or [pin for version, declared in pins.items() if version.public == release for pin in declared]
        uses = [layer.folder.name for layer in layers]
        return Manifest(
            column.label,
            choice.interpreter.abi,
            uses=uses,
            paired_torch=torch.public if torch else None,
            pins=list(map(str, own)),
        )

    def _obtain(self, choice: Choice, held: ExitStack, layer: Layer, recipe: Recipe) -> None:
        def build(lock: int) -> Manifest:
            if layer.folder in self._failures:
                raise InstallError(self._failures[layer.folder])
            try:
                _LOG.info("Building %s", layer.folder)
                return recipe.build(Installer(layer, choice.interpreter, self._index.pip, lock, self._stopped))
            except InstallError as error:
                self._failures[layer.folder] = str(error)
                raise

        held.enter_context(layer.in_use())
        layer.ensure(build, self._stopped)

    def _layer(self, recipe: Recipe, group: str = "layers") -> Layer:
        return Layer(self.folder / group / recipe.name)

    def _pins(self, choice: Choice) -> pairing.Pins:
        with suppress(Unavailable):
            return pairing.of_releases(self._index, choice.interpreter)
        return {}

    @cached_property
    def _index(self) -> Index:
        pip = PipSettings.read()
        if pip.is_on("require-hashes"):
            _LOG.warning("pip's require-hashes is not applied: there are no hashes for a matrix of versions to match.")
        return Index(pip)


def describe(plan: Plan, store: Store) -> list[tuple[str, ...]]:
    """Return a row for each column: its label, Triton, torch and Python, and whether it exists."""
    rows: list[tuple[str, ...]] = []
    for column in plan.columns:
        choice = column.choice
        unbuilt = f"cannot be built: {choice.error}" if choice.error else "will be built"
        state = "exists" if store.is_built(column) else unbuilt
        rows.append((column.label, choice.triton[0].title, choice.torch.version, choice.interpreter.version, state))
    return rows


@contextmanager
def _building(column: Column) -> Iterator[None]:
    try:
        yield
    except (InstallError, OSError) as error:
        raise BuildError(column.record(str(error))) from None


def _inspect(column: Column, environment: Layer, layers: list[Layer], resolution: Resolution) -> Built:
    """Describe an environment by what is really installed in it."""
    manifest, triton_manifest = environment.manifest, layers[0].manifest
    assert manifest and triton_manifest
    present = installed(site for layer in (environment, *layers) for site in layer.sites)
    triton = replace(column.choice.triton[0], version=present[column.choice.triton[0].name].version)
    pins = parse_requirements(manifest.pins)
    declared = pairing.declares(pins, triton)
    torch = present["torch"].version
    paired_torch = manifest.paired_torch or (Version(torch).public if declared else None)
    record = replace(column.record(), triton=triton.version, torch=torch, declared=declared, paired_torch=paired_torch)
    record.paired_triton = next((each.version for pin in pins for each in pin.specifier), None)
    # The record lists the packages that were named, in whichever layer they lie, and all that came with them.
    sites = [site for layer in layers if layer.folder.name.startswith("with-") for site in layer.sites]
    names = {*(extra.name for extra in column.extras), *installed(sites)}
    names |= {each.name for each in column.choice.triton if git.parse(each.location)}
    record.packages = {name: each.commit or each.version for name, each in sorted(present.items()) if name in names}
    asked = parse_requirements((extra.text for extra in column.extras), column.choice.interpreter.markers)
    mismatches = Matcher(sites, asked, Version(torch), column.choice.interpreter).notes()
    notes = (*resolving.notes(column.extras, record.packages, resolution), *mismatches)
    contents = sorted((each.folder.name, files.stamp(each.folder / "RECORD")) for each in present.values())
    fingerprint = files.digest(environment.folder.name, contents, length=32)
    cache = environment.folder / "triton-cache"
    return Built(environment.python, record, dict(column.variables), fingerprint, triton_manifest.module, cache, notes)
