"""Holds everything that depends on Triton's private internals.

`hooks` observes each kernel, `generations` has what differs between releases, and `backends` has what differs between
the makers of GPUs. What they learn leaves as events, through `recorder`.

Triton's public `knobs` are not used. Only releases from 3.4 have them, most hold one callback, which a test may
replace, and none reports a stage that aborts or a launch that is refused.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from triton_compat.harness import blame, recorder
from triton_compat.harness.adapters import (
    autotuning,
    backends,
    cache,
    generations,
    hooks,
    interpreter,
    tracking,
    unknown,
)
from triton_compat.harness.adapters.autotuning import forced, tuned
from triton_compat.harness.adapters.autotuning.timers import on_timing
from triton_compat.harness.adapters.capture import watcher
from triton_compat.harness.adapters.identity import CompileRequest
from triton_compat.harness.adapters.tracking import on_argument, on_launch
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Job

__all__ = [
    "CompileRequest",
    "case",
    "forced",
    "install",
    "is_hooked",
    "on_argument",
    "on_launch",
    "on_timing",
    "tuned",
]

_limits: list[events.Limit] = []  # these hold for every case


def install(job: Job) -> events.Started:
    """Import Triton, and observe it from here on."""
    triton = importlib.import_module(job.triton_module)

    try:
        generation = generations.choose(triton, backends.choose(job.target))
    except generations.Unfit as lack:
        if job.mode == "gpu":
            unknown.observe(triton)
        return _unfit(job, str(lack))

    if job.mode == "interpret":
        if reason := interpreter.lack(generation):
            return _unfit(job, f"{generations.build(triton)} {reason}")
        generation.stand_in()  # libraries and autotuners ask the driver about the device here too
        interpreter.observe(triton, watcher.run)
        autotuning.observe(generation, job)
        watcher.watch_autotuners(generation.find("runtime.autotuner:Autotuner"))
        return events.Started(unfit=None, ptxas=None)

    ptxas = generation.assembler()
    launchers = cache.separate(job.target, ptxas) / "launchers"
    if job.mode == "compile":
        _stand_in(generation, launchers)
    generation.wrap_run(watcher.run)  # inside the hooks, which give it the arguments that Triton gets
    hooks.observe(generation, on_gpu=job.mode == "gpu")
    autotuning.observe(generation, job)
    watcher.watch_autotuners(generation.find("runtime.autotuner:Autotuner"))
    with suppress(Exception):  # each compile will raise the same
        generation.warm()
    return events.Started(unfit=None, ptxas=ptxas.label if ptxas else None)


def is_hooked() -> bool:
    """Return whether an adapter fits this build."""
    return not _limits


@contextmanager
def case() -> Iterator[None]:
    """Report each kernel afresh, whatever this process ran before."""
    tracking.begin_case()
    watcher.forget()
    for limit in _limits:
        recorder.emit(limit)
    yield
    tracking.end_case()
    watcher.finish()


def _stand_in(generation: generations.Generation, launchers: Path) -> None:
    """Stand in for the driver. If the release's launchers cannot be built, kernels are still compiled."""
    try:
        generation.stand_in(launchers)
    except blame.Gap as gap:
        reason = f"no launch was checked: {gap}"
        generation.stand_in()
        on_launch(lambda *_: tracking.limit("partial", reason))


def _unfit(job: Job, reason: str) -> events.Started:
    _limits.append(events.Limit("note" if job.mode == "gpu" else "untested", reason))
    return events.Started(unfit=reason, ptxas=None)
