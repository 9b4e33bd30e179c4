"""Decides whether a change that works does harm: it may break another case, or change what a kernel computes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from triton_compat.core.errors import CompatError
from triton_compat.core.model import Environment, Result, Results
from triton_compat.core.ordering import describe
from triton_compat.core.wording import listed
from triton_compat.harness.protocol.changes import AGREES, ALTERED, DIFFERS
from triton_compat.matrix.rerun import environment_of
from triton_compat.matrix.workarounds import requests
from triton_compat.matrix.workarounds.reach import Reach
from triton_compat.matrix.workarounds.trials import Changes, Trial, TrialRequest, Trials, outcome

_STANDINGS = ("holds", "unknown", "fails")
_MOST_NAMED = 3  # of the cases that a change breaks


class Objection(NamedTuple):
    reason: str
    is_seen: bool  # the harm was observed, and is not merely possible


@dataclass
class Review:
    """A review holds what a change was seen to do, beyond getting its own case past the failure."""

    others: list[tuple[Result, Result]] = field(
        default_factory=list
    )  # each stored cell, and its result with the change
    interpreter: str | None = None  # the release on which the results were seen to stay the same
    objection: Objection | None = None


class Harm:
    def __init__(self, trials: Trials, request: TrialRequest, cell: Result, results: Results, folder: Path) -> None:
        self.reviews: dict[Changes, Review] = {}
        self.reach = Reach(cell, results, folder)
        self._trials, self._request, self._cell, self._results, self._folder = trials, request, cell, results, folder
        self._unchanged: dict[str, Result] = {}  # the other cases that have been run again as they are
        self._too_slow: Objection | None = None  # once the interpreter has run out of time, it is not asked again

    def is_harmless(self, trial: Trial) -> bool:
        if trial.changes not in self.reviews:
            review = self.reviews[trial.changes] = Review()
            review.objection = self._to_other_cases(trial.changes, review) or self._to_the_results(trial, review)
        return self.reviews[trial.changes].objection is None

    def _to_other_cases(self, changes: Changes, review: Review) -> Objection | None:
        """Run every case that the edit would reach. One that does not hold is set beside a run without the change."""
        cells = self.reach.beside(changes)
        try:
            review.others = list(zip(cells, self._run(cells, changes), strict=True))
            doubtful = [(cell, now) for cell, now in review.others if cell.standing != "fails" and _rank(now) > (0, 0)]
            new = [cell for cell, _ in doubtful if cell.case not in self._unchanged]
            self._unchanged.update((each.case, each) for each in self._run(new, ()))
        except CompatError as error:
            return Objection(f"the other cases that it reaches could not be run: {error}", is_seen=False)
        worse = [now for _, now in doubtful if _rank(now) > _rank(self._unchanged[now.case])]
        if not worse:
            return None
        named = listed((f"{each.case} becomes {outcome(each)}" for each in worse), _MOST_NAMED)
        return Objection(f"with it, {named}", is_seen=any(it.standing == "fails" or it.kernel_failed for it in worse))

    def _to_the_results(self, trial: Trial, review: Review) -> Objection | None:
        """Have the interpreter compare each launch whose constants change, unless a GPU has checked the outputs."""
        altered = [pair for pair in review.others if ALTERED in pair[1].notes and pair[1].standing != "fails"]
        cells = [cell for cell, now in [(self._cell, trial.result), *altered] if not _has_checked_outputs(now)]
        if not cells or not any(change.sets_a_constant for change in trial.changes):
            return None
        if self._request.stored:
            reason = "only a program can show whether the results stay the same, and that takes the results of `run`"
            return Objection(reason, is_seen=False)
        objections = []
        for environment in self._interpreters():
            if (objection := self._too_slow or self._interpret(cells, trial.changes, environment)) is None:
                review.interpreter = describe(environment)
                return None
            if objection.is_seen:
                return objection
            objections.append(objection)
        return objections[0]

    def _interpreters(self) -> list[Environment]:
        """Return the case's own release, and one on which it holds. That comes first if the own rejects the source."""
        cells = [self._cell, *filter(None, [requests.nearest_holding(self._cell, self._results)])]
        is_rejected = self._cell.failure is not None and self._cell.failure.stage == "front-end"
        return [environment_of(each, self._results) for each in (reversed(cells) if is_rejected else cells)]

    def _interpret(self, cells: Sequence[Result], changes: Changes, environment: Environment) -> Objection | None:
        where = f"the interpreter of {describe(environment)}"
        unknown = f"{where} could not show that the results stay the same"
        try:
            each_request = [requests.interpreting(own, self._results, environment) for own in _by_run(cells)]
            trials = self._trials.run(*(replace(each, changes=changes) for each in each_request))
        except CompatError as error:
            return Objection(f"{unknown}: {error}", is_seen=False)
        results = [result for trial in trials for result in trial.results]
        for result in results:
            if what := next((it.removeprefix(DIFFERS) for it in result.notes if it.startswith(DIFFERS)), None):
                return Objection(f"it changes the results of {result.case}. In {where}, {what} differ", is_seen=True)
        for result in (each for each in results if each.standing != "holds" or AGREES not in each.notes):
            why = "makes no such launch" if result.standing == "holds" else f"is {outcome(result)}"
            objection = Objection(f"{unknown}, since there {result.case} {why}", is_seen=False)
            self._too_slow = objection if result.verdict == "timeout" else None
            return objection
        return None

    def _run(self, cells: Sequence[Result], changes: Changes) -> list[Result]:
        each_request = [requests.for_others(self._request, own, self._results, self._folder) for own in _by_run(cells)]
        trials = self._trials.run(*(replace(each, changes=changes) for each in each_request))
        found = {result.case: result for trial in trials for result in trial.results}
        return [found[cell.case] for cell in cells]


def _rank(result: Result) -> tuple[int, bool]:
    return _STANDINGS.index(result.standing), result.kernel_failed


def _has_checked_outputs(result: Result) -> bool:
    return result.mode == "gpu" and result.standing == "holds" and bool(result.outputs)


def _by_run(cells: Sequence[Result]) -> list[list[Result]]:
    """Group the cells by their run, since each run has its own options."""
    return [[each for each in cells if each.run == run] for run in dict.fromkeys(each.run for each in cells)]
