"""Tries a launch on a release. This runs in a server, which has only torch and that Triton."""

from __future__ import annotations

import functools
import importlib
import inspect
import json
import os
import traceback
from contextlib import ExitStack, nullcontext
from itertools import chain
from typing import Any
from unittest import mock

import torch

from triton_compat.harness import recorder
from triton_compat.harness.adapters.backends.nvidia import cubin
from triton_compat.harness.adapters.identity import Call
from triton_compat.harness.launches import auditing, buffers, describing, examining, loading, timing
from triton_compat.harness.launches.memory import Memory, block_size
from triton_compat.harness.plugin import observer
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.protocol.launches import Buffer, Launch, Tried, Try, padded, try_from

_kept = ExitStack()  # the outputs that other workers may yet compare theirs with, and a block that they may run in


def serve(job: Job, text: str) -> None:
    """Carry out the `Try` in `text`, and report what came of it as events.

    An error in the stages `setup` and `check` is ours or the record's, and says nothing against the release.
    """
    request = try_from(json.loads(text))
    if request.launch is None:
        return _kept.close()
    with observer.case(request.launch.name), mock.patch.dict(os.environ, request.launch.variables):
        try:
            with recorder.stage("setup"):
                _try(job, request, request.launch)
            recorder.emit(events.Outcome("call", "passed"))
        except Exception as error:
            traceback.print_exc()
            recorder.emit(Tried(skippable=_is_skippable(job, error)))
            recorder.emit(events.Outcome("call", "failed", raised=recorder.describe(error, "setup")))
    if job.mode == "gpu":
        buffers.free_stacks()


def _try(job: Job, request: Try, launch: Launch) -> None:
    if request.device is not None:
        torch.cuda.set_device([buffers.device_id(i) for i in range(torch.cuda.device_count())].index(request.device))
    if set_allocator := getattr(importlib.import_module(job.triton_module), "set_allocator", None):
        set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    if request.reserve:
        return recorder.emit(Tried(block=buffers.reserve(block_size(launch), _kept)))
    if request.data is None:
        device = "meta" if job.mode == "gpu" else "cuda"
        call, _ = loading.load(launch, lambda i: torch.empty(launch.storages[i].size, dtype=torch.uint8, device=device))
        call.kwargs.update(request.options)
        if request.describe:
            triton = importlib.import_module(job.triton_module)
            return recorder.emit(Tried(values=describing.values(triton, functools.partial(_run, call, warmup=True))))
        binary = _run(call, warmup=job.mode == "gpu" or launch.ahead)
        if job.mode != "gpu":
            return recorder.emit(Tried())
        any_warps = request.examine and examining.may_take_any_warps(call, _ir(binary))
        return recorder.emit(Tried(any_warps=any_warps, binary=cubin.digest(binary.asm["cubin"])))

    if request.export is not None:
        _export(request.data, request.export)
    with buffers.opened(request.block) if request.block else nullcontext() as block:
        _run_on_data(job, request, launch, Memory(launch, request.data, block))


def _run_on_data(job: Job, request: Try, launch: Launch, memory: Memory) -> None:
    assert request.data is not None
    call, views = loading.load(launch, memory.storages.__getitem__)
    call.kwargs.update(request.options)
    if request.audit:
        interpreter = importlib.import_module(f"{job.triton_module}.runtime.interpreter")
        return recorder.emit(Tried(audit=auditing.audit(interpreter, memory, functools.partial(_run, call))))
    tried = Tried(request.start, repeats=request.repeats)
    ttir = _ir(_run(call, warmup=True)) if request.examine and job.mode == "gpu" else None
    with buffers.mapped(request.data):
        if request.examine:
            tried = examining.examine(launch, request, memory, call, views, ttir)
            if tried.unfit:
                return recorder.emit(tried)
        memory.fill(tried.start, request.nudge)
    assert recorder.folder is not None
    if request.save:
        memory.save(recorder.folder / "inputs.npz", layout=True)
    if request.save == "inputs":
        return recorder.emit(events.Tensors(launch, "inputs.npz", ""))
    _run(call)
    again = functools.partial(call.function.run, *call.args, **call.kwargs, warmup=False)
    with recorder.stage("check"):
        if where := memory.overrun():
            recorder.emit(events.Overrun(call.kernel_id(), f"{launch.name} stores {where}"))
        with buffers.mapped(chain(request.data, *request.compare.values())):
            changed = memory.changed()
            tried.apart = {name: memory.apart_from(outputs, changed) for name, outputs in request.compare.items()}
            read = {number: own for number, own in changed.items() if number not in tried.start.poisoned}
            starts = memory.starts(changed if tried.repeats else read if request.timed else {})
        if request.keep is not None and all(set(each) - {None} for each in tried.apart.values()):
            tried.outputs = memory.outputs(changed, None if job.mode == "gpu" else request.keep, _kept)
        if request.save:
            memory.save(recorder.folder / "outputs.npz", layout=False)
            recorder.emit(events.Tensors(launch, "inputs.npz", "outputs.npz"))
        if tried.repeats:
            tried.noise = memory.noise(again, changed, starts, tried.repeats)
        if request.timed:
            tried.turn = timing.turn(again, functools.partial(memory.restore, read, starts))
    recorder.emit(tried)


def _is_skippable(job: Job, error: Exception) -> bool:
    """Tell whether this release's autotuner would pass over a configuration that raises `error`.

    Releases differ in which errors they catch, and each names them in one method.
    """
    autotuner = importlib.import_module(f"{job.triton_module}.runtime.autotuner").Autotuner
    return type(error).__name__ in inspect.unwrap(autotuner._bench).__code__.co_names


def _export(data: list[Buffer], path: str) -> None:
    with open(path, "wb") as file:
        for buffer in data:
            with buffers.opened(buffer) as content:
                content.cpu().numpy().tofile(file)
            file.write(bytes(padded(buffer.size) - buffer.size))


def _run(call: Call, *, warmup: bool = False) -> Any:
    binary = call.function.run(*call.args, **call.kwargs, warmup=warmup)
    if warmup:
        binary._init_handles()  # checks its needs against the card, and builds its launcher
    else:
        observer.await_device()
    return binary


def _ir(binary: Any) -> str:
    """Return the binary's first IR, which for a Gluon kernel is that of the second stage."""
    return str(binary.asm.get("ttir") or binary.asm["ttgir"])
