"""Watches the launches of a process that `boot` has reached, and offers each new one to be tried."""

from __future__ import annotations

import atexit
import ctypes
import importlib
import importlib.util
import json
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Job, Target
from triton_compat.harness.protocol.launches import JOB

if TYPE_CHECKING:
    from triton_compat.harness.launches.link import Link


def watch(folder: str) -> bool:
    """Start watching, or return False if it is too early.

    With a GPU, Triton is never imported before the program does.
    """
    fields = json.loads(Path(folder, JOB).read_bytes())
    job = Job(**{**fields, "target": Target(**fields["target"])})
    if "triton" not in sys.modules and (job.mode == "gpu" or importlib.util.find_spec("triton") is None):
        return False
    from triton_compat.harness import recorder
    from triton_compat.harness.adapters.capture import watcher
    from triton_compat.harness.launches.link import Link

    link = Link(folder, job.mode)
    case = ExitStack()
    if job.mode == "gpu":
        _watch_on_a_gpu(job, link)
    else:
        from triton_compat.harness import adapters, inductor, standins

        recorder.job = job
        recorder.listeners.append(link.report_limit)
        standins.install(job)
        adapters.install(job)
        inductor.install(job)
        for part in (standins, adapters, inductor):
            case.enter_context(part.case())
    watcher.listener = link
    if job.other_cards:
        from triton_compat.harness.launches import card

        card.watch(importlib.import_module("triton"), link.asked_about_the_card)

    @atexit.register
    def finish() -> None:
        case.close()
        watcher.finish()
        if job.mode != "gpu":
            _skip_native_exit_handlers()

    return True


def _skip_native_exit_handlers() -> None:
    """Skip the exit handlers of C libraries, one of which crashes after Inductor has compiled for a stand-in.

    Python still ends as usual, and with its own status.
    """
    libc = ctypes.CDLL(None)
    libc.on_exit(libc._exit, None)


def _watch_on_a_gpu(job: Job, link: Link) -> None:
    """Install only what it takes to see launches. The program's compiler, caches and autotuners stay as they are."""
    from triton_compat.harness.adapters import backends, generations
    from triton_compat.harness.adapters.capture import watcher
    from triton_compat.harness.adapters.patching import Function, wrap
    from triton_compat.harness.inductor import foreseeing, launches

    generation = generations.choose(importlib.import_module("triton"), backends.choose(job.target))
    generation.wrap_run(watcher.run)
    watcher.watch_autotuners(generation.find("runtime.autotuner:Autotuner"))
    launches.install()
    if job.foresees:
        foreseeing.install(link.foresee)

    def subscript(original: Function, binary: Any, grid: Any) -> Any:
        if (name := generation.request_behind(binary).name) not in link.names:
            link.names.add(name)
            link.report_limit(
                events.Limit("untested", f"the binary of {name} was launched directly, so it has no record")
            )
        return original(binary, grid)

    wrap(generation.compiler.CompiledKernel, "__getitem__", subscript)
