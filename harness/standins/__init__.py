"""Plays a GPU for torch, so that unchanged tests which say `device="cuda"` reach the kernels that they would on one."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from triton_compat.harness import adapters, recorder
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.standins import blame, distributed, modes, state
from triton_compat.harness.standins.device import (
    cuda,
    generators,
    operators,
    placement,
    probes,
    profiler,
    storages,
    triton_tools,
)
from triton_compat.harness.standins.uncomputed import (
    arrays,
    checks,
    clocks,
    dates,
    exact_types,
    files,
    processes,
    proxies,
    saved,
    texts,
    unwrapping,
    values,
)


def install(job: Job) -> None:
    """Install the stand-ins for the rest of this process. Call it before Triton or any test is imported."""
    torch.set_num_threads(1)  # OpenMP's threads do not survive the fork that each case starts with
    _hide_old_triton()
    importlib.import_module("torch.fx.experimental.symbolic_shapes")  # each backward pass would: it brings in sympy
    torch.testing._comparison._HAS_DTENSOR = _DTensorIsLoaded()
    cuda.install(job.target)
    placement.install()
    storages.install()
    generators.install()
    distributed.install()
    operators.install()
    probes.install(job.target)
    profiler.install()
    adapters.on_timing(proxies.made_up)
    state.following = job.mode == "compile"
    modes.install()
    if state.following:
        triton_tools.install(job.triton_module)
        for part in (values, arrays, clocks, dates, exact_types, processes, checks, unwrapping, texts, files, saved):
            part.install()


@contextmanager
def case() -> Iterator[None]:
    state.case = state.CaseState()
    yield


def explain(error: BaseException) -> None:
    """Emit a `Limit` if `error` is our doing."""
    limit = blame.explain(error)
    if limit is None and exact_types.may_have_asked(frame for frame, _ in traceback.walk_tb(error.__traceback__)):
        limit = events.Limit("partial", "a function that failed asks for the exact type of an uncomputed value")
    if limit is None:
        return
    if recorder.job is not None and recorder.job.mode == "interpret":
        limit.kind = "untested"  # there a failure stands after `partial`
    recorder.emit(limit)


class _DTensorIsLoaded:
    """This keeps `assert_close` from importing DTensor to ask if it was given one, which costs over a second."""

    def __bool__(self) -> bool:
        return "torch.distributed.tensor" in sys.modules


def _hide_old_triton() -> None:
    """Hide a Triton 2.x from torch 2.4 and later, which could otherwise import neither Dynamo nor `torch.optim`.

    Adding the missing `triton.backends` instead would hide the failure of a library that imports it.
    """
    spec = importlib.util.find_spec("triton")
    if torch.__version__ >= (2, 4) and spec and spec.origin and not Path(spec.origin).with_name("backends").exists():
        importlib.import_module("torch.utils._triton").has_triton_package = lambda: False  # type: ignore[attr-defined]
