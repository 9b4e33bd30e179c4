"""Gives the sides of one launch further turns, until their times are settled."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from triton_compat.harness.protocol.launches import Tried
from triton_compat.harness.protocol.locks import Use
from triton_compat.matrix.gpus import is_throttled
from triton_compat.matrix.launches import turns
from triton_compat.matrix.launches.measures import Measures

_ROUNDS = 4  # at most, for each use of the card
_SHORT_SECONDS = 5e-4  # such a run fits into the time that a GPU gives to one process
_CLOSE = 1.05  # a configuration that takes longer than this, as a multiple of the best so far, will not be chosen


@dataclass
class Timer:
    """Each binary has its first turn in the try that compares its result. Most agree at once, and need no more."""

    measures: Measures
    siblings: Sequence[Measures]  # those of the other configurations of an autotuner's call
    run: Callable[[str], Awaitable[Tried | None]]  # makes a timed try on a side
    take_the_card: Callable[[Use], Awaitable[None]] | None  # makes the run's other workers wait

    def wants(self, side: str) -> bool:
        return self.measures.binary_of(side) not in self.measures.turns

    def add(self, side: str, tried: Tried) -> None:
        if tried.turn:
            spoilt = turns.BUSY if tried.turn.busy else turns.THROTTLED if is_throttled(tried.turn.card) else None
            turn = turns.Turn(tried.turn.seconds, spoilt)
            self.measures.turns.setdefault(self.measures.binary_of(side), []).append(turn)

    async def settle(self) -> None:
        """Give the sides further turns, and claim more of the card each time that leaves their times unsettled.

        A short kernel is first timed beside the run's other workers. Next they pause, and last they are all waited for.
        """
        measures = self.measures
        sides = list({measures.binary_of(side): side for side in measures.ran}.values())
        if len(sides) < 2 or not measures.turns or self._cannot_be_chosen() or self._is_settled(sides, turns.STEADY):
            return
        if self.take_the_card is None:
            await self._time_anew(sides)
            return
        is_short = all(time.seconds < _SHORT_SECONDS for side in sides if (time := measures.time_of(side)))
        if is_short and await self._time_anew(sides):
            return
        await self.take_the_card("quiet")
        if not await self._time_anew(sides):
            await self.take_the_card("alone")
            await self._time_anew(sides)

    async def _time_anew(self, sides: list[str]) -> bool:
        """Have the sides take turns back and forth, and tell whether their times are then at least roughly settled.

        The turns so far do not count, since their data lay at other addresses, or other workers were running.
        """
        self.measures.turns.clear()
        for _ in range(_ROUNDS):
            sides.reverse()
            for side in sides:
                if (tried := await self.run(side)) is None:
                    return self._is_settled(sides, turns.ROUGH)
                self.add(side, tried)
            if self._is_settled(sides, turns.STEADY):
                break
        return self._is_settled(sides, turns.ROUGH)

    def _is_settled(self, sides: Sequence[str], share: float) -> bool:
        times = [time for side in sides if (time := self.measures.time_of(side))]
        return len(times) == len(sides) and turns.is_settled(times, share)

    def _cannot_be_chosen(self) -> bool:
        """Tell whether another configuration is so much faster on every side that this one will not be chosen."""

        def is_beaten(side: str) -> bool:
            own, others = self.measures.time_of(side), filter(None, (each.time_of(side) for each in self.siblings))
            is_sure = own is not None and own.unclear is None
            return any(is_sure and own and own.seconds - 2 * own.margin > _CLOSE * each.seconds for each in others)

        return all(map(is_beaten, self.measures.ran))
