"""Checks both ends, chooses the cell to follow, and tests the builds between until two are neighbours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triton_compat.core.errors import CompatError, UsageError
from triton_compat.core.model import Environment, Result, Results
from triton_compat.core.wording import first_line, listed
from triton_compat.matrix.bisection.search import search
from triton_compat.matrix.config.secrets import supply
from triton_compat.matrix.environments import Column
from triton_compat.matrix.progress import Progress
from triton_compat.matrix.rerun import cell_in
from triton_compat.matrix.runner import execute
from triton_compat.matrix.settings import Settings
from triton_compat.reports.analysis import drift, speed
from triton_compat.reports.analysis.judgement import Judgement, is_bad_end, judge, judge_time
from triton_compat.reports.merge import merge


@dataclass(frozen=True)
class BuildResult:
    """Holds what one build made of the cell that is followed."""

    column: Column
    environment: Environment
    result: Result | None  # None: the case is not there
    judgement: Judgement

    @property
    def name(self) -> str:
        asked = self.column.triton[0]  # two wheels may have one version
        return Path(asked.value).name if asked.form == "wheel" else self.environment.triton or self.column.label

    @property
    def account(self) -> str:
        if self.environment.error or self.result is None:
            return first_line(self.environment.error or "pytest did not find the case")
        detail = self.result.failure.message if self.result.failure else "; ".join(self.result.notes)
        if self.result.standing == "holds" and (time := speed.total(self.result.times)).before:
            kernels = listed((each.kernel for each in speed.slower_kernels(self.result)), 3)
            where = f", most of it in {kernels}" if kernels and time.rise > 0 else ""
            detail = "; ".join(filter(None, [f"{speed.change(time)} of time in kernels{where}", detail]))
        return f"{self.result.verdict}: {detail}" if detail else self.result.verdict


@dataclass(frozen=True)
class Neighbours:
    """Holds the two builds between which the case changed. A case may change more than once, and this is one place."""

    before: BuildResult
    after: BuildResult
    skipped: list[BuildResult]  # between the two, oldest first: any of them may be where it changed
    followed: BuildResult  # the bad end

    @property
    def good_and_bad(self) -> tuple[BuildResult, BuildResult]:
        return (self.before, self.after) if self.after.judgement == "bad" else (self.after, self.before)


class Bisection:
    """Searches `columns`, which are ordered from old to new. Their logs, outputs and launches go under `folder`."""

    def __init__(self, settings: Settings, columns: Sequence[Column], folder: Path, progress: Progress) -> None:
        self._settings = replace(settings, keep_launches=True, shard=None)
        self._limit = settings.max_slowdown
        self._columns = columns
        self._folder = folder
        self._progress = progress
        self._parts: list[Results] = []
        self._builds: dict[int, BuildResult] = {}

    @property
    def results(self) -> Results:
        """Return the results of every build that was tested."""
        return merge(self._parts)

    def check_ends(self, *, good_is_newest: bool) -> list[tuple[BuildResult, BuildResult]]:
        """Return the good and the bad end of each cell that changed between them. The first is the one to follow."""
        last = len(self._columns) - 1
        places = (last, 0) if good_is_newest else (0, last)
        ends = [self._columns[place] for place in places]
        self._good = ends[0]
        self._settings = replace(self._settings, anchor=self._good.id, known_good=True)
        results = execute(self._settings, ends, self._folder, self._progress)
        self._parts.append(results)
        for column, environment in zip(ends, results.environments, strict=True):
            if environment.error:
                raise CompatError(f"cannot start, because {column.label} could not be used: {environment.error}")
        good, bad = results.environments
        results = drift.measured(results, self._folder, good.id)
        pairs = [
            (
                BuildResult(ends[0], good, cell_in(good.id, result, results), "good"),
                BuildResult(ends[1], bad, result, "bad"),
            )
            for result in results.results
            if result.environment == bad.id
        ]
        changed = [pair for pair in pairs if _changed(pair[0].result, pair[1].result, self._limit)]
        if not changed:
            raise _nothing_to_follow(pairs, self._limit)
        self._builds = dict(zip(places, changed[0], strict=True))
        return changed

    def narrow(self, followed: BuildResult, tell: Callable[[BuildResult], None]) -> Neighbours:
        assert followed.result is not None
        bad = followed.result
        newest = self._builds[len(self._columns) - 1].judgement

        def like_newest(place: int) -> bool | None:
            build = self._builds[place] = self._test(self._columns[place], bad)
            tell(build)
            return None if build.judgement == "untestable" else build.judgement == newest

        before, after = search(len(self._columns), like_newest)
        skipped = [self._builds[place] for place in range(before + 1, after)]
        return Neighbours(self._builds[before], self._builds[after], skipped, followed)

    def _test(self, column: Column, bad: Result) -> BuildResult:
        """Run the case on one build.

        To follow a launch or a time, the good end runs the case too, since the comparison needs its own record of each
        launch.
        """
        follows_a_launch = (bad.launches and bad.launches.findings) or judge_time(bad, self._limit) == "bad"
        columns = [column, self._good] if follows_a_launch else [column]
        part = execute(supply(_only(self._settings, bad)), columns, self._folder, self._progress)
        environment = part.environments[0]
        part.environments, part.results = [environment], [it for it in part.results if it.environment == environment.id]
        part.runs[0].planned = len(part.results)
        self._parts.append(part)
        results = drift.measured(merge([self._parts[0], part]), self._folder, self._good.id)
        result = cell_in(environment.id, bad, results)
        return BuildResult(
            column, environment, result, "untestable" if result is None else judge(result, bad, self._limit)
        )


def _only(settings: Settings, followed: Result) -> Settings:
    """Leave out the other cases that the node id selects."""
    if not settings.paths:
        return settings
    path = settings.paths[0].partition("::")[0]
    file, _, name = followed.case.partition("::")
    return replace(settings, paths=(f"{path}::{name}",)) if name and Path(path).name == Path(file).name else settings


def _changed(good: Result | None, bad: Result | None, limit: float | None = None) -> bool:
    return good is not None and bad is not None and is_bad_end(bad, limit) and judge(good, bad, limit) == "good"


def _nothing_to_follow(pairs: list[tuple[BuildResult, BuildResult]], limit: float | None) -> CompatError:
    if not pairs:
        return UsageError("pytest found no test with this id")
    swapped = [(good, bad) for good, bad in pairs if _changed(bad.result, good.result)]
    good, bad = (swapped or pairs)[0]
    seen = f"\n  --good {good.name}: {good.account}\n  --bad {bad.name}: {bad.account}"
    if swapped:
        return UsageError(f"--good fails and --bad holds. Swap them to find where this changed.{seen}")
    if any(build.result is None or build.result.standing == "unknown" for build in (good, bad)):
        return CompatError(f"cannot start, because an end says nothing about the case.{seen}")
    if limit and bad.result and bad.result.standing == "holds" and judge_time(bad.result, limit) == "untestable":
        why = "it is unclear whether the time rose by more" if bad.result.mode == "gpu" else "only a GPU gives a time"
        return CompatError(f"cannot start with --max-slowdown {limit:g}, because {why}.{seen}")
    return UsageError(
        "nothing to bisect: --good must hold, and --bad must fail every time, drift, or be slower than --max-slowdown"
        f" allows.{seen}"
    )
