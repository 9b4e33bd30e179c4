"""Chooses the cell of a results folder to work on, and makes the requests that run it again."""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triton_compat.core.errors import CompatError, UsageError
from triton_compat.core.model import OLD_VERSION, Environment, Result, Results, Run
from triton_compat.core.ordering import environments_in_order, release_of
from triton_compat.core.wording import listed
from triton_compat.harness.protocol.job import Mode
from triton_compat.matrix import environments
from triton_compat.matrix.config.keys import KEYS, convert
from triton_compat.matrix.config.secrets import supply
from triton_compat.matrix.gpus import Gpu, visible_gpus
from triton_compat.matrix.rerun import bare_column, environment_of, matching_cells, run_of, settings_of
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.workarounds import stored_trials
from triton_compat.matrix.workarounds.search import holds
from triton_compat.matrix.workarounds.trials import TrialRequest
from triton_compat.reports.analysis.speed import slower_kernels

_NEEDS_A_GPU = ("wrong", "flaky", "launch-error")
_MOST_INTERPRETED_SECONDS = 120.0  # for each case; the interpreter runs one program of a grid after another


def find_cell(results: Results, case: str, triton: str, arch: str | None) -> Result:
    """Return the first failing cell that matches, or else the one that has lost the most time."""
    cells = [cell for cell in matching_cells(results, case, triton, arch) if cell.mode != "interpret"]
    if not cells:
        raise UsageError(f"{case} has no result in compile or gpu mode on {triton}, and workaround needs one")
    first = next((cell for cell in cells if cell.standing == "fails"), None)
    losses = {cell.cell: sum(each.rise for each in slower_kernels(cell)) for cell in cells if cell.standing == "holds"}
    first = first or max(
        (cell for cell in cells if losses.get(cell.cell)), key=lambda it: losses[it.cell], default=None
    )
    if first is None:
        verdicts = listed(dict.fromkeys(cell.verdict for cell in cells))
        reason = next((f" ({cell.notes[0]})" for cell in cells if cell.standing == "unknown" and cell.notes), "")
        raise UsageError(
            f"workaround needs a case that fails or is slower, and on {triton} {case} is {verdicts}{reason}"
        )
    return first


def choose_gpu(cell: Result, results: Results) -> Gpu | None:
    """Return a card of the cell's architecture, if there is one and the environment's torch can use it.

    A kernel of `check` or `replay` gets one only if it must, since its stored launches may lack their data.
    """
    needed = cell.mode == "gpu" and (cell.verdict in _NEEDS_A_GPU or cell.standing == "holds")
    if run_of(cell, results).command is not None and not needed:
        return None
    uses_cuda = "+cpu" not in (environment_of(cell, results).torch or "+cpu")
    gpu = next((each for each in visible_gpus() if each.arch == cell.target), None) if uses_cuda else None
    if gpu is None and needed:
        raise CompatError(f"this shows only on a GPU of architecture {cell.target}, and there is none here")
    return gpu


def request_for(cells: Sequence[Result], results: Results, folder: Path, gpu: Gpu | None) -> TrialRequest:
    """Make the request that runs these cells unchanged. They must share an environment and a target."""
    cell = cells[0]
    run = run_of(cell, results)
    mode: Mode = "gpu" if gpu else "compile"
    settings = replace(settings_of(environment_of(cell, results)), mode=mode, arch=() if gpu else (cell.target,))
    launches = () if run.command is None else stored_trials.launches_of(cells, folder)
    stored_trials.require_changeable(launches, with_data=gpu is not None)
    settings = supply(settings if launches else _selecting(cells, run, settings))
    column = environments.plan(settings, mode, gpu).columns[0]
    against = {finding.against for each in cells for finding in each.found("wrong") if gpu}
    against = against or {time.against for time in cell.times if cell.standing == "holds" and gpu}
    if against == {OLD_VERSION}:
        raise UsageError(f"{cell.case} is slower than its old version, and workaround compares releases")
    trusted = next(
        (bare_column(each, gpu) for each in (*results.environments, *run.beside) if each.id in against), None
    )
    return TrialRequest(
        settings, column, tuple(each.case for each in cells), cell.target, trusted=trusted, stored=launches
    )


def for_others(request: TrialRequest, cells: Sequence[Result], results: Results, folder: Path) -> TrialRequest:
    """Make the same request for other cells of its environment and target. They must share a run."""
    request = replace(request, cases=tuple(each.case for each in cells))
    if request.stored:
        return replace(request, stored=stored_trials.launches_of(cells, folder))
    own = replace(
        settings_of(environment_of(cells[0], results)), mode=request.settings.mode, arch=request.settings.arch
    )
    return replace(request, settings=supply(_selecting(cells, run_of(cells[0], results), own)))


def interpreting(cells: Sequence[Result], results: Results, environment: Environment) -> TrialRequest:
    """Make the request that runs these cells in the interpreter of an environment. They must share a run."""
    settings = supply(_selecting(cells, run_of(cells[0], results), settings_of(environment)))
    timeout, target = min(settings.timeout, _MOST_INTERPRETED_SECONDS), cells[0].target
    settings = replace(settings, mode="interpret", arch=(target,), configs=1, timeout=timeout, compare_launches=False)
    column = environments.plan(settings, "interpret", None).columns[0]
    return TrialRequest(settings, column, tuple(each.case for each in cells), target)


def _selecting(cells: Sequence[Result], run: Run, settings: Settings) -> Settings:
    """Add the settings that select these cases, and the options that their run had."""
    options = dict(option.removeprefix("--").split("=", 1) for option in run.options)
    return replace(
        settings,
        paths=tuple(posixpath.join(run.root or "", each.case) for each in cells if each.case not in run.scripts),
        scripts=tuple(tuple(shlex.split(run.scripts[each.case])) for each in cells if each.case in run.scripts),
        pytest_args=tuple(run.pytest_args),
        **{KEYS[name].field: convert(name, value, f"--{name}", None) for name, value in options.items()},
    )


def nearest_holding(cell: Result, results: Results) -> Result | None:
    """Return the same case in the nearest other environment where it holds, and prefer one that ran on a GPU."""
    order = [each.id for each in environments_in_order(results)]
    holding = [
        other
        for other in results.results
        if (other.case, other.target) == (cell.case, cell.target) and other.mode in ("gpu", cell.mode)
        if other.environment != cell.environment and holds(other) and not other.foreign_torch
    ]
    return min(
        holding,
        key=lambda each: (each.mode != "gpu", abs(order.index(each.environment) - order.index(cell.environment))),
        default=None,
    )


def on_other_releases(request: TrialRequest, cell: Result, results: Results, gpu: Gpu | None) -> list[TrialRequest]:
    """Return the request for each release of the default matrix that the results lack.

    The newer releases come before the older, since an upgrade is the better answer, and the nearest of each come first.
    """
    if (own := release_of(environment_of(cell, results))) is None:
        return []
    tested = {release_of(environment_of(each, results)) for each in results.results if each.cell[::2] == cell.cell[::2]}
    plan = environments.plan(replace(request.settings, triton=()), "gpu" if gpu else "compile", gpu)
    columns = {
        release: each
        for each in plan.columns
        if not each.choice.error and (release := release_of(each.record())) and release not in tested
    }
    order = sorted(each for each in columns if each > own) + sorted((it for it in columns if it < own), reverse=True)
    return [replace(request, column=columns[each]) for each in order]
