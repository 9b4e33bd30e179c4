"""The replays of one launch: what it writes, and how far noise, rounding and other options move that."""

from __future__ import annotations

import math

import torch

from triton_compat.harness.adapters.replaying import Effects, LiveLaunch, Runner
from triton_compat.harness.numbers.replays.memory import Memory, Region
from triton_compat.harness.numbers.replays.sketching import Sketcher, dtype_of
from triton_compat.harness.protocol import events, sketches
from triton_compat.harness.protocol.sketches import Sketch

Sketches = dict[str, Sketch]

_WORTH_A_THIRD_OPINION = 0.01


class Examination:
    """`begin` comes first. The other steps add to `outputs`, or compare with it."""

    def __init__(self, launch: LiveLaunch, effects: Effects, memory: Memory) -> None:
        self.outputs: dict[str, events.Written] = {}
        self.first: dict[str, torch.Tensor] = {}  # the bytes that the first replay left
        self.first_variant: dict[str, torch.Tensor] = {}  # and the first variant, if it disagrees
        self._launch, self._effects, self._memory = launch, effects, memory
        self._sketcher = Sketcher()
        self._written = [region for region in memory.regions if _among(region, effects.written)]
        for region in memory.regions:
            region.prepare(region in self._written)
            region.blank = region in self._written and not _among(region, effects.read)
        dtypes = [dtype_of(region.typed(region.before)) for region in memory.regions]
        self.rounding = max([effects.rounding, *map(sketches.rounding, dtypes)])

    @property
    def _updated(self) -> list[Region]:
        """Those that it both loads and stores."""
        return [region for region in self._written if _among(region, self._effects.loaded)]

    @property
    def program(self) -> str | None:
        """None where the number of warps may rightly matter, as when one thread loads what another stored."""
        return None if self._updated or self._effects.ambiguous else self._effects.program

    def begin(self) -> str | None:
        """Make the first replay. Returns where it stored outside a tensor, if it did."""
        self._run(self._launch.again)
        return next(filter(None, (region.overrun() for region in self._memory.regions)), None)

    def take_outputs(self) -> None:
        self._keep(self._sketches())
        if not self._effects.repeatable:
            for name, apart in self._distances(self._run(self._launch.again)._sketches()).items():
                self.outputs[name].noise = apart
        for region in self._updated:
            if region.dtype.is_floating_point:
                self._try_blank(region)

    def inputs(self) -> Sketches:
        read = [region for region in self._memory.regions if not region.blank and _among(region, self._effects.read)]
        return {region.name: self._sketcher.sketch(region.typed(region.before)) for region in read}

    def measure_rounding(self) -> None:
        """Both ways, so that an element which lies on a threshold or in a tie crosses it once."""
        if any(region.dtype.is_floating_point and not region.blank for region in self._memory.regions):
            for direction in (1, -1):
                for name, apart in self._distances(self._run(self._launch.again, direction)._sketches()).items():
                    self.outputs[name].rounding = max(self.outputs[name].rounding, apart)

    def variants(self, warps: int) -> list[events.Variant]:
        """With another number of warps. Where that disagrees, a third says which of the two is the odd one."""
        found: list[events.Variant] = []
        for other in [count for count in (4, 2, 1, 8) if count != warps][:3] if self.program else ():
            if run := self._launch.with_options({"num_warps": other}):
                found.append(events.Variant({"num_warps": other}, self._run(run)._sketches()))
                apart = max(self._distances(found[0].outputs).values(), default=0.0)
                if len(found) == 2 or apart < _WORTH_A_THIRD_OPINION:
                    break
                self.first_variant = {region.name: region.bytes.clone() for region in self._written}
        return found

    def _run(self, run: Runner, nudge: int = 0) -> Examination:
        for region in self._memory.regions:
            region.reset()
            if nudge and region.dtype.is_floating_point and not region.blank:
                self._sketcher.nudge(region.typed(region.bytes), nudge)
        run(self._memory.move)
        return self

    def _sketches(self) -> Sketches:
        return {
            region.name: self.outputs[region.name].sketch
            if region.name in self.first and torch.equal(region.bytes, self.first[region.name])
            else self._sketcher.sketch(region.typed(region.bytes))
            for region in self._written
        }

    def _keep(self, found: Sketches) -> None:
        for region in self._written:
            self.first[region.name] = region.bytes.clone()
            self.outputs.setdefault(region.name, events.Written(found[region.name])).sketch = found[region.name]

    def _distances(self, found: Sketches) -> dict[str, float]:
        exact = {name: sketches.distance(sketch, self.outputs[name].sketch) for name, sketch in found.items()}
        return {name: float(f"{apart:.2g}") for name, apart in exact.items()}

    def _try_blank(self, region: Region) -> None:
        """A buffer that the kernel loads only after storing to it is no input, whatever it held before."""
        region.blank = True
        found = self._run(self._launch.again)._sketches()
        now, first, before = (
            region.typed(data).double() for data in (region.bytes, self.first[region.name], region.before)
        )
        stored = ~now.isnan()
        expected = torch.where(stored, now, before)
        same = bool(stored.any()) and bool(((expected == first) | (first.isnan() & ~stored)).all())
        others = self._distances({name: sketch for name, sketch in found.items() if name != region.name})
        region.blank = same and all(
            apart <= min(4 * self.outputs[name].noise, math.nextafter(1, 0)) for name, apart in others.items()
        )
        if region.blank:
            self._keep(found)


def _among(region: Region, names: set[str] | None) -> bool:
    return names is None or not names.isdisjoint(region.names)
