"""The pytest hooks that watch one case: its stages, its outcome, and the state of the GPU after it."""

from __future__ import annotations

import gc
import os
import random
import re
import sys
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytest

from triton_compat.harness import recorder
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.filenames import spelt
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.protocol.launches import CASE

Wrapper = Generator[None, Any, None]
_PHASES: dict[str, events.StageName] = {"setup": "setup", "call": "test", "teardown": "teardown"}
_WORTH_COLLECTING_BYTES = 256 << 20
_KEPT_BETWEEN_TRIES = 128 << 20  # most tries are small, and quicker than asking the driver for memory again
_RAISED = "triton_compat_raised"  # on a report, a place in `_raised`: plugins copy reports as JSON
_raised: list[events.Raised] = []  # in this case, on any try
_logged: list[events.Outcome] = []
_parts: list[Any] = []  # the installed modules, each with a `case()`


def install(job: Job, *, prove: bool = True) -> events.Started:
    """Prepare this process to observe. Call it before any test's code is imported."""
    recorder.job = job
    if job.mode != "gpu":
        from triton_compat.harness import standins

        standins.install(job)
        _parts.append(standins)
    from triton_compat.harness import adapters

    started = adapters.install(job)
    from triton_compat.harness import inductor, numbers
    from triton_compat.harness.adapters import changes
    from triton_compat.harness.plugin import parameters

    if prove and job.mode != "gpu" and not started.unfit:
        from triton_compat.harness.adapters import proof

        proof.in_a_fork(job)
    inductor.install(job)
    numbers.install(job)
    parameters.install()
    if job.trial:
        changes.apply(sys.modules[job.triton_module], Path(job.trial))
    _parts.extend([adapters, inductor, numbers])
    return started


def seed(name: str) -> None:
    """Give `name` the same random numbers in every environment, whatever ran before."""
    import numpy
    import torch

    value = zlib.crc32(name.encode(), _job().seed)
    random.seed(value)
    numpy.random.seed(value)
    torch.manual_seed(value)


def explain(error: BaseException) -> None:
    """Let the stand-ins take the blame for a failure that they caused."""
    if _job().mode != "gpu":
        from triton_compat.harness import standins

        standins.explain(error)


def forget_limits() -> None:
    """Forget which limits were reported. Each is reported once, and the next test file may meet it too."""
    from triton_compat.harness.adapters import tracking

    tracking.case.limits.clear()
    if _job().mode != "gpu":
        from triton_compat.harness.standins import state

        state.case.told.clear()


def release_gpu() -> bool:
    """Leave the GPU and its memory to the other workers. Return False if this process can no longer use it."""
    try:
        _synchronize()
        if _job().mode == "gpu":
            import torch

            if torch.cuda.memory_allocated() > _WORTH_COLLECTING_BYTES:
                gc.collect()
            if not _job().tries or torch.cuda.memory_reserved() > _KEPT_BETWEEN_TRIES:
                torch.cuda.empty_cache()
    except Exception:
        return False
    finally:
        if recorder.gpu_lock is not None:
            recorder.gpu_lock.hold("none")
    return True


@contextmanager
def case(case_id: str) -> Iterator[None]:
    seed(case_id.partition("::")[2] or case_id)
    recorder.case = os.environ[CASE] = case_id
    with ExitStack() as stack:
        for part in _parts:
            stack.enter_context(part.case())
        yield


def await_device() -> None:
    """Wait for the GPU, since a device fault may show only after the test has returned."""
    with recorder.stage("launch"):
        _synchronize()


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> Wrapper:
    _raised.clear()
    _logged.clear()
    with case(spelt(item.nodeid)):
        yield
    _note_earlier_tries()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_setup() -> Wrapper:
    with recorder.stage("setup"):
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call() -> Wrapper:
    with recorder.stage("test"):
        outcome = yield
        notice_interpreter()
        if outcome.excinfo is None:
            try:
                await_device()
            except Exception as error:
                outcome.force_exception(error)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_teardown() -> Wrapper:
    with recorder.stage("teardown"):
        yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Wrapper:
    """Keep the exception for later. A plugin may try the test again, so only a logged report gives the outcome."""
    report: Any = (yield).get_result()
    if call.excinfo is not None and (report.failed or hasattr(report, "wasxfail")):
        explain(call.excinfo.value)
        vars(report)[_RAISED] = len(_raised)
        _raised.append(recorder.describe(call.excinfo.value, _PHASES[report.when]))
    if report.failed:
        print(report.longreprtext, file=sys.__stderr__, flush=True)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_logreport(report: Any) -> None:
    if not (report.passed or report.failed or report.skipped):  # such as `rerun`
        return
    if report.skipped and hasattr(report, "context"):  # a subtest: the rest of the test went on
        return recorder.emit(events.Limit("note", f"A subtest skipped itself: {skip_reason(report)}"))
    for name, text in report.user_properties if report.when != "teardown" else ():
        if name == "triton-compat note":
            recorder.emit(events.Limit("note", str(text)))
    expected = report.skipped and hasattr(report, "wasxfail")
    outcome = events.Outcome(report.when, "xfailed" if expected else report.outcome)
    if _RAISED in vars(report) and (report.failed or expected):
        outcome.raised = _raised[vars(report)[_RAISED]]
    if expected:
        outcome.reason = report.wasxfail
    elif _job().mode == "compile" and _passed_unexpectedly(report):
        outcome = events.Outcome(report.when, "xfailed", "it may well fail on values, which were never computed")
    elif report.skipped:
        outcome.reason = skip_reason(report)
    elif report.failed and outcome.raised is None:
        outcome.reason = recorder.clip(report.longreprtext)
    recorder.emit(outcome)
    _logged.append(outcome)


def _note_earlier_tries() -> None:
    if _raised and all(outcome.outcome == "passed" for outcome in _logged):
        kind, message = _raised[0].chain[0]
        first_line = message.strip().partition("\n")[0]
        recorder.emit(events.Limit("note", f"The test passed when it was tried again, after {kind}: {first_line}"))


def notice_interpreter() -> None:
    interpreted = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")
    if interpreted and _job().mode != "interpret":
        recorder.emit(events.Limit("note", "the tests set TRITON_INTERPRET, under which no kernel is compiled"))
    elif not interpreted and _job().mode == "interpret":
        recorder.emit(events.Limit("untested", "the tests turn TRITON_INTERPRET off, which interpret mode needs"))


def _passed_unexpectedly(report: pytest.TestReport) -> bool:
    strictly = report.failed and re.match(r"\[XPASS\(strict\)\]|(Failed: )?Unexpected success", report.longreprtext)
    return hasattr(report, "wasxfail") or bool(strictly)


def skip_reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return reason.removeprefix("Skipped: ")


def _synchronize() -> None:
    if _job().mode == "gpu":
        from triton_compat.harness.adapters import gpu

        gpu.await_device()


def _job() -> Job:
    assert recorder.job is not None
    return recorder.job
