"""Starts one worker process, hands it cases, and watches them. `harness/process/dispatcher.py` is the other end."""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from triton_compat.harness.protocol import events, processes
from triton_compat.harness.protocol.job import CaseCommand, Job, Mode
from triton_compat.matrix.environments import Built
from triton_compat.matrix.execution.children import Children, equip
from triton_compat.matrix.execution.limits import TICK, Limits, Watch
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.suite import worker_package
from triton_compat.matrix.verdicts.facts import EventReader, Facts

Listener = Callable[[events.Event], None]
# Without bytecode, every worker would compile all of torch again.
_NOT_INHERITED = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "TRITON_INTERPRET")
_START = "import sys; sys.path[0] = sys.argv[2]; from triton_compat.harness.process.supervisor import main; main()"


def variables(built: Built, job: Job, gpu: Gpu | None) -> dict[str, str]:
    """Return a worker's variables. PYTHONPATH comes back only after torch and Triton, so it cannot replace them."""
    defaults = {"PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    defaults["OMP_WAIT_POLICY"] = "PASSIVE"  # or each worker's idle threads spin on the cores of all the others
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    cards = ",".join([gpu.index, *gpu.others]) if gpu else ""
    ours = {
        "PATH": f"{built.python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        **_caches(built.triton_cache),
        **({"CUDA_VISIBLE_DEVICES": cards} if gpu else without_a_gpu(job.mode, built.triton_cache)),
    }
    return defaults | inherited | ours | built.variables


def without_a_gpu(mode: Mode, cache: Path) -> dict[str, str]:
    """Return the variables of a process that has the stand-ins. A pool of threads would not survive its forks."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    interpreter = {"TRITON_INTERPRET": "1"} if mode == "interpret" else {}
    return {**_caches(cache), "CUDA_VISIBLE_DEVICES": "", **threads, **interpreter}


def _caches(folder: Path) -> dict[str, str]:
    return {"TRITON_CACHE_DIR": str(folder), "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}


class Worker:
    def __init__(self, folder: Path, limits: Limits) -> None:
        self._folder = folder
        self._limits = limits
        self._early_children = Children(folder)  # those that the import of the tests has started
        self._numbers = itertools.count()
        self._slots: set[int] = set()  # those in use
        self._pids: dict[str, int] = {}
        self._waiting: dict[str, asyncio.Future[int]] = {}
        self._status: int | None = None
        self._process: asyncio.subprocess.Process | None = None
        self._listening: asyncio.Task[None] | None = None

    @property
    def alive(self) -> bool:
        return self._status is None

    async def start(self, built: Built, job: Job, gpu: Gpu | None) -> Facts:
        """Start the worker, and return its facts once it has collected its cases, or has died."""
        self._mode = job.mode
        equip(built)
        reader = EventReader(self._folder)
        (self._folder / "tmp").mkdir()
        (self._folder / "job.json").write_text(json.dumps(asdict(job)))
        with open(self._folder / "log", "ab") as log:
            self._process = await asyncio.create_subprocess_exec(
                *(built.python, "-c", _START, self._folder, worker_package().parent),
                env=variables(built, job, gpu) | {"TMPDIR": str(self._folder / "tmp")},
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        self._pids[""] = self._process.pid
        self._listening = asyncio.create_task(self._listen())
        watch = Watch(self._limits, reader, starting=True)
        return await self._watch("", reader, watch, lambda event: None, self._early_children)

    async def run(self, case: str | None, listener: Listener, keep: int = 0, seconds: float | None = None) -> Facts:
        """Run a case, and return its facts, whose folder the caller removes.

        `CaseCommand` describes `case` and `keep`. `seconds` lowers the time limit.
        """
        assert self._process is not None and self._process.stdin is not None
        name = str(next(self._numbers))
        reader = EventReader(self._folder / name)
        slot = next(number for number in itertools.count() if number not in self._slots)
        self._slots.add(slot)
        self._process.stdin.write(json.dumps(CaseCommand(name, case, slot, keep)).encode() + b"\n")
        limits = replace(self._limits, seconds=min(seconds or self._limits.seconds, self._limits.seconds))
        children = Children(reader.facts.folder)
        facts = await self._watch(name, reader, Watch(limits, reader), listener, children)
        children.add_to(facts, in_compile_mode=self._mode == "compile")
        facts.events[:0] = self._early_children.limits_and_failures()
        self._slots.remove(slot)
        if not (self.alive or (self._mode == "gpu" and facts.events)):
            facts.status = -signal.SIGKILL.value  # by the supervisor: the worker's own death was not this case's
        return facts

    async def close(self) -> None:
        """Close the supervisor's pipe. It then kills every process of this worker."""
        if self._process is not None and self._process.stdin is not None:
            self._process.stdin.close()
            await self._process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _watch(
        self, name: str, reader: EventReader, watch: Watch, listener: Listener, children: Children
    ) -> Facts:
        stopped: events.Stopped | None = None
        facts, began = reader.facts, time.monotonic()
        ended = self._waiting[name] = asyncio.get_running_loop().create_future()
        if self._status is not None:
            ended.set_result(self._status)
        while facts.status is None:
            await asyncio.wait([ended], timeout=TICK)
            facts.status = ended.result() if ended.done() else None
            new = [*reader.read(), *children.read()]
            for event in new:
                listener(event)
            if facts.status is None and (stopped := stopped or children.quiet()):
                self._kill(name)
            elif facts.status is None and (stop := facts.stop or watch.check(self._pids.get(name), new)):
                facts.stop = stop
                self._kill(name)
        if stopped and not facts.last(events.Finished):
            facts.events += [stopped, events.Outcome("call", "passed"), events.Finished()]
        del self._waiting[name]
        self._pids.pop(name, None)
        facts.seconds = time.monotonic() - began
        return facts

    def _kill(self, name: str) -> None:
        """Kill the case of this name, or else the whole worker, which is the supervisor's child."""
        assert self._process is not None
        family = processes.family(self._process.pid, processes.snapshot())[1:]
        for pid in [self._pids[name]] if name and name in self._pids else [process.pid for process in family]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    async def _listen(self) -> None:
        assert self._process is not None and self._process.stdout is not None
        status = -signal.SIGKILL.value
        async for line in self._process.stdout:
            match line.decode().split():
                case ["ready"]:
                    self._waiting[""].set_result(0)
                case ["began", name, pid]:
                    self._pids[name] = int(pid)
                case ["ended", name, number]:
                    self._waiting[name].set_result(int(number))
                case ["died", number]:
                    status = int(number)
        self._status = status
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_result(status)
