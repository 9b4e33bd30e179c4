"""Replays each distinct launch on copies of its tensors, and reports what it wrote. docs/launches.md has the method."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from triton_compat.harness import recorder
from triton_compat.harness.adapters import replaying
from triton_compat.harness.adapters.replaying import LiveLaunch
from triton_compat.harness.numbers.replays import sharing
from triton_compat.harness.numbers.replays.examination import Examination
from triton_compat.harness.numbers.replays.memory import Memory, Region, Unfit, tensors_in
from triton_compat.harness.numbers.replays.sketching import Sketcher
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Job

_MOST_LAUNCHES = 1000  # a case
_MOST_SCALARS = 4  # launches that differ in nothing else, as in a step's number or a seed


@dataclass
class _Case:
    name: str
    job: Job
    seen: dict[object, set[object]] = field(default_factory=dict)  # the scalars that each kernel and layout came with
    stages: dict[str, dict[object, int]] = field(default_factory=dict)  # see `_key`
    replays: int = 0
    varied: set[object] = field(default_factory=set)  # the kernels that have been given other options
    writers: dict[int, tuple[Any, list[str]]] = field(default_factory=dict)  # of each storage: see `_link`
    referenced: bool = False
    measures_memory: bool = False


_case: _Case | None = None


def install(job: Job) -> None:
    replaying.examine_with(_examine)
    if job.mode == "gpu":
        reset = torch._C._cuda_resetPeakMemoryStats

        @functools.wraps(reset)
        def reset_peak(*args: Any) -> None:
            if _case is not None:
                _case.measures_memory = True
            reset(*args)

        torch._C._cuda_resetPeakMemoryStats = reset_peak


def warm_up() -> None:
    """Have torch load the kernels that a replay uses."""
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        region = Region(dtype, torch.zeros(4096, dtype=torch.uint8, device="cuda"), replaying.BAND, ["x"], blank=True)
        region.prepare(written=True)
        region.reset()
        region.overrun()
        Sketcher().nudge(region.typed(region.bytes), 1)
        Sketcher().sketch(region.typed(region.bytes))
        torch.equal(region.bytes, region.before)


@contextmanager
def case() -> Iterator[None]:
    global _case
    _case = _Case(recorder.case, recorder.job) if recorder.job else None
    try:
        yield
    finally:
        _case = None


@contextmanager
def referenced() -> Iterator[None]:
    """In here, a reference checks what comes of each launch."""
    if _case is not None:
        _case.referenced = True
    try:
        yield
    finally:
        if _case is not None:
            _case.referenced = False


@contextmanager
def _examine(launch: LiveLaunch) -> Iterator[None]:
    current = _case
    if current is None:
        yield
        return
    with _unseen():
        shape = _new_shape(current, launch)
        memory = None if shape is None else _copies(current, launch)
    with launch.watched() if isinstance(memory, Memory) else nullcontext():
        yield
    if memory is None:
        return
    kernel = launch.kernel()
    key = _key(current, kernel, launch.constants(), shape)
    replay = events.Replay(kernel, key, _digest(launch.text()), referenced=current.referenced)
    if isinstance(memory, str):
        replay.obstacle = memory
    else:
        _synchronise(current)  # a fault of the launch itself is the test's to meet
        with _unseen(), recorder.stage("replay", kernel):
            replay = _guarded(current, launch, memory, replay, shape)
    recorder.emit(replay)


def _key(current: _Case, kernel: events.KernelId, constants: events.Config, shape: object) -> str:
    """The same on every release. They differ in the default of `num_stages`, so its values are only counted."""
    others = [(name, value) for name, value in constants.items() if name != "num_stages"]
    rest = repr((kernel.name, others, kernel.signature, shape))
    stages = current.stages.setdefault(rest, {})
    return _digest((rest, stages.setdefault(constants.get("num_stages"), len(stages))))


def _new_shape(current: _Case, launch: LiveLaunch) -> object:
    """All about a launch's arguments but the tensors' contents, or None if this case has had their like."""
    values = tuple(launch.arguments.values())
    layouts, text = tuple(map(_layout, tensors_in(values))), repr((launch.grid(), _scalars_in(values)))
    seen = current.seen.setdefault((launch.origin, layouts), set())
    if text in seen or len(seen) >= _MOST_SCALARS:
        return None
    seen.add(text)
    current.replays += 1
    if current.replays == _MOST_LAUNCHES + 1:
        recorder.emit(events.Limit("note", f"Only the first {_MOST_LAUNCHES} distinct launches were replayed"))
    return (layouts, text) if current.replays <= _MOST_LAUNCHES else None


def _layout(tensor: Any) -> object:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return type(tensor).__name__
    return tuple(tensor.shape), tensor.stride(), tensor.untyped_storage().nbytes()


def _scalars_in(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_scalars_in(item) for item in value]
    if isinstance(value, (int, float)):
        return value
    if hasattr(value, "block_shape"):  # a descriptor
        return [_scalars_in(part) for part in (value.base, *value.shape, *value.strides)]
    return value.storage_offset() if type(value) in (torch.Tensor, torch.nn.Parameter) else None


def _copies(current: _Case, launch: LiveLaunch) -> Memory | str:
    """Or why there can be none."""
    on_gpu = current.job.mode == "gpu"
    if on_gpu and torch.cuda.is_current_stream_capturing():
        return "it was captured into a CUDA graph"
    if torch.autograd._profiler_enabled() or current.measures_memory:
        return "the test measures time or memory, and would see a replay"
    try:
        return Memory(launch.arguments, "cuda" if on_gpu else "cpu")
    except Unfit as unfit:
        return str(unfit)
    except torch.cuda.OutOfMemoryError:
        return "there was no memory for copies of its tensors"


def _guarded(current: _Case, launch: LiveLaunch, memory: Memory, replay: events.Replay, shape: object) -> events.Replay:
    """No failure of a replay is the test's."""
    try:
        _replay(current, launch, memory, replay, shape)
    except Exception as error:
        obstacle = f"its replay failed with {type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
        _synchronise(current)  # but after a device fault, the test cannot go on
        return events.Replay(replay.kernel, replay.key, replay.source, obstacle=obstacle)
    return replay


