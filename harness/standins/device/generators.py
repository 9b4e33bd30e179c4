"""Plays CUDA's random number generators. The numbers come from the CPU's algorithm, so they are not a GPU's.

As on a GPU, a generator's state is a seed and an offset. For each draw, a generator of the CPU is seeded with the two,
and then put back as it was. So a seed or a draw for one device never changes the numbers of the other.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import types
import zlib
from typing import Any

import torch

from triton_compat.harness.adapters import frames
from triton_compat.harness.adapters.patching import Function, around
from triton_compat.harness.standins import state
from triton_compat.harness.standins.device import placement, precision
from triton_compat.harness.standins.marks import on_host

_Real: Any = torch.Generator
_STATE = struct.Struct("<QQ")  # the seed and the offset
_STEP = 4  # CUDA's offsets are multiples of this


class _AnyGenerator(type(_Real)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return _Real in type(instance).__mro__


class Generator(_Real, metaclass=_AnyGenerator):
    """This takes the place of `torch.Generator`, and makes a real one when it is asked for one of the CPU."""

    device = placement.GPU
    _offset = 0

    def __new__(cls, device: Any = "cpu") -> Any:
        return _Real.__new__(cls) if placement.names_gpu(device) else _Real(device)

    def __init__(self, device: Any = "cpu") -> None:
        self._seed = _Real.initial_seed(self)

    def initial_seed(self) -> int:
        return self._seed

    def seed(self) -> int:
        return self.manual_seed(_Real.seed(self)).initial_seed()

    def manual_seed(self, seed: int) -> Generator:
        self._seed = _Real.initial_seed(_Real.manual_seed(self, int(seed)))
        return self.set_offset(0)

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> Generator:
        self._offset = int(offset)
        return self

    def get_state(self) -> torch.Tensor:
        return torch.tensor(list(_STATE.pack(self._seed, self._offset)), dtype=torch.uint8, device="cpu")

    def set_state(self, new_state: torch.Tensor) -> Generator:
        seed, offset = _STATE.unpack(bytes(new_state.view(torch.uint8).tolist()))
        return self.manual_seed(seed).set_offset(offset)


default = Generator(placement.GPU)


def install() -> None:
    torch.Generator = Generator
    torch.get_rng_state = torch.random.get_rng_state = around(torch.get_rng_state, _get_state)
    torch.set_rng_state = torch.random.set_rng_state = around(torch.set_rng_state, _set_state)


def call(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a torch function, which draws from the GPU's generator if it makes its results there."""
    given = kwargs.get("generator")
    played = default if given is None else given
    if state.thread.on_host or state.thread.is_drawing or type(played) is not Generator or not _may_draw(func):
        return precision.call(func, args, kwargs)
    source = torch.default_generator if given is None else given
    before = _Real.get_state(source)
    _Real.manual_seed(source, zlib.crc32(_STATE.pack(played.initial_seed(), played.get_offset())))
    seeded, state.thread.is_drawing = _bytes_of_state(source), True
    try:
        return precision.call(func, args, kwargs)
    finally:
        state.thread.is_drawing = False
        if _bytes_of_state(source) != seeded:
            played.set_offset(played.get_offset() + _STEP)
        _Real.set_state(source, before)


def _bytes_of_state(generator: Any) -> bytes:
    """Read the state without any operator, which a tracer or a mode of the program's would see."""
    tensor = _Real.get_state(generator)
    return ctypes.string_at(tensor.data_ptr(), tensor.numel())


def _may_draw(func: Any) -> bool:
    """Tell whether it is a random operator, or one of the functions that `torch.nn` has in Python, which call any."""
    if type(func) is types.FunctionType:
        return str(func.__module__).startswith("torch.nn.")
    return _is_random(getattr(func, "__name__", "").partition(".")[0])


@functools.cache
def _is_random(name: str) -> bool:
    operator: Any = getattr(torch.ops.aten, name, None)
    overloads = operator.overloads() if hasattr(operator, "overloads") else ()
    return any(torch.Tag.nondeterministic_seeded in getattr(operator, each).tags for each in overloads)


def _get_state(get: Function) -> Any:
    """Return the CPU's state. When torch asks, as it does to repeat a checkpointed function, add the GPU's.

    torch is told that every tensor is on the CPU, so it would never ask for the state of the GPU.
    """
    tensor: Any = get()
    on_host.add(tensor)
    if not frames.is_the_program(frames.caller("torch.random.", "contextlib.")):
        tensor.state_of_the_gpu = default.initial_seed(), default.get_offset()
    return tensor


def _set_state(set_state: Function, new_state: torch.Tensor) -> None:
    set_state(new_state)
    if both := vars(new_state).get("state_of_the_gpu"):
        default.manual_seed(both[0]).set_offset(both[1])
