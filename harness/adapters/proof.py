"""Proves that a worker's hooks fit this build: they must see two specialisations of a kernel as two binaries."""

from __future__ import annotations

import importlib
import signal
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from triton_compat.harness import blame, recorder
from triton_compat.harness.adapters import tracking
from triton_compat.harness.forks import Channel, Child
from triton_compat.harness.protocol.job import Job

_LIMIT_SECONDS = 120

assert recorder.job is not None
triton = importlib.import_module(recorder.job.triton_module)
tl = importlib.import_module(f"{recorder.job.triton_module}.language")

if TYPE_CHECKING:
    add: Any
else:

    @triton.jit
    def add(X, AMOUNT: tl.constexpr):
        tl.store(X, tl.load(X) + AMOUNT)


def launch(job: Job, *, hooked: bool = True) -> None:
    """Launch both, and raise `Gap` if the hooks are at fault. Where no adapter fits, the build is not `hooked`."""
    tracking.begin_case()
    value = torch.ones(1, device="cuda") * 2
    for amount in (1, 4):
        add[(1,)](value, amount)
    seen = {repr(each.id) if job.mode == "interpret" else each.digest for each in tracking.case.launched}
    compiles = isinstance(add, triton.JITFunction)  # not under TRITON_INTERPRET, of which each case is told
    if hooked and (compiles or job.mode == "interpret") and len(seen) != 2:
        raise blame.Gap("the hooks did not see two specialisations of a trivial kernel as two binaries")
    if job.mode != "compile" and value.item() != 7:
        raise RuntimeError(f"kernels that add 1 and 4 to 2 gave {value.item()}")


def in_a_fork(job: Job) -> None:
    """Make the proof without a GPU. If the release cannot compile for the target at all, each case shows that."""
    with tempfile.TemporaryDirectory(dir=recorder.folder) as scratch:
        recorder.flush()
        child = Child(lambda channel: _launch_and_reply(job, Path(scratch), channel), aside=True)
        gap, status = child.reply(), child.wait()
    if gap is not None:
        raise blame.Gap(gap)
    if status:
        reason = "a trivial kernel failed as the worker started, so nothing shows that its hooks fit this Triton"
        tracking.on_launch(lambda *_: tracking.limit("partial", reason))


def _launch_and_reply(job: Job, folder: Path, channel: Channel) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_LIMIT_SECONDS)
    recorder.begin(folder)
    recorder.listeners.clear()
    try:
        launch(job)
    except Exception as error:
        if blame.origin(error, job.triton_module) == "ours":
            channel.send(str(error) if isinstance(error, blame.Gap) else repr(error))
        raise
