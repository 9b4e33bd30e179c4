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
    siblings: Sequence[Measures]  # of the other configurations of an autotuner's call
    run: Callable[[str], Awaitable[Tried | None]]  # a timed try on this side
    take_the_card: Callable[[Use], Awaitable[None]] | None  # makes the run's other workers wait

    def wants(self, side: str) -> bool:
        return self.measures.binary_of(side) not in self.measures.turns

    def add(self, side: str, tried: Tried | None) -> None:
        if tried and tried.turn:
            spoilt = turns.BUSY if tried.turn.busy else turns.THROTTLED if is_throttled(tried.turn.card) else None
            turn = turns.Turn(tried.turn.seconds, spoilt)
            self.measures.turns.setdefault(self.measures.binary_of(side), []).append(turn)

    async def settle(self) -> None:
        measures = self.measures
        sides = list({measures.binary_of(side): side for side in measures.ran}.values())
        if len(sides) < 2 or not measures.turns or self._cannot_be_chosen():
            return
        if self._is_settled(sides, turns.STEADY):
            return
        is_short = all(time.seconds < _SHORT_SECONDS for side in sides if (time := measures.time_of(side)))
        uses: list[Use] = ["shared", "quiet", "alone"]
        for use in uses[:1] if self.take_the_card is None else uses if is_short else uses[1:]:
            if self.take_the_card is not None and use != "shared":
                await self.take_the_card(use)
            await self._start_anew(sides)
            if self._is_settled(sides, turns.ROUGH):
                return

    async def _start_anew(self, sides: list[str]) -> None:
        """The turns so far do not count: their data lay at other addresses, or other workers were running."""
        self.measures.turns.clear()
        for _ in range(_ROUNDS):
            sides.reverse()
            for side in sides:
                if (tried := await self.run(side)) is None:
                    return
                self.add(side, tried)
            if self._is_settled(sides, turns.STEADY):
                return

    def _is_settled(self, sides: Sequence[str], share: float) -> bool:
        times = [time for side in sides if (time := self.measures.time_of(side))]
        return len(times) == len(sides) and turns.is_settled(times, share)

    def _cannot_be_chosen(self) -> bool:
        def is_beaten(side: str) -> bool:
            own, others = self.measures.time_of(side), filter(None, (each.time_of(side) for each in self.siblings))
            is_sure = own is not None and own.unclear is None
            return any(is_sure and own and own.seconds - 2 * own.margin > _CLOSE * each.seconds for each in others)

        return all(map(is_beaten, self.measures.ran))
