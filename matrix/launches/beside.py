"""Plans the baseline's releases, on which a run tries its launches without running its cases there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from triton_compat.core.errors import CompatError
from triton_compat.core.model import Environment, Results
from triton_compat.core.ordering import environments_in_order
from triton_compat.harness.protocol.job import Mode
from triton_compat.matrix import environments
from triton_compat.matrix.environments import Column, defaults
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.launches.columns import without_packages
from triton_compat.matrix.launches.stored import spec_of
from triton_compat.matrix.settings import Settings
from triton_compat.reports.analysis.drift import is_anchor


def of_baseline(
    baseline: Results, columns: Sequence[Column], settings: Settings, mode: Mode, gpu: Gpu | None
) -> tuple[list[Column], list[str]]:
    """Return the baseline's columns to compare with, and a note on each that cannot be had.

    They are `--anchor` and, for each column whose build the baseline lacks, the baseline's build of that column or else
    its newest. A baseline is not trusted to name code, so only a published Triton is installed for it.
    """
    now = [column.record() for column in columns]
    then = [each for each in environments_in_order(baseline) if each.error is None and each.triton]
    wanted = [each for each in then if settings.anchor and is_anchor(each, settings.anchor)]
    for own in (own for own in now if then and spec_of(own) not in map(spec_of, then)):
        wanted.append(next((each for each in then if each.column == own.column), then[-1]))
    found, notes = [], []
    for spec, earlier in {spec_of(each): each for each in wanted if spec_of(each) not in map(spec_of, now)}.items():
        try:
            found.append(_column(earlier, replace(settings, triton=(spec,)), mode, gpu))
        except CompatError as error:
            notes.append(f"No launch was compared with the baseline's Triton {earlier.triton}: {error}")
    return found, notes


def _column(earlier: Environment, settings: Settings, mode: Mode, gpu: Gpu | None) -> Column:
    if earlier.kind not in ("release", "nightly") or earlier.distribution not in defaults.TRITON_NAMES:
        raise CompatError("it is no published build. Give it with --triton too")
    return environments.plan(replace(without_packages(settings), env=(), fill=False), mode, gpu).columns[0]
