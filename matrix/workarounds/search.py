"""Tries changes, and takes the cheapest that works and does no harm. From one that only gets further, it goes on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from triton_compat.core.model import STANDING, Result
from triton_compat.matrix.workarounds import costs, switches
from triton_compat.matrix.workarounds.candidates import Candidate, candidates
from triton_compat.matrix.workarounds.costs import CostReference
from triton_compat.matrix.workarounds.trials import (
    Changes,
    Trial,
    TrialRequest,
    Trials,
    kernel_failure,
    site,
    suspected_launches,
)

MOST_TRIALS = 48  # each runs the whole case, so this keeps a search that finds nothing to some minutes
_UNCHANGED = "without the change"


def holds(result: Result) -> bool:
    """Return whether the case holds. On a GPU it is not enough that its kernels compiled."""
    return result.standing == "holds" and (result.mode, result.verdict) != ("gpu", "compiled")


def is_fixed(result: Result, failed: Result) -> bool:
    """Return whether a change has got the case past its failure.

    A case that compile mode cannot finish still shows that the kernel which failed now compiles.
    """
    if result.standing == "holds":
        return holds(result)
    broken = {(each.name, each.signature) for each in failed.kernels if STANDING[each.verdict] == "fails"}
    compiled = {(each.name, each.signature) for each in result.kernels if each.verdict == "compiled"}
    fails = any(each.failure and not each.skipped for each in result.kernels)
    return (result.mode, result.verdict) == ("compile", "partial") and bool(broken) and broken <= compiled and not fails


class Search:
    def __init__(
        self,
        trials: Trials,
        request: TrialRequest,
        unchanged: Trial,
        tell: Callable[[Trial], None],
        good: CostReference | None,
        is_harmless: Callable[[Trial], bool],
    ) -> None:
        self.tried: dict[Changes, Trial] = {}
        self.references = [CostReference(_UNCHANGED, unchanged.result), *filter(None, [good])]
        self.furthest = unchanged  # the failing trial that the search last went on from
        self.is_cut_short = False  # by `MOST_TRIALS`
        self._trials, self._request, self._unchanged, self._tell = trials, request, unchanged, tell
        self._is_harmless = is_harmless

    def run(self) -> list[Trial]:
        """Return the trials that work, the cheapest first."""
        current: Trial | None = self._unchanged
        working: list[Trial] = []
        while current is not None and current.result.standing == "fails":
            self.furthest = current
            helpful = costs.ranked(self._next_trials(current), self.references)
            working += [each for each in helpful if each.result.standing != "fails"]
            current = helpful[0] if helpful else None if working else self._smallest(current)
            if helpful and helpful[0].result.standing == "fails":  # at a kernel that no earlier trial has reached
                self.references.append(CostReference(_UNCHANGED, helpful[0].result))
        working = costs.ranked(working, self.references)
        return [self._without_needless(working[0]), *working[1:]] if working else []

    def _confirmed(self, trial: Trial) -> Trial | None:
        """Return the trial if it works.

        On a GPU it must hold twice, since a race passes by chance. The second run is made alone, and gives the time.
        """
        if trial.result.mode == "gpu" and is_fixed(trial.result, self._unchanged.result):
            (trial,) = self._try([trial.changes])
        return trial if is_fixed(trial.result, self._unchanged.result) else None

    def _next_trials(self, current: Trial) -> list[Trial]:
        """Try the changes that could follow `current`, and return the trials that work or that fail later."""
        waiting = [each for each in candidates(current) if each.changes not in self.tried]
        helpful: list[Trial] = []
        while waiting and len(self.tried) < MOST_TRIALS:
            size = 1 if _only_drops(waiting[0].changes, current) else self._trials.width  # a drop nearly always works
            batch, waiting = waiting[:size], waiting[size:]
            for candidate, first in zip(batch, self._try([each.changes for each in batch]), strict=True):
                trial = self._confirmed(first) or (first if _is_further(first, current) else None)
                if trial and not self._is_harmless(trial):
                    if candidate.direction and candidate.changes[-1].sets_a_constant:
                        waiting = [each for each in waiting if each.direction != candidate.direction]
                elif trial:
                    helpful.append(trial)
                    if self._is_enough(trial, current):
                        return helpful
                    waiting = [each for each in waiting if self._may_beat(each, candidate, trial, helpful)]
        self.is_cut_short |= bool(waiting)
        return helpful

    def _is_enough(self, trial: Trial, current: Trial) -> bool:
        """Return whether the change is seen to cost nothing, so that the search can end.

        The configurations that a drop leaves are the author's own choice, so they need no binary to be compared with.
        """
        if _only_drops(trial.changes, current):
            return not costs.cost(trial, [each.result for each in self.references])
        return costs.is_free(trial, suspected_kernels(trial.changes, current), self.references)

    def _may_beat(self, other: Candidate, candidate: Candidate, trial: Trial, helpful: Sequence[Trial]) -> bool:
        """Return whether `other` is still worth a trial, now that `candidate` has helped.

        It is not if it goes further the same way, changes another kernel, or has a switch that costs more by itself.
        A long shot is worth one only if `candidate` has a cost, or spills.
        """
        known = [*(each.result for each in self.references), *(each.result for each in helpful)]
        added = (costs.slowness(trial, suspected_kernels(trial.changes, self._unchanged), known) or 1.0) - 1
        launched = {each.kernel for each in trial.launches}  # a hint may be in a function that they call
        kernels, changed = ({each.kernel for each in own.changes} & launched for own in (other, candidate))
        spills = any(each.spills for each in trial.result.kernels if each.name in changed)
        return (
            (not other.is_long_shot or spills or costs.cost(trial, known) > 0)
            and not (other.direction and other.direction == candidate.direction)
            and not (kernels and changed and kernels.isdisjoint(changed))
            and switches.cost(other.changes) <= max(costs.cost(trial, known), added)
        )

    def _smallest(self, current: Trial) -> Trial | None:
        """Return the trial that comes nearest to fitting, to go on from it where no one change makes a kernel fit."""
        smaller = [each for each in self.tried.values() if 0 < _shared_bytes(each) < _shared_bytes(current)]
        same = sorted((each for each in smaller if _failing(each) == _failing(current)), key=_shared_bytes)
        return next(filter(self._is_harmless, same), None)

    def _without_needless(self, working: Trial) -> Trial:
        """Take back the changes that it works without.

        A later change may have made an early one needless, and a candidate may have changed more than it had to.
        """
        for change in working.changes:
            rest = tuple(other for other in working.changes if other != change)
            if rest and rest not in self.tried and (trial := self._confirmed(self._try([rest])[0])):
                best = costs.ranked([trial, working], self.references)[0]
                working = best if self._is_harmless(best) else working
        return working

    def _try(self, batch: list[Changes]) -> list[Trial]:
        trials = self._trials.run(*(replace(self._request, changes=changes) for changes in batch))
        for trial in trials:
            self.tried[trial.changes] = trial
            self._tell(trial)
        return trials


def suspected_kernels(changes: Changes, failed: Trial) -> set[str]:
    """Return the kernel that failed. Where the failure names none, return those that were changed, or else all."""
    return (
        set(filter(None, [_failing(failed)]))
        or {each.kernel for each in changes if each.kernel}
        or {each.name for each in failed.result.kernels}
    )


def _failing(trial: Trial) -> str | None:
    failure = kernel_failure(trial.result)
    return failure.kernel if failure else None


def _only_drops(changes: Changes, current: Trial) -> bool:
    return all(change.kind == "drop" for change in changes if change not in current.changes)


def _is_further(trial: Trial, current: Trial) -> bool:
    """Return whether it fails at a launch that was not reached before, or in a configuration that was not."""
    failure, before = kernel_failure(trial.result), kernel_failure(current.result)
    if trial.result.standing != "fails" or failure is None or before is None or failure.kernel is None:
        return False
    if _only_drops(trial.changes, current):
        return (failure.kernel, failure.config) != (before.kernel, before.config)
    return not set(map(site, suspected_launches(trial))) <= set(map(site, current.launches))


def _shared_bytes(trial: Trial) -> int:
    """Return the shared memory that the kernel which does not fit needs, in its smallest configuration."""
    if trial.result.verdict != "out-of-resources":
        return 0
    needs = (each.shared_bytes or 0 for each in trial.result.kernels if each.verdict == "out-of-resources")
    return min(needs, default=0)
