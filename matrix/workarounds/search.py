"""Tries changes until the case holds. A change that only gets it further is kept, and the search goes on from there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from triton_compat.core.model import STANDING, Result
from triton_compat.matrix.workarounds.candidates import candidates
from triton_compat.matrix.workarounds.trials import Changes, Request, Trial, Trials, blamed, site

MOST_TRIALS = 48


def cures(result: Result, failed: Result) -> bool:
    """A case that compile mode cannot finish still shows that the kernel which failed now compiles."""
    if result.standing == "holds":
        return result.mode != "gpu" or result.verdict != "compiled"
    broken = {(each.name, each.signature) for each in failed.kernels if STANDING[each.verdict] == "fails"}
    compiled = {(each.name, each.signature) for each in result.kernels if each.verdict == "compiled"}
    fails = any(each.failure and not each.skipped for each in result.kernels)
    return (result.mode, result.verdict) == ("compile", "partial") and bool(broken) and broken <= compiled and not fails


class Search:
    def __init__(self, trials: Trials, request: Request, tell: Callable[[Trial], None]) -> None:
        self.tried: dict[Changes, Trial] = {}
        self._trials = trials
        self._request = request
        self._tell = tell

    def run(self, unchanged: Trial) -> Trial | None:
        current: Trial | None = unchanged
        while current is not None and current.result.standing == "fails":
            current = self._step(current, unchanged)
        return current and self._without_needless(current, unchanged)

    def _confirmed(self, trial: Trial, unchanged: Trial) -> bool:
        """On a GPU it must hold twice, since a race passes by chance."""
        if not cures(trial.result, unchanged.result):
            return False
        if trial.result.mode != "gpu":
            return True
        return cures(self._try([trial.changes])[0].result, unchanged.result)

    def _step(self, current: Trial, unchanged: Trial) -> Trial | None:
        """A confirmed trial, or else one that fails later or by less."""
        waiting = [each for each in candidates(current) if each not in self.tried]
        failed: list[Trial] = []
        while waiting and len(self.tried) < MOST_TRIALS:
            size = 1 if _only_drops(waiting[0], current) else self._trials.width  # a drop nearly always works
            batch, waiting = self._try(waiting[:size]), waiting[size:]
            if cured := next((each for each in batch if self._confirmed(each, unchanged)), None):
                return cured
            if further := next((each for each in batch if _is_further(each, current)), None):
                return further
            failed += batch
        smaller = [each for each in failed if 0 < _shared_bytes(each) < _shared_bytes(current)]
        return min(smaller, key=_shared_bytes, default=None)

    def _without_needless(self, cured: Trial, unchanged: Trial) -> Trial:
        """An early step may have been made needless by a later one."""
        for change in cured.changes[:-1]:
            rest = tuple(other for other in cured.changes if other != change)
            if rest not in self.tried and self._confirmed(trial := self._try([rest])[0], unchanged):
                cured = trial
        return cured

    def _try(self, batch: list[Changes]) -> list[Trial]:
        trials = self._trials.run(*(replace(self._request, changes=changes) for changes in batch))
        for trial in trials:
            self.tried[trial.changes] = trial
            self._tell(trial)
        return trials


def _only_drops(changes: Changes, current: Trial) -> bool:
    return all(change.kind == "drop" for change in changes if change not in current.changes)


def _is_further(trial: Trial, current: Trial) -> bool:
    """It fails at a launch that was not reached before, or in a configuration that was not."""
    failure, before = trial.result.failure, current.result.failure
    if trial.result.standing != "fails" or failure is None or before is None or failure.kernel is None:
        return False
    if _only_drops(trial.changes, current):
        return (failure.kernel, failure.config) != (before.kernel, before.config)
    return not set(map(site, blamed(trial))) <= set(map(site, current.launches))


def _shared_bytes(trial: Trial) -> int:
    """What the kernel that does not fit needs, in its smallest configuration."""
    if trial.result.verdict != "out-of-resources":
        return 0
    needs = (each.shared_bytes or 0 for each in trial.result.kernels if each.verdict == "out-of-resources")
    return min(needs, default=0)
