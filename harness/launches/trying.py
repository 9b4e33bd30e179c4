"""The one function that tries a launch on a release. It runs in a worker that has only torch and that Triton."""

from __future__ import annotations

import importlib
import inspect
import json
import os
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from triton_compat.harness import recorder
from triton_compat.harness.adapters import replaying
from triton_compat.harness.adapters.identity import Call
from triton_compat.harness.adapters.replaying import Effects, ir
from triton_compat.harness.launches import buffers, loading
from triton_compat.harness.launches.memory import Memory
from triton_compat.harness.numbers import timing
from triton_compat.harness.numbers.replays.memory import tensors_in
from triton_compat.harness.plugin import observer
from triton_compat.harness.protocol import events, sketches
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.protocol.launches import Buffer, Launch, Start, Tried, Try, padded, try_from

_kept = ExitStack()  # the outputs that other workers may yet compare theirs with


def serve(job: Job, text: str) -> None:
    """An error in the stages `setup` and `check` is ours or the record's, and says nothing against the release."""
    request = try_from(json.loads(text))
    if request.launch is None:
        return _kept.close()
    with observer.case(request.launch.name), mock.patch.dict(os.environ, request.launch.variables):
        try:
            with recorder.stage("setup"):
                attempt(job, request, request.launch)
            recorder.emit(events.Outcome("call", "passed"))
        except Exception as error:
            traceback.print_exc()
            recorder.emit(Tried(skippable=_is_skippable(job, error)))
            recorder.emit(events.Outcome("call", "failed", raised=recorder.describe(error, "setup")))


def attempt(job: Job, request: Try, launch: Launch) -> None:
    if request.device is not None:
        torch.cuda.set_device([buffers.device_id(i) for i in range(torch.cuda.device_count())].index(request.device))
    if set_allocator := getattr(importlib.import_module(job.triton_module), "set_allocator", None):
        set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    if request.data is None:
        device = "meta" if job.mode == "gpu" else "cuda"
        call, _ = loading.load(launch, lambda i: torch.empty(launch.storages[i].size, dtype=torch.uint8, device=device))
        return _run(call, warmup=job.mode == "gpu" or launch.ahead)

    if request.export is not None:
        _export(request.data, request.export)
    memory = Memory(launch, request.data)
    call, views = loading.load(launch, memory.storages.__getitem__)
    call.kwargs.update(request.options)
    tried = Tried(request.start)
    if request.examine:
        effects = _effects(job, call, memory)
        if effects.obstacle == ir.FOREIGN:
            return recorder.emit(Tried(unfit=ir.FOREIGN))
        numbers = {
            name: {views[id(each)].storage for each in tensors_in(value) if id(each) in views}
            for name, value in call.arguments().items()
        }
        _examine(tried, effects, numbers, memory)
        tried.rounding = max([effects.rounding, *(sketches.rounding(each.dtype) for each in launch.storages)])

    memory.fill(tried.start, request.nudge)
    assert recorder.folder is not None
    if request.save:
        memory.save(recorder.folder / "inputs.npz", layout=True)
    _run(call)
    with recorder.stage("check"):
        if where := memory.overrun():
            recorder.emit(events.Overrun(call.kernel_id(), f"{launch.name} stores {where}"))
        changed = memory.changed()
        tried.apart = {name: memory.apart_from(outputs, changed) for name, outputs in request.compare.items()}
        if request.keep is not None and all(set(each) - {None} for each in tried.apart.values()):
            folder = None if job.mode == "gpu" else request.keep
            tried.outputs = [
                buffers.share(data.data_ptr(), len(data), folder, _kept) if written else None
                for data, written in zip(memory.storages, changed)
            ]
        if request.save:
            memory.save(recorder.folder / "outputs.npz", layout=False)
            recorder.emit(events.Tensors(launch.id, launch, "inputs.npz", "outputs.npz"))
        if request.timed:
            tried.seconds = timing.seconds_of(lambda: call.function.run(*call.args, **call.kwargs, warmup=False))
    recorder.emit(tried)


def _is_skippable(job: Job, error: Exception) -> bool:
    """Releases differ in which errors their autotuner catches, and each names them in one method."""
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


def _effects(job: Job, call: Call, memory: Memory) -> Effects:
    """From the kernel's IR; or, in the interpreter, from watching a first run."""
    if job.mode == "gpu":
        return ir.effects(_run(call, warmup=True).asm["ttir"], call.runtime_arguments())
    seen: list[Effects] = []

    @contextmanager
    def watch(launch: replaying.LiveLaunch) -> Iterator[None]:
        with launch.watched():
            yield
        seen.append(launch.effects())

    memory.fill(Start())
    replaying.examine_with(watch)
    _run(call)
    return seen[0]


def _examine(tried: Tried, effects: Effects, numbers: dict[str, set[int | None]], memory: Memory) -> None:
    """`numbers` has the storages of each argument."""
    every = list(range(len(memory.storages)))

    def among(names: set[str] | None) -> list[int]:
        return [number for number in every if names is None or any(number in numbers[name] for name in names)]

    read, written = among(effects.read), among(effects.written)
    tried.unread = [number for number in written if number not in read]
    poisoned = [number for number in tried.start.poisoned if number in tried.unread]
    memory.fill(Start())
    floats = [number for number in read if memory.dtypes[number].is_floating_point]
    inputs = [number for number in floats if number not in written] or floats
    # Weights that are not zero do not make up for activations that are, so one such input is enough.
    tried.start = Start(poisoned, memory.zeros(inputs))
    tried.blank = bool(set(read) - set(written)) and not (floats or any(memory.storages[each].any() for each in read))
    tried.ambiguous = effects.ambiguous
    tried.any_warps = bool(effects.program) and not effects.ambiguous and not set(written) & set(among(effects.loaded))
