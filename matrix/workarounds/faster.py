"""Searches the launch options of a case that has become slower, one kernel after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

from triton_compat.core.model import KernelSpeed
from triton_compat.matrix.workarounds.candidates import for_speed
from triton_compat.matrix.workarounds.costs import seconds_in
from triton_compat.matrix.workarounds.search import is_fixed
from triton_compat.matrix.workarounds.trials import Changes, Trial, TrialRequest, Trials
from triton_compat.reports.analysis import speed

_MOST_KERNELS = 3  # of those that lost the most time, since each takes about ten trials
_LEAST_GAIN = 0.05  # of the kernel's loss; less is not worth an edit


class SpeedSearch:
    """Each option is tried by itself, and then the best values of all are tried together."""

    def __init__(
        self,
        trials: Trials,
        request: TrialRequest,
        unchanged: Trial,
        tell: Callable[[Trial, str], None],
        is_harmless: Callable[[Trial], bool],
    ) -> None:
        self.count = 0  # of the changes that were tried
        self._trials, self._request, self._unchanged, self._tell = trials, request, unchanged, tell
        self._is_harmless = is_harmless

    def run(self) -> Trial | None:
        """Return the trial with the best changes for all kernels, if any gains time and does no harm.

        Trials that run side by side disturb each other, so the best are run a second time, alone.
        """
        kernels, changes = speed.slower_kernels(self._unchanged.result)[:_MOST_KERNELS], Changes()
        best = None
        for kernel in kernels:
            for trial in self._ranked(kernel)[:2]:
                (again,) = self._trials.run(replace(self._request, changes=(*changes, *trial.changes)))
                if self._gain(again, kernel) and self._is_harmless(again):
                    best, changes = again, again.changes
                    break
        return best

    def _ranked(self, kernel: KernelSpeed) -> list[Trial]:
        """Return the trials that gain time in this kernel, the fastest first."""
        sites = [each for each in self._unchanged.launches if each.kernel == kernel.kernel]
        gains = [self._try(options, kernel) for options in for_speed(sites, self._unchanged.result) if options]
        if len(winners := [each[0].changes for each in gains if each]) > 1:
            gains.append(self._try([tuple(chain(*winners))], kernel))
        return sorted(chain(*gains), key=lambda each: -self._gain(each, kernel))

    def _try(self, batch: Sequence[Changes], kernel: KernelSpeed) -> list[Trial]:
        trials = self._trials.run(*(replace(self._request, changes=changes) for changes in batch))
        for trial in trials:
            self.count += 1
            self._tell(trial, kernel.kernel)
        return sorted((each for each in trials if self._gain(each, kernel)), key=lambda it: -self._gain(it, kernel))

    def _gain(self, trial: Trial, kernel: KernelSpeed) -> float:
        """Return the seconds gained, or 0 unless the case holds, runs the kernel as often and is clearly faster."""
        seconds = seconds_in(trial.result, [kernel.kernel])
        now, then = (
            sum(it.runs for it in each.result.times if it.kernel == kernel.kernel) for each in (trial, self._unchanged)
        )
        if seconds is None or now != then or not is_fixed(trial.result, self._unchanged.result):
            return 0.0
        gain = kernel.seconds - seconds
        return gain if gain > max(kernel.margin, _LEAST_GAIN * kernel.rise) else 0.0
