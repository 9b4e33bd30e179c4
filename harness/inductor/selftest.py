"""Tries the stand-ins for Inductor on a small function, in a process of its own: they may crash an unknown torch."""

from __future__ import annotations

import fcntl
import functools
import hashlib
import signal
import sys
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path

import torch

from triton_compat.harness import adapters, recorder
from triton_compat.harness.adapters.capture import watcher
from triton_compat.harness.forks import Channel, Child
from triton_compat.harness.inductor import standins, state
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.standins import modes

_LIMIT_SECONDS = 600  # it only has to end a hang, and a cold compilation on a busy machine takes minutes


@dataclass
class SelfTestFailure:
    message: str
    in_triton: bool = False  # torch met a Triton that it was not written for

    @classmethod
    def of(cls, error: BaseException) -> SelfTestFailure:
        while inner := getattr(error, "inner_exception", None):
            error = inner
        modules = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_tb(error.__traceback__)]
        lacking = isinstance(error, (ImportError, AttributeError)) and "triton" in str(error)
        in_triton = lacking or any(module.startswith("triton.") for module in modules)
        while error.__cause__ is not None:
            error = error.__cause__
        line = str(getattr(error, "error_message", None) or error).strip().partition("\n")[0]  # not Triton's excerpt
        return cls(f"{type(error).__name__}: {line}"[:200], in_triton and not isinstance(error, OSError))


def run(job: Job) -> SelfTestFailure | None:
    """Return how the self-test fails, or None. Only a pass is remembered, since a failure may be the machine's."""
    from torch._inductor.runtime.runtime_utils import cache_dir

    with open(Path(cache_dir(), f"self-test-{_digest(job)}"), "a+") as record:
        fcntl.flock(record, fcntl.LOCK_EX)  # other cases wait for the answer
        record.seek(0)
        if record.read():
            return None
        failure = _in_a_fork()
        if failure is None:
            record.write("passed")
        return failure


def _digest(job: Job) -> str:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    versions = (torch.__version__, torch.version.git_version, sys.modules["triton"].__version__)
    return hashlib.sha256(repr((job.target, versions, sources)).encode()).hexdigest()[:16]


def _in_a_fork() -> SelfTestFailure | None:
    with tempfile.TemporaryDirectory(dir=recorder.folder) as scratch:
        recorder.flush()
        child = Child(functools.partial(_try_and_reply, Path(scratch)), aside=True)
        failures, status = child.reply(), child.wait()
        if failures is None:
            return SelfTestFailure(f"the process ended with status {status}")
        if failures:
            print(Path(scratch, "log").read_text(errors="replace"), file=sys.stderr)
        return next(iter(failures), None)


def _try_and_reply(folder: Path, channel: Channel) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_LIMIT_SECONDS)
    recorder.begin(folder)
    recorder.listeners[:], watcher.listener = [], None  # its kernels are not the program's
    try:
        _try()
        channel.send([])
    except Exception as error:
        traceback.print_exc()
        channel.send([SelfTestFailure.of(error)])


def _try() -> None:
    """Check that a softmax and its gradient each launch a kernel, and that the second call reuses the graphs."""
    launches: list[str] = []
    adapters.on_launch(lambda name, *launch: launches.append(name))
    state.case = state.CompileState()
    standins.install()
    with torch.inference_mode(False), torch.enable_grad(), modes.active():
        compiled = torch.compile(torch.nn.Softmax(-1), fullgraph=True)
        for _ in range(2):
            out = compiled(torch.ones(16, 64, device="cuda", requires_grad=True))
            out.backward(torch.ones_like(out))
    if len(launches) != 4 or len(state.case.launched) != 2:
        raise RuntimeError(f"two kernels should have been launched twice each, not {launches}")
