"""Inside a process of the checked command: tells `check` of each new launch, and lends it a copy of the launch's data.

Each message is a JSON line with a name and a value. The program waits while its data are in use, and the copy is then
freed, so that whatever the other releases need of the GPU's memory is never missing when the program asks for it.
"""

from __future__ import annotations

import atexit
import ctypes
import importlib
import importlib.util
import json
import os
import socket
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from triton_compat.harness.launches.boot import lose
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Job, Target
from triton_compat.harness.protocol.launches import JOB, SOCKET, Launch


def watch(folder: str) -> bool:
    """False if it is too early. With a GPU, this never imports Triton before the program does."""
    fields = json.loads(Path(folder, JOB).read_bytes())
    job = Job(**{**fields, "target": Target(**fields["target"])})
    if "triton" not in sys.modules and (job.mode == "gpu" or importlib.util.find_spec("triton") is None):
        return False
    from triton_compat.harness import recorder
    from triton_compat.harness.adapters.capture import watcher

    link = _Link(folder, job)
    case = ExitStack()
    if job.mode == "gpu":
        _watch_on_a_gpu(job, link)
    else:
        from triton_compat.harness import adapters, inductor, standins

        recorder.job = job
        recorder.listeners.append(link.hear)
        standins.install(job)
        adapters.install(job)
        inductor.install(job)
        for part in (standins, adapters, inductor):
            case.enter_context(part.case())
    watcher.listener = link

    @atexit.register
    def finish() -> None:
        case.close()
        watcher.finish()
        if job.mode != "gpu":
            _skip_native_exit_handlers()

    return True


def _skip_native_exit_handlers() -> None:
    """After Inductor has compiled for a stand-in, one of them crashes. Python still ends as usual, with its status."""
    libc = ctypes.CDLL(None)
    libc.on_exit(libc._exit, None)


def _watch_on_a_gpu(job: Job, link: _Link) -> None:
    """Only what it takes to see launches: the program's compiler, caches and autotuners stay as they are."""
    from triton_compat.harness.adapters import backends, generations
    from triton_compat.harness.adapters.capture import watcher
    from triton_compat.harness.adapters.patching import Function, wrap
    from triton_compat.harness.inductor import launches

    generation = generations.choose(importlib.import_module("triton"), backends.choose(job.target))
    generation.wrap_run(watcher.run)
    watcher.watch_autotuners(generation.find("runtime.autotuner:Autotuner"))
    launches.install()

    def subscript(original: Function, binary: Any, grid: Any) -> Any:
        if (name := generation.request_behind(binary).name) not in link.names:
            link.names.add(name)
            link.hear(events.Limit("untested", f"the binary of {name} was launched directly, so it has no record"))
        return original(binary, grid)

    wrap(generation.compiler.CompiledKernel, "__getitem__", subscript)


class _Link:
    """Nothing that goes wrong in here reaches the program."""

    def __init__(self, folder: str, job: Job) -> None:
        self.names: set[str] = set()  # of the kernels that were seen
        self._folder, self._job = folder, job
        self._stream: Any
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def hear(self, event: events.Event) -> None:
        if isinstance(event, events.Limit):
            self._tell("limit", event)

    def begin(self, launch: Launch, tensors: list[Any]) -> bool:
        import torch

        self.names.add(launch.name)
        on_gpu = self._job.mode == "gpu"
        capturing = on_gpu and torch.cuda.is_current_stream_capturing()
        if on_gpu and not capturing:
            torch.cuda.current_stream().synchronize()  # a fault of earlier work is the program's to meet
        with self._lock, ExitStack() as held:
            try:
                device = self._device() if on_gpu else None
                unfit = "it was only ever launched into a CUDA graph" if capturing else self._unfit(tensors)
                folder = self._ask("launch", {"launch": launch, "device": device, "unfit": unfit})
                if folder is not None:
                    self._ask("data", self._copies(tensors, None if on_gpu else folder, held))
            except BaseException as error:
                self._give_up(error)
        return not capturing

    def end(self, launch: Launch) -> None:
        if self._stream is not None:
            self._tell("launched", events.Launched(launch.id, launch.failed, launch.calls, launch.other_calls))

    def _device(self) -> str:
        import torch

        from triton_compat.harness.launches import buffers

        return buffers.device_id(torch.cuda.current_device())

    def _unfit(self, tensors: list[Any]) -> str | None:
        import torch

        if self._job.mode == "gpu" and any(each.get_device() != torch.cuda.current_device() for each in tensors):
            return "one of its tensors is not on the GPU that it runs on"
        return None

    def _copies(self, tensors: list[Any], folder: str | None, held: ExitStack) -> object:
        """Or why there are none."""
        import torch

        from triton_compat.harness.launches import buffers

        with torch._C.DisableTorchFunction():
            spans = [(each.untyped_storage().data_ptr(), each.untyped_storage().nbytes()) for each in tensors]
        ordered = sorted(spans)
        if any(start + size > following for (start, size), (following, _) in zip(ordered, ordered[1:])):
            return "the storages of its tensors overlap"
        try:
            return [buffers.share(start, size, folder, held) for start, size in spans]
        except (buffers.CudaError, OSError) as error:
            held.close()
            return f"its data could not be copied ({error})"

    def _tell(self, name: str, value: object) -> None:
        with self._lock:
            try:
                self._send(name, value)
            except BaseException as error:
                self._give_up(error)

    def _ask(self, name: str, value: object) -> Any:
        return json.loads(self._send(name, value).readline())

    def _send(self, name: str, value: object) -> Any:
        if self._stream is None:
            with socket.socket(socket.AF_UNIX) as end:
                end.settimeout(None)  # the program may have set a default
                directory = os.open(self._folder, os.O_RDONLY)  # a socket's path must be short
                try:
                    end.connect(f"/proc/self/fd/{directory}/{SOCKET}")
                finally:
                    os.close(directory)
                self._stream = end.makefile("rwb")
            self._send("python", sys.executable)
        self._stream.write(json.dumps([name, value], default=vars).encode() + b"\n")
        self._stream.flush()
        return self._stream

    def _give_up(self, error: BaseException) -> None:
        """A signal's exception is the program's. The exchange that it broke off cannot go on, but a new one can."""
        stream, self._stream = self._stream, None
        with suppress(OSError):
            if stream is not None:
                stream.close()
        if not isinstance(error, Exception):
            raise error
        lose(self._folder, f"A launch could not be reported: {error!r}")

    def _forget(self) -> None:
        self._stream = None
        self._lock = threading.RLock()
