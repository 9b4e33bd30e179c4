"""Holds all that was measured of one launch. These are facts, and `judging.py` says what follows from them."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

from triton_compat.core.model import Config, Environment, Result, Tensors
from triton_compat.core.wording import percent
from triton_compat.harness.protocol.launches import Distances, Launch, Tried, rounding
from triton_compat.matrix.launches import deviations
from triton_compat.matrix.launches.deviations import Deviation
from triton_compat.matrix.launches.turns import SideTime, Turn, time_of

FIRST_VARIANT = "first variant"  # what a later variant is also measured from
# Repeats that are more roundings apart than this are a race. Without atomic operations a right kernel repeats every
# bit, so this only excuses a race that does no harm.
_RACE_ROUNDINGS = 4


@dataclass(frozen=True)
class Side:
    """A side is a release, with the record of the launch that it is to make."""

    environment: Environment
    launch: Launch
    inexact: str | None = None  # why that record may rightly give another result


class Variant(NamedTuple):
    """A variant is a try with other warps or stages."""

    options: Config
    apart: dict[str, Distances]  # from each group


@dataclass(eq=False)
class Measures:
    """Sides that gave the same bits are one group, which is known by the first of them."""

    launch: Launch
    sides: dict[str, Side]  # by environment
    results: dict[str, Result] = field(default_factory=dict)  # of each side's first try, as if it were a case
    unfit: str | None = None  # why it was not run
    was_compiled: bool = False  # False if the offer itself said that it cannot be run
    examined: Tried = field(default_factory=Tried)
    groups: dict[str, list[str]] = field(default_factory=dict)
    apart: dict[frozenset[str], Distances] = field(default_factory=dict)  # between two groups
    noise: dict[str, Distances] = field(default_factory=dict)  # of each side whose repeats differed
    rounding: list[Distances] = field(default_factory=list)  # of one group from itself, on inputs that were moved
    update: Distances | None = None  # of its result, from what the storages held before
    variants: dict[str, list[Variant]] = field(default_factory=dict)  # of a group
    as_its_sibling: bool = False  # it gives the result of another configuration, which held with other warps
    interpreted: dict[str, Distances] = field(default_factory=dict)  # of each group, from the interpreter's result
    crowded: bool = False  # the GPU had no memory for a try
    unmeasured: bool = False  # a try for the rounding failed
    digests: dict[str, str] = field(default_factory=dict)  # of each side's instructions
    turns: dict[object, list[Turn]] = field(default_factory=dict)  # by the `binary_of` each side
    tensors: dict[str, Tensors] = field(default_factory=dict)

    @property
    def ran(self) -> list[str]:
        return [side for group in self.groups.values() for side in group]

    def binary_of(self, side: str) -> object:
        """Return a key that is equal for sides which run the same instructions in the same way, and so share a time."""
        if side not in self.digests:
            return side
        launch, shared = self.sides[side].launch, [kernel.shared_bytes for kernel in self.results[side].kernels]
        return self.digests[side], repr((shared, launch.arguments, launch.keywords, launch.grid, launch.views))

    def time_of(self, side: str) -> SideTime | None:
        turns = self.turns.get(self.binary_of(side)) if side in self.ran else None
        return time_of(turns) if turns else None

    def race(self, side: str) -> Deviation | None:
        """Return how far a side's repeats are from each other, if nothing excuses that."""
        allowed = _RACE_ROUNDINGS * self.examined.rounding
        found = [
            Deviation("large", self.launch.name_of(number), distance, least)
            for number, distance in enumerate(() if self.examined.unordered else self.noise.get(side, ()))
            if not (storage := self.launch.storages[number]).mixed
            if distance is not None and distance > (least := allowed if rounding(storage.dtype) else 0.0)
        ]
        return max(found, key=lambda each: each.distance, default=None)

    @property
    def steady(self) -> dict[str, list[str]]:
        """Return the groups, without the sides that have a race."""
        groups = {group: [side for side in sides if not self.race(side)] for group, sides in self.groups.items()}
        return {group: sides for group, sides in groups.items() if sides}

    def kinds(self) -> set[deviations.Kind]:
        return {self.between(*pair).kind for pair in combinations(self.steady, 2)}

    def between(self, one: str, other: str) -> Deviation:
        if one == other:
            return Deviation("none")
        deviation = self.deviation(self.apart[frozenset((one, other))], one, other)
        excuses = [[self.sides[side].inexact for side in self.groups[group]] for group in (one, other)]
        why = next((each[0] for each in excuses if all(each)), None)
        return deviation.unknown(why) if why and not deviation.agrees else deviation

    def deviation(self, distances: Distances, *groups: str) -> Deviation:
        """Return the deviation of the storage that is furthest apart, allowing for the noise of `groups`."""
        found = [self._of(number, each, groups) for number, each in enumerate(distances) if each is not None]
        deviation = max(found, key=lambda each: each.severity, default=Deviation("none"))
        return (
            deviation.unknown(self.examined.ambiguous)
            if deviation.kind != "none" and self.examined.ambiguous
            else deviation
        )

    def variant_agrees(self, group: str, to: str) -> bool:
        """Tell whether a variant of one group gives the result of another, which it is otherwise far from."""
        variants = self.variants.get(group, []) if self.between(group, to).kind == "large" else []
        return any(self.deviation(each.apart[to], group, to).agrees for each in variants)

    @property
    def held_with_other_warps(self) -> bool:
        firsts = [(group, variants[0]) for group, variants in self.variants.items() if variants]
        return bool(firsts) and all(self.deviation(it.apart[group], group).kind == "none" for group, it in firsts)

    def _of(self, number: int, distance: float, groups: tuple[str, ...]) -> Deviation:
        storage, name = self.launch.storages[number], self.launch.name_of(number)
        if storage.mixed or storage.addresses:
            return Deviation("unknown", name, distance, why="it holds addresses, or a tensor of another type")
        noisy = [side for group in groups for side in self.groups[group] if side in self.noise and not self.race(side)]
        noise = max((self.noise[side][number] or 0.0 for side in noisy), default=0.0)
        moved = max((each[number] or 0.0 for each in self.rounding), default=0.0)
        floor = self.examined.rounding
        update = (self.update and self.update[number]) or 1.0
        deviation = deviations.classify(name, distance, noise, moved, floor, bool(rounding(storage.dtype)), update)
        if self.unmeasured and deviation.kind != "none":
            return deviation.unknown("it could not be run again, to see how much of that is rounding")
        if noise > max(deviations.LARGE, 4 * floor) and deviation.kind != "large":
            return deviation.unknown(f"it changes by {percent(noise)} from one run to the next")
        return deviation
