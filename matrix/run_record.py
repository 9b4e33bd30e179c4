"""Writes down what a run was asked to do, and what it learned of the tested project."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Sequence
from datetime import datetime
from itertools import chain
from pathlib import Path

from triton_compat.core.model import Run
from triton_compat.core.secrets import SECRETS
from triton_compat.harness.protocol.filenames import on_disk, spelt
from triton_compat.matrix import project
from triton_compat.matrix.config import libraries
from triton_compat.matrix.execution.batch import Batch
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.suite import Suite
from triton_compat.matrix.verdicts.writer import shorten


def begin(run_id: str, started: datetime, settings: Settings, suites: Sequence[Suite], gpus: Sequence[Gpu]) -> Run:
    """Return the record of a run as far as the request and the machine decide it. It has no cells yet."""
    scripts, tested = suites[-1].scripts, libraries.versions(settings)
    return Run(
        id=run_id,
        started=started.isoformat(timespec="seconds"),
        seconds=round(time.time() - started.timestamp(), 1),
        gpu=", ".join(dict.fromkeys(gpu.name for gpu in gpus)) or None,
        driver=gpus[0].driver if gpus else None,
        shard=settings.shard and "{}/{}".format(*settings.shard),
        planned=0,
        complete=False,
        options=settings.cell_options,
        comparing=settings.comparing_options,
        pytest_args=list(map(spelt, settings.pytest_args)),
        scripts={case: spelt(shlex.join(_without_secrets(script.argv))) for case, script in scripts.items()},
        asked=list(map(spelt, _asked(settings))),
        libraries={libraries.tests_of(name): f"{name} {version}" for name, version in tested.items()},
        records_launches=True,
    )


def add_collected(run: Run, settings: Settings, built_in: bool, batches: Sequence[Batch]) -> None:
    """Add to the record what the batches found as they collected and ran their cases."""
    run.orders = sorted(set().union(*(batch.orders for batch in batches)))
    root = project_root(batches)
    if root and not settings.trial:
        run.cases_left_out = max(batch.case_list.left_out for batch in batches if batch.case_list)
        if not (built_in and run.libraries):
            reached = {function for batch in batches for function in batch.reached}
            run.unreached = project.unreached_kernels(root, loaded_files(batches), reached)
    if not built_in:
        run.root = spelt(os.path.relpath(root or os.curdir))
        run.requirement = project.declared_requirement(root or Path.cwd())
    of_tests = [batch.case_list for batch in batches if batch.case_list and not batch.suite.scripts]
    if of_tests and not any(each.cases or each.uncollected for each in of_tests):
        run.notes.append("pytest found no test in these paths that its arguments select.")


def project_root(batches: Sequence[Batch]) -> Path | None:
    """Return the folder that the cases' ids start from, or None if no worker got as far as to say."""
    roots = (batch.case_list.root for batch in batches if batch.case_list and batch.case_list.root)
    return next((Path(on_disk(root)) for root in roots), None)


def loaded_files(batches: Sequence[Batch]) -> set[str]:
    return {name for batch in batches for name in batch.loaded}


def _asked(settings: Settings) -> list[str]:
    """Return all that decides which cells there are. Paths are short, since shards may run in different folders."""
    given = [*map(SECRETS.hide_case, settings.paths), *chain(*map(_without_secrets, settings.scripts))]
    asked = sorted(shorten(os.path.abspath(path), os.getcwd()) for path in given)
    for name in ("matrix", "triton", "torch", "python", "arch", "mode", "cases", "fill", "libraries"):
        value = getattr(settings, name)
        asked.append(f"--{name} {' '.join(value) if isinstance(value, tuple) else value}")
    return asked


def _without_secrets(command: Sequence[str]) -> list[str]:
    """Hide the secrets in a command's arguments. This comes first, since quoting or shortening would change them."""
    return [command[0], *map(SECRETS.hide_argument, command[1:])]
