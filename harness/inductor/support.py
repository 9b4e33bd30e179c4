"""Tells why Inductor cannot compile a test's kernels in this worker, if it cannot."""

from __future__ import annotations

import importlib
import os
import re
import traceback

import torch

from triton_compat.harness.protocol.job import Job

_SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")
_OLDEST_WITH_STANDINS = (2, 10)  # the stand-ins patch parts of torch that older releases lack

_found: list[str | None] = []  # what the trial of the stand-ins came to, once it has begun


def known_reason(job: Job) -> str | None:
    """Return a reason that takes no time to see, or None."""
    if job.mode == "interpret":
        return "interpret mode cannot reach Inductor"
    if torch.__version__ < (2, 3):
        return "torch cannot trace Triton kernels before 2.3"
    if switch := next((name for name in _SWITCHES if os.environ.get(name) == "1"), None):
        return f"{switch} is set"
    if job.mode == "gpu":
        return None
    if not importlib.import_module("torch.utils._triton").has_triton_package():  # see `standins._hide_old_triton`
        return _mismatch(job, "it needs triton.backends")
    if torch.__version__ < _OLDEST_WITH_STANDINS:
        return "compile mode cannot reach Inductor before torch 2.10"
    if not job.target.name.startswith("sm_"):
        return "compile mode reaches Inductor for NVIDIA targets only"
    if job.triton_module != "triton":
        return f"Inductor imports triton, and this build is {job.triton_module}"
    return None


def why_not(job: Job) -> str | None:
    """Return the reason, or None. In compile mode the first call takes seconds, to test the stand-ins for Inductor."""
    reason = known_reason(job)
    if reason is not None or job.mode == "gpu":
        return reason
    if not _found:
        _found.append(None)  # the self-test itself calls torch.compile
        _found[0] = _try_standins(job)
    return _found[0]


def _try_standins(job: Job) -> str | None:
    from triton_compat.harness.inductor import selftest, standins

    try:
        standins.load()
        failure = selftest.run(job)
    except Exception as error:
        traceback.print_exc()
        failure = selftest.SelfTestFailure.of(error)
    if failure is None:
        return None
    if failure.in_triton:
        return _mismatch(job, failure.message)
    return f"the stand-ins for Inductor fail their self-test on torch {torch.__version__} ({failure.message})"


def _mismatch(job: Job, symptom: str) -> str:
    triton = importlib.import_module(job.triton_module).__version__
    release = re.sub(r"\+.*", "", torch.__version__)
    partner = job.paired_torch not in (None, release)
    advice = f": that Triton goes with torch {job.paired_torch}" if partner else ""
    return f"torch {release}'s Inductor does not work with Triton {triton} on {job.target.name} ({symptom}){advice}"