def _replay(current: _Case, launch: LiveLaunch, memory: Memory, replay: events.Replay, shape: object) -> None:
    job, effects = current.job, launch.effects()
    replay.obstacle, replay.ambiguous = effects.obstacle, effects.ambiguous
    replay.shared = replay.key in job.suspects.get(current.name, ())
    if effects.obstacle or (job.suspects and not replay.shared):
        return
    if replay.shared:
        sharing.adopt(memory, Path(str(job.shared_inputs)), current.name, replay.key)
    examination = Examination(launch, effects, memory)
    if where := examination.begin():
        recorder.emit(events.Overrun(replay.kernel, f"{replay.kernel.name} stores {where}"))
    examination.take_outputs()
    replay.inputs, replay.outputs, replay.rounding = examination.inputs(), examination.outputs, examination.rounding
    _link(current, memory, replay)
    replay.family = examination.program and _digest((examination.program, shape))
    if replay.shared or not replay.referenced:
        examination.measure_rounding()
        # Each is a compile. An autotuner's configurations are variants of each other already.
        subject = replay.kernel.name if launch.tuned else launch.origin
        warps = replay.kernel.config.get("num_warps")
        vary = job.suspects[current.name][replay.key] if replay.shared else subject not in current.varied
        if isinstance(warps, int) and vary:
            replay.variants = examination.variants(warps)
            current.varied.add(subject)
    if replay.shared:
        sharing.keep(launch, replay.key, memory, examination.first, examination.first_variant)


def _link(current: _Case, memory: Memory, replay: events.Replay) -> None:
    """Note which launches wrote its inputs. The weak reference keeps a storage's number from going to another."""
    for region in memory.regions:
        if region.name in replay.inputs and region.storage.cdata in current.writers:
            replay.sources.append(current.writers[region.storage.cdata][1])
        if region.name in replay.outputs:
            current.writers[region.storage.cdata] = region.storage, [replay.key, region.name]


@contextmanager
def _unseen() -> Iterator[None]:
    """Out of sight of the test's modes, the stand-ins' and autograd."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.no_grad():
        yield


def _synchronise(current: _Case) -> None:
    if current.job.mode == "gpu":
        torch.cuda.current_stream().synchronize()


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
