"""Finds cells in a results folder, and the launches and settings with which a command can run them again."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet

from triton_compat.core.errors import CompatError, UsageError
from triton_compat.core.model import Environment, Result, Results, Run
from triton_compat.core.ordering import environments_in_order, release_of
from triton_compat.core.secrets.finding import HIDDEN, REFERENCE
from triton_compat.core.wording import listed
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix import environments
from triton_compat.matrix.config.keys import KEYS, convert
from triton_compat.matrix.config.secrets import supply
from triton_compat.matrix.config.specs import parse_triton
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.settings import Settings
from triton_compat.reports.analysis.selection import matching, select_cases


def matching_cells(results: Results, case: str, triton: str, arch: str | None) -> list[Result]:
    """Return the cells that a command's CASE, --triton and --arch select. CASE may also name a kernel that fails."""
    ids = _environment_ids(results, triton)
    failing = {each.case for each in results.results if each.failure and each.failure.kernel == case}
    cases = matching(case, {each.case for each in results.results}) or failing or select_cases(results, [case])
    cells = [result for result in results.results if result.case in cases and result.environment in ids]
    if arch is not None and not any(result.target == arch for result in cells):
        raise UsageError(f"{case} was not tested for {arch}, only for {listed(sorted({c.target for c in cells}))}")
    return [result for result in cells if arch in (None, result.target)]


def cell_in(environment: str, like: Result, results: Results) -> Result | None:
    """Return the result of the same case, target and mode in the environment with this id."""
    wanted = like.cell._replace(environment=environment)
    return next((each for each in results.results if each.cell == wanted), None)


def environment_of(cell: Result, results: Results) -> Environment:
    return next(each for each in results.environments if each.id == cell.environment)


def run_of(cell: Result, results: Results) -> Run:
    return next(each for each in results.runs if each.id == cell.run)


def load_launch(folder: Path, name: str) -> Launch:
    try:
        launch = msgspec.json.decode((folder / name).read_bytes(), type=Launch)
    except (OSError, msgspec.DecodeError) as error:
        raise CompatError(f"cannot read the kernel's record {folder / name}: {error}") from error
    if launch.kernel is None:
        raise CompatError("; ".join(launch.gaps))
    return launch


def bare_column(environment: Environment, gpu: Gpu | None, *, interprets: bool = False) -> environments.Column:
    """Plan the same Triton, torch, Python and variables, without the project's packages or its secret variables."""
    settings = settings_of(environment, "with", "with-requirements", "library")
    public = (
        tuple(pair for pair in each if not (HIDDEN in pair[1] or REFERENCE.search(pair[1]))) for each in settings.env
    )
    settings = supply(replace(settings, env=tuple(public)))
    return environments.plan(settings, "gpu" if gpu else "interpret" if interprets else "compile", gpu).columns[0]


def settings_of(environment: Environment, *left_out: str) -> Settings:
    """Return the settings that select this environment alone, without the options that are left out.

    Secrets stay hidden in them until `supply` puts them back.
    """
    given: dict[str, list[str]] = defaultdict(list)
    for option, value in zip(environment.options[::2], environment.options[1::2], strict=True):
        if (name := option.removeprefix("--")) not in left_out:
            given[name].append(value)
    given.setdefault("triton", [f"{environment.distribution}=={environment.triton}"])
    return Settings(**{KEYS[name].field: convert(name, given[name], f"--{name}", None) for name in given})


def _environment_ids(results: Results, text: str) -> set[str]:
    """Find the environments that `text` names. It is a version as --triton takes it, a column or an id."""
    known = environments_in_order(results)
    found = [each for each in known if text in (each.triton, each.column, each.id)]
    if not found:
        spec = parse_triton(text)[0]
        newest = max(filter(None, map(release_of, known)), default=0)
        ranges = {"exact": f"=={spec.value}", "range": spec.value, "latest": f"=={newest}"}
        versions = SpecifierSet(ranges.get(spec.form, "<0"))
        found = [
            each
            for each in known
            if str(spec) in each.options[:2]
            or (spec.form == "nightly" and each.kind == "nightly")
            or (each.distribution == spec.name and each.triton and versions.contains(each.triton, prereleases=True))
        ]
    if not found:
        versions_here = listed(dict.fromkeys(each.triton or each.column for each in known))
        raise UsageError(f"these results have no Triton {text}. They have {versions_here}")
    return {each.id for each in found}
