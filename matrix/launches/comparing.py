"""Runs one launch on every side, on the same data. Bits are compared first: only a difference costs more tries."""

from __future__ import annotations

import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from triton_compat.core.model import OLD_VERSION, Config, Tensors
from triton_compat.harness.protocol.launches import (
    NO_MEMORY,
    Buffer,
    Launch,
    Offer,
    Outputs,
    Start,
    Tried,
    Try,
    offsets_of,
)
from triton_compat.harness.protocol.locks import Use
from triton_compat.matrix.execution.concurrency import together
from triton_compat.matrix.launches.measures import FIRST_VARIANT, Measures, Side, Variant
from triton_compat.matrix.launches.servers import Attempt, Server
from triton_compat.matrix.launches.timing import Timer

_MOST_SAVED_BYTES = 32 << 20  # the data of a larger launch are not saved for a reproducer
_MOST_INTERPRETED_BYTES, _MOST_INTERPRETED_SECONDS = 4 << 20, 20.0  # the interpreter is too slow for more
# A try has hung once it has taken this many times as long as the first, and at least this long.
_HANG_FACTOR, _LEAST_SECONDS = 50, 20.0
_MOST_VARIANT_SECONDS = 60.0
_STALE = "its data were taken after a CUDA graph had run, which may have used their memory again"
_INTERPRETER, _START = "interpreter", "start"
# Fewer than four warps use other instructions for a dot, and one stage turns pipelining off.
_OTHER_OPTIONS: list[Config] = [
    {"num_warps": 4},
    {"num_warps": 2},
    {"num_stages": 1},
    {"num_warps": 8},
    {"num_warps": 1},
]
_log = logging.getLogger(__name__)

Data = Callable[[str], Awaitable[list[Buffer] | str]]  # takes a folder, and gives the data or why it cannot


