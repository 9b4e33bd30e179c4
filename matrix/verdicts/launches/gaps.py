"""How far apart two replays of one launch are, and whether their inputs, rounding and noise explain that."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

from triton_compat.harness.protocol import sketches
from triton_compat.harness.protocol.events import Replay, Variant, Written

Kind = Literal["none", "unknown", "small", "large"]
OTHER_INPUTS = "its inputs were not the same"

_KINDS: tuple[Kind, ...] = ("none", "unknown", "small", "large")
_MARGIN = 2  # on the sum of noise and rounding
LARGE, _LARGE_TIMES = 0.02, 4  # a large gap exceeds this distance, and this many times what is explained
_GROSS, _GROSS_TIMES = 0.25, 8  # the same where the inputs differ by rounding
_MOST_ROUNDINGS = 64  # inputs that are further apart are other inputs
_VAGUE = 0.25  # an allowance this wide would hide a wrong result


@dataclass(frozen=True)
class Gap:
    kind: Kind
    argument: str | None = None
    distance: float = 0.0
    explained: float = 0.0
    why: str = ""  # it is unknown

    @property
    def agrees(self) -> bool:
        return self.kind in ("none", "small")

    def unknown(self, why: str) -> Gap:
        return replace(self, kind="unknown", why=why)


def between(one: Replay, other: Replay) -> Gap:
    """That of the output which is furthest apart."""
    if obstacle := one.obstacle or other.obstacle:
        return Gap("unknown", why=obstacle)
    moved = _inputs_moved(one, other)
    gaps = [_of_output(name, one, other, moved) for name in {**one.outputs, **other.outputs}]
    gap = max(gaps, key=gravity, default=Gap("none"))
    if gap.kind != "none" and (ambiguous := one.ambiguous or other.ambiguous):
        return gap.unknown(ambiguous)
    return replace(gap, kind="small") if gap.kind == "large" and one.source != other.source else gap


def gravity(gap: Gap) -> tuple[int, float]:
    return _KINDS.index(gap.kind), gap.distance


def on_equal_inputs(name: str, distance: float, noise: float, rounding: float, floor: float, rounds: bool) -> Gap:
    """`floor` is one rounding in the narrowest type that the kernel computes in, and `rounds` is of the output."""
    least = floor if rounds else 0.0  # an integer has no last place: only what was seen to move it may do so
    explained = _MARGIN * (noise + max(rounding, least))
    gap = Gap("none", name, distance, explained)
    if distance <= _MARGIN * least and least:
        return gap
    if distance <= explained and explained:
        return gap if explained <= _VAGUE else gap.unknown("noise or rounding alone changes its result as much")
    is_large = not floor or distance > max(LARGE, _LARGE_TIMES * explained)  # with no floats, nothing rounds
    return replace(gap, kind="large" if is_large else "small")


def same_inputs(one: Replay, other: Replay) -> bool:
    return _inputs_moved(one, other) == 0


def as_replay(replay: Replay, variant: Variant) -> Replay:
    """A variant, which has the inputs of its launch and is as sensitive to them."""
    outputs = {name: replace(replay.outputs[name], sketch=sketch) for name, sketch in variant.outputs.items()}
    kernel = replace(replay.kernel, config=replay.kernel.config | variant.options)
    return replace(replay, kernel=kernel, outputs=outputs, variants=[])


def _inputs_moved(one: Replay, other: Replay) -> float:
    """In roundings, and at least 1 if a single bit differs."""
    moved = 0.0
    for name in one.inputs.keys() & other.inputs.keys():
        ours, theirs = one.inputs[name], other.inputs[name]
        if ours.digest != theirs.digest:
            rounding = sketches.rounding(ours.dtype)
            moved = max(moved, 1.0, sketches.distance(ours, theirs) / rounding if rounding else math.inf)
    # One side took an output's old contents for an input, and the other found that they do not matter.
    disputed = (one.inputs.keys() ^ other.inputs.keys()) & one.outputs.keys() & other.outputs.keys()
    return math.inf if disputed else moved


def _after(replay: Replay, name: str) -> Written | None:
    """What it did not write is as it was before."""
    return replay.outputs.get(name) or (Written(replay.inputs[name]) if name in replay.inputs else None)


def _of_output(name: str, one: Replay, other: Replay, moved: float) -> Gap:
    ours, theirs = _after(one, name), _after(other, name)
    if ours is None or theirs is None:
        writer = one if ours else other
        if name in writer.inputs:
            changed = writer.inputs[name].digest != writer.outputs[name].sketch.digest
            return Gap("unknown" if changed else "none", name, why="only one release is known to write it")
        return Gap("unknown", name, 1.0, why=OTHER_INPUTS) if moved else Gap("large", name, 1.0)
    if ours.sketch.digest == theirs.sketch.digest:
        return Gap("none", name)
    distance = sketches.distance(ours.sketch, theirs.sketch)
    floor = max(one.rounding, other.rounding)
    noise, rounding = max(ours.noise, theirs.noise), max(ours.rounding, theirs.rounding)
    rounds = bool(sketches.rounding(ours.sketch.dtype))
    gap = on_equal_inputs(name, distance, noise, rounding, floor, rounds)
    if not moved or gap.kind in ("none", "unknown"):
        return gap
    gap = Gap("none", name, distance, _MARGIN * (noise + max(rounding * min(moved, _MOST_ROUNDINGS), floor * rounds)))
    if moved <= _MOST_ROUNDINGS and distance <= gap.explained <= LARGE:
        return gap
    is_gross = moved <= _MOST_ROUNDINGS and distance > max(_GROSS, _GROSS_TIMES * gap.explained)
    return replace(gap, kind="large") if is_gross else gap.unknown(OTHER_INPUTS)
