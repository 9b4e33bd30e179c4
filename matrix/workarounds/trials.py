"""Runs a case again with some changes, which is called a trial.

A trial runs the whole test, and not only a launch, because a change may bear on what an autotuner or a grid's function
chooses, and on which kernels are reached.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from triton_compat.core.causes import CAUSES
from triton_compat.core.errors import CompatError
from triton_compat.core.model import Failure, Result, Results
from triton_compat.core.wording import first_line
from triton_compat.harness.protocol import changes as protocol
from triton_compat.harness.protocol.changes import Change, LaunchSite
from triton_compat.matrix.environments import Column
from triton_compat.matrix.execution.concurrency import run_until_interrupted, together
from triton_compat.matrix.launches.stored import Stored
from triton_compat.matrix.progress import Progress
from triton_compat.matrix.runner import Runner
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.workarounds import stored_trials

Changes = tuple[Change, ...]
TEMPLATE = "triton_tem_"  # how Inductor's names for the kernels of flex attention begin


@dataclass(frozen=True)
class TrialRequest:
    settings: Settings
    column: Column
    cases: tuple[str, ...]  # the ids that `settings` select
    target: str
    changes: Changes = ()
    trusted: Column | None = None  # whose results the launches must give
    stored: tuple[Stored, ...] = ()  # the launches of the cases, if those are kernels of `check` or `replay`


@dataclass(frozen=True)
class Trial:
    changes: Changes
    results: list[Result]  # in the order of the request's cases
    launches: list[LaunchSite]
    ptxas: str | None = None  # its version

    @property
    def result(self) -> Result:
        return self.results[0]


class Trials:
    def __init__(self, scratch: Path, width: int) -> None:
        self.width = width  # how many run at once
        self.launches: list[LaunchSite] = []  # of all trials, since one may fail before it reaches what it changes
        self._folders = (scratch / str(number) for number in itertools.count())

    def run(self, *requests: TrialRequest) -> list[Trial]:
        """Run the trials side by side. One that may have lacked memory because of the others is run again alone."""
        trials: dict[int, Trial] = {}
        room = asyncio.Semaphore(self.width)

        async def one(place: int, request: TrialRequest) -> None:
            async with room:
                trials[place] = await _run(request, next(self._folders))
                self.launches += trials[place].launches

        run_until_interrupted(together(itertools.starmap(one, enumerate(requests))))
        return [
            self.run(requests[place])[0] if len(requests) > 1 and any(map(_lacked_memory, trial.results)) else trial
            for place, trial in sorted(trials.items())
        ]


def _lacked_memory(result: Result) -> bool:
    return result.failure is not None and CAUSES[result.failure.cause].retry


async def _run(request: TrialRequest, folder: Path) -> Trial:
    folder.mkdir()
    settings = replace(request.settings, out=folder / "results")
    switches = {change.name: str(change.value) for change in request.changes if change.kind == "switch"}
    column = replace(request.column, variables=tuple((dict(request.column.variables) | switches).items()))
    beside = [request.trusted] if request.trusted else []
    if request.stored:
        results = await stored_trials.results(settings, [column, *beside], request.stored, request.changes, folder)
        launches = stored_trials.sites(request.stored, request.changes)
    else:
        settings = replace(settings, anchor=beside[0].id, known_good=True) if beside else settings
        results, launches = await _run_cases(replace(settings, trial=folder), column, beside, request.changes)
    if error := results.environments[0].error:
        raise CompatError(f"the environment {column.label} could not be used: {error}")
    found = {result.case: result for result in results.results if result.target == request.target}
    if absent := [case for case in request.cases if case not in found]:
        why = next((f" {each.failure.message}" for each in found.values() if each.failure), "")
        raise CompatError(f"{absent[0]} could not be run again, since it is no longer found.{why}")
    return Trial(request.changes, [found[case] for case in request.cases], launches, results.environments[0].ptxas)


async def _run_cases(
    settings: Settings, column: Column, beside: Sequence[Column], changes: Changes
) -> tuple[Results, list[LaunchSite]]:
    assert settings.trial is not None
    (settings.trial / protocol.CHANGES).write_bytes(msgspec.json.encode(changes))
    (launches := settings.trial / protocol.LAUNCHES).touch()
    runner = Runner(settings, [column], settings.out, Progress(), beside)
    await runner.perform()
    return runner.results(), msgspec.json.Decoder(LaunchSite).decode_lines(launches.read_bytes())


def outcome(result: Result) -> str:
    notes = result.notes[:1] if result.standing == "unknown" else []
    detail = result.failure.message if result.failure else "".join(notes)
    return f"{result.verdict} ({first_line(detail, 120)})" if detail else result.verdict


def site(launch: LaunchSite) -> tuple[str, str, int]:
    return launch.kernel, launch.file, launch.line


def kernel_failure(result: Result) -> Failure | None:
    """Return the case's failure or, since Inductor's own error names no kernel, that of the last kernel that failed."""
    if result.failure is None or result.failure.kernel or result.failure.stage != "inductor":
        return result.failure
    return next((each.failure for each in reversed(result.kernels) if each.failure), result.failure)


def suspected_launches(trial: Trial) -> Sequence[LaunchSite]:
    """Return the launches that may be at fault. Wrong numbers and device faults can show long after the launch."""
    failure = kernel_failure(trial.result)
    name = failure.kernel or "" if failure else ""
    named = [each for each in trial.launches if (name.startswith(TEMPLATE) if each.is_flex else each.kernel == name)]
    if named and trial.result.verdict != "wrong":
        return named[-1:]
    return list({site(launch): launch for launch in reversed(named or trial.launches)}.values())