@dataclass
class LaunchComparison:
    """Decides which tries to make of one launch. The first side that can run it says how its data are prepared."""

    offer: Offer
    sides: Mapping[str, Side]
    servers: Mapping[str, Server]  # of each side
    folder: Path  # for data and outputs, where there is no GPU
    vary: bool = False  # try other warps even if all sides agree
    siblings: Sequence[Measures] = ()  # of the configurations that an autotuner has launched for the same call
    interpreter: Server | None = None
    export: Path | None = None  # the file for a copy of the data
    take_the_card: Callable[[Use], Awaitable[None]] | None = None  # makes the other workers of a run wait
    is_timed: bool = True
    explains: bool = True  # whether to seek which side is wrong, and to save tensors for a reproducer
    _data: list[Buffer] = field(default_factory=list)
    _block: Buffer | None = None
    _start: Start = field(default_factory=Start)
    _kept: dict[str, Outputs] = field(default_factory=dict)
    _failed: list[Config] = field(default_factory=list)  # the options with which it does not compile
    _seconds: float | None = None

    async def run(self, data: Data | str) -> Measures:
        """Compile, compare and time the launch on every side, and return the measures.

        The data are asked for only once every side has compiled. `data` may also be the reason why there are none.
        """
        measures = self._measures = Measures(self.launch, dict(self.sides), was_compiled=True)
        self._timer = Timer(measures, self.siblings, self._take_a_turn, self.take_the_card)
        began = time.monotonic()
        await together(map(self._compile, self.sides))
        compiled = compared = time.monotonic()
        ready = [side for side in self.sides if measures.results[side].standing == "holds"]
        found = data if isinstance(data, str) else await data(str(self.folder)) if ready else []
        if isinstance(found, str):
            measures.unfit, measures.crowded = found, found == NO_MEMORY
        elif ready:
            self._data = found
            await self._run_each(ready)
            if measures.groups:
                await self._investigate()
            has_table = any(each.addresses for each in self.launch.storages)
            if self.explains and self._size <= _MOST_SAVED_BYTES and not has_table:
                await self._save_for_a_reproducer()
            compared = time.monotonic()
            await self._timer.settle()
            await together(server.let_go() for server in set(self.servers.values()))
        times = self.launch.name, self._size >> 20, compiled - began, compared - compiled, time.monotonic() - compared
        _log.info("%s, %d MiB: %.2f s to compile, %.2f s to compare, %.2f s to time", *times)
        return measures

    @property
    def launch(self) -> Launch:
        return self.offer.launch

    @property
    def _size(self) -> int:
        return sum(storage.size for storage in self.launch.storages)

    async def _compile(self, side: str) -> None:
        """Compile the launch on a side, and its first variant too, while no data are held.

        The interpreter has nothing to compile. A later configuration of an autotuner is unlikely to need a variant: it
        gives its sibling's result, or takes no other warps either.
        """
        server, launch = self.servers[side], self.sides[side].launch
        if server.writer.platform.mode != "gpu" or launch.gaps:
            self._measures.results[side] = server.untried(launch)
            return
        is_varied = self.vary and not self.siblings and side == next(iter(self.sides))
        attempt = await server.ask(request := Try(launch, device=self.offer.device, examine=is_varied))
        self._measures.results[side] = attempt.result
        self._measures.crowded |= attempt.crowded
        self._measures.digests |= {side: attempt.tried.binary} if attempt.tried else {}
        if attempt.tried and attempt.tried.any_warps:
            for options in self._other_warps()[:1]:
                if (await server.ask(replace(request, options=options), _MOST_VARIANT_SECONDS)).tried is None:
                    self._failed.append(options)

    async def _examine_other_records(self, sides: Sequence[str]) -> dict[str, list[int]]:
        """Examine each record that is not the first side's, so that no storage which any of them reads is poisoned.

        Return the storages that each writes and never reads, by the side that examined it.
        """
        self._start = Start(list(range(len(self.launch.storages))))
        first, unread = self.sides[sides[0]].launch.id, {}
        for record, side in {self.sides[side].launch.id: side for side in reversed(sides)}.items():
            if record != first and (tried := (await self._try(side, examine=True)).tried) and not tried.unfit:
                self._start, unread[side] = Start(tried.start.poisoned), tried.unread
        return unread

    async def _run_each(self, sides: Sequence[str]) -> None:
        """Run the launch on each side, and group the sides by the bits that they give."""
        measures = self._measures
        unread = await self._examine_other_records(sides)
        for side in sides:
            began, is_first = time.monotonic(), not measures.groups
            attempt = await self._try(
                side,
                examine=is_first,
                export=str(self.export) if self.export and is_first else None,
                repeats=measures.examined.repeats,
                timed=self.is_timed and self.servers[side].writer.platform.mode == "gpu" and self._timer.wants(side),
                keep=str(self.folder),
                compare=dict(self._kept),
            )
            if attempt.tried is not None and attempt.tried.unfit:
                measures.unfit = attempt.tried.unfit
                return
            measures.results[side] = attempt.result
            if self.offer.after_graph and attempt.result.standing == "fails":
                measures.results[side] = self.servers[side].writer.unobserved("", f"It failed, but {_STALE}")
            if attempt.tried is not None and attempt.result.verdict == "passed":
                if is_first:
                    measures.examined, self._start = self._as_examined(attempt.tried), attempt.tried.start
                    self._seconds = max(_LEAST_SECONDS, _HANG_FACTOR * (time.monotonic() - began))
                self._add(side, attempt.tried)
        for side in (side for side, found in unread.items() if found != measures.examined.unread):
            why = self.sides[side].inexact or "the two versions read other tensors"
            measures.sides[side] = replace(self.sides[side], inexact=why)

    def _as_examined(self, tried: Tried) -> Tried:
        """Mark the launch as ambiguous if a graph may have used the memory of its integers again.

        Floats that a graph has left are as good as any, but integers may be indices that no longer fit.
        """
        return replace(tried, ambiguous=_STALE, unordered=True, any_warps=False) if self.offer.stale else tried

    def _add(self, side: str, tried: Tried) -> None:
        measures = self._measures
        equal = next((group for group, distances in tried.apart.items() if set(distances) <= {None}), None)
        measures.groups.setdefault(equal or side, []).append(side)
        measures.noise |= {side: tried.noise} if tried.noise else {}
        self._timer.add(side, tried)
        if equal is None and tried.outputs is not None:
            self._kept[side] = tried.outputs
            measures.apart |= {frozenset((side, group)): distances for group, distances in tried.apart.items()}

    async def _investigate(self) -> None:
        """Make the further tries that a difference calls for, or else try a variant if one is wanted."""
        measures = self._measures
        groups = list(measures.steady)
        if measures.kinds() - {"none"}:
            await self._measure_rounding()
        is_alone = len(self.sides) > 1 and sum(map(len, measures.steady.values())) == 1
        if "large" in measures.kinds():
            await self._seek_evidence(groups)
        elif groups and not self.offer.referenced and (is_alone or (self.vary and measures.examined.any_warps)):
            measures.as_its_sibling = not is_alone and await self._is_as_sibling(groups[0])
            if not measures.as_its_sibling:
                await self._vary(groups[0])

    async def _measure_rounding(self) -> None:
        """Measure how far the result moves when the inputs move by one rounding.

        They are moved both ways, so that an element which lies on a threshold or in a tie crosses it once.
        """
        measures = self._measures
        group, (side, *_) = next(iter(measures.steady.items()))
        for direction in () if measures.rounding or measures.unmeasured else (1, -1):
            compare = {group: self._kept[group]}
            if direction == -1:  # the size of the update is needed only once
                compare[_START] = [None] * len(self.launch.storages)
            tried = (await self._try(side, nudge=direction, compare=compare)).tried
            measures.unmeasured |= tried is None
            measures.rounding += [tried.apart[group]] if tried else []
            measures.update = tried.apart.get(_START) if tried else None

    async def _seek_evidence(self, groups: Sequence[str]) -> None:
        """Try variants until one group gives another's result, and failing that ask the interpreter.

        A reference or an old version tells the sides apart without these compiles.
        """
        measures = self._measures
        if OLD_VERSION in self.sides:
            return await self._try_without_poison(groups)
        if self.offer.referenced or not self.explains:
            return
        for options in self._other_options():
            for group in groups:
                await self._try_variant(group, options)
            if any(measures.variant_agrees(one, other) for one in groups for other in groups):
                return
        if self.interpreter is not None and self._size <= _MOST_INTERPRETED_BYTES:
            await self._interpret(self.interpreter, groups)

    async def _try_without_poison(self, groups: Sequence[str]) -> None:
        """Excuse a difference from the old version that shows only with poison.

        An edit may leave out stores of what the caller has put there already, such as zeros.
        """
        measures, start = self._measures, replace(self._start, poisoned=[])
        if not self._start.poisoned or measures.groups.get(OLD_VERSION) != [OLD_VERSION]:
            return
        old = (await self._try(OLD_VERSION, start=start, keep=str(self.folder))).tried
        if not (old and old.outputs):
            return
        for side in (measures.steady[group][0] for group in groups if group != OLD_VERSION):
            tried = (await self._try(side, start=start, compare={OLD_VERSION: old.outputs})).tried
            if tried is None or not measures.deviation(tried.apart[OLD_VERSION]).agrees:
                return
        why = "only where one of them stores nothing, and the tensor held the right values already"
        measures.sides[OLD_VERSION] = replace(self.sides[OLD_VERSION], inexact=why)

    async def _is_as_sibling(self, group: str) -> bool:
        """Tell whether the launch gives the result of a configuration that has held with other warps.

        That spares a compile. A difference proves nothing, since a configuration may have its own layout.
        """
        if (sibling := next((each for each in self.siblings if each.held_with_other_warps), None)) is None:
            return False
        side, compare = self._measures.steady[group][0], {group: self._kept[group]}
        tried = (await self._try(side, launch=sibling.launch, compare=compare)).tried
        return tried is not None and self._measures.deviation(tried.apart[group], group).kind == "none"

    async def _vary(self, group: str) -> None:
        """Try the launch with other warps. A second variant is made only if the first disagrees."""
        measures = self._measures
        for options in self._other_warps():
            variant = await self._try_variant(group, options)
            if variant and measures.deviation(variant.apart[group], group).kind != "none":
                await self._measure_rounding()
            variants = measures.variants.get(group, [])
            if len(variants) == 2 or (variant and measures.deviation(variant.apart[group], group).kind != "large"):
                return

    def _other_warps(self) -> list[Config]:
        return [each for each in self._other_options() if "num_warps" in each]

    def _other_options(self) -> list[Config]:
        """Return the options for variants.

        Under the interpreter only the code around a kernel can mind them, so only those that it passes are tried.
        """
        launch, own = self.launch, {"num_warps": "4", **self.launch.keywords}
        warps = int(own["num_warps"]) if own["num_warps"].isdigit() else 4
        # Far fewer warps than a large block was written for take minutes to compile.
        usual: list[Config] = _OTHER_OPTIONS if warps <= 8 else [{"num_warps": warps // 2}, {"num_warps": warps // 4}]
        interpreted = next(iter(self.servers.values())).writer.platform.mode != "gpu"
        return [
            options
            for options in usual
            if not self._measures.examined.knows_its_threads and options.keys().isdisjoint(launch.parameters)
            if any(repr(value) != own.get(name) for name, value in options.items())
            if options not in self._failed
            if not interpreted or options.keys() <= launch.keywords.keys()
        ]

    async def _try_variant(self, group: str, options: Config) -> Variant | None:
        side, variants = self._measures.steady[group][0], self._measures.variants.setdefault(group, [])
        keep = None if variants else str(self.folder)
        tried = (await self._try(side, options=options, compare=dict(self._kept), keep=keep)).tried
        if tried is None:
            return None
        if keep:
            self._kept[FIRST_VARIANT] = tried.outputs or self._kept[group]
        variants.append(Variant(options, tried.apart))
        return variants[-1]

    async def _interpret(self, interpreter: Server, groups: Sequence[str]) -> None:
        file = self.folder / _INTERPRETER
        if (await self._try(self._measures.steady[groups[0]][0], export=str(file))).tried is None:
            return
        offsets = offsets_of(each.size for each in self._data)
        data = [
            replace(it, handle=None, file=str(file), offset=at) for it, at in zip(self._data, offsets, strict=False)
        ]
        request = Try(self.launch, data, None, self._start, keep=str(self.folder))
        attempt = await interpreter.ask(request, _MOST_INTERPRETED_SECONDS)
        if attempt.tried and attempt.tried.outputs and attempt.result.verdict == "passed":
            for group in groups:
                side = self._measures.steady[group][0]
                if tried := (await self._try(side, compare={_INTERPRETER: attempt.tried.outputs})).tried:
                    self._measures.interpreted[group] = tried.apart[_INTERPRETER]

    async def _save_for_a_reproducer(self) -> None:
        """Save the tensors of every side if any may be wrong.

        Which one is may be known only once the test has ended.
        """
        measures = self._measures
        for side, result in measures.results.items():
            if result.failure and result.failure.cause == "device-fault" and (own := await self._saved(side, "inputs")):
                measures.tensors[side] = own
        odd = [
            variants[0].options
            for group, variants in measures.variants.items()
            if variants
            and measures.examined.any_warps
            and measures.deviation(variants[0].apart[group], group).kind == "large"
        ]
        apart = "large" in measures.kinds()
        if not (apart or odd or any(map(measures.race, measures.noise))):
            return
        for side in (side for side in measures.ran if side != OLD_VERSION):
            if own := await self._saved(side, "both"):
                varied = await self._saved(side, "both", options=odd[0]) if odd and not apart else None
                outputs = varied and varied.outputs
                measures.tensors[side] = msgspec.structs.replace(own, key=self.launch.id, variant_outputs=outputs)

    async def _take_a_turn(self, side: str) -> Tried | None:
        """Time the launch on a side.

        All sides run in one block of memory, since a time depends on where the data lie.
        """
        if self._block is None and (reserved := (await self._try(side, reserve=True)).tried):
            self._block = reserved.block
        return (await self._try(side, timed=True, block=self._block)).tried if self._block else None

    async def _saved(self, side: str, what: str, **changes: Any) -> Tensors | None:
        return (await self._try(side, save=what, **changes)).tensors

    async def _try(self, side: str, **changes: Any) -> Attempt:
        request = replace(Try(self.sides[side].launch, self._data, self.offer.device, self._start), **changes)
        attempt = await self.servers[side].ask(
            request, _MOST_VARIANT_SECONDS if "options" in changes else self._seconds
        )
        self._measures.crowded |= attempt.crowded
        return attempt
