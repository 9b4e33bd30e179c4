"""Finds out, in the first try of a launch, how to prepare its data and what a difference between results means."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from triton_compat.harness.adapters.effects import Effects, ir, traced
from triton_compat.harness.adapters.identity import Call
from triton_compat.harness.launches.memory import Memory
from triton_compat.harness.protocol.launches import Launch, Start, Tried, Try, View, rounding

# A race that shows in every second run goes unseen in 8 runs once in 256 times. A kernel with a loop and a dot is
# pipelined, and so runs 64 times, which misses a race that shows in every tenth run about once in 850 times.
_REPEATS, _REPEATS_IF_PIPELINED = 7, 63
_MOST_REPEATED_ACCESSES = 100  # the interpreter has one thread, so repeats there are worth only a moment


def examine(
    launch: Launch, request: Try, memory: Memory, call: Call, views: Mapping[int, View], ttir: str | None
) -> Tried:
    """Return what the kernel reads and writes, and what follows from that for the other tries.

    `views` has the view of each tensor in `call`, by the tensor's `id`. With no `ttir`, the kernel is interpreted once.
    """
    memory.fill(Start())
    if ttir is None:
        storages = {str(number): {number} for number in range(len(memory.storages))}
        effects, repeats = _interpret(memory, call)
        memory.fill(Start())
    else:
        storages = {
            name: {
                number for it in _tensors_in(value) if id(it) in views if (number := views[id(it)].storage) is not None
            }
            for name, value in call.arguments().items()
        }
        effects = ir.effects(ttir, call.runtime_arguments())
        repeats = _REPEATS_IF_PIPELINED if effects.pipelined else _REPEATS
    has_table = any(each.addresses for each in launch.storages) and all(each.address for each in request.data or ())
    if effects.makes_pointers and not has_table:
        return Tried(unfit="it reaches memory through addresses that could not be followed")

    def among(names: set[str] | None) -> list[int]:
        return [
            it for it in range(len(memory.storages)) if names is None or any(it in storages[name] for name in names)
        ]

    read, written = among(effects.read), among(effects.written)
    tried = Tried(repeats=repeats, random=effects.random, knows_its_threads=effects.knows_its_threads)
    tried.rounding = max([effects.rounding, *(rounding(each.dtype) for each in launch.storages)])
    tried.unread = [number for number in written if number not in read]
    _find_zeros(tried, memory, read, written)
    tried.start.poisoned = [number for number in request.start.poisoned if number in tried.unread]
    tried.ambiguous, tried.unordered = effects.ambiguous, effects.unordered
    if effects.scatters and any(map(memory.repeats_an_integer, read)):
        tried.ambiguous, tried.unordered = "it stores at places that it loads, where the last of two stores wins", True
    in_place = set(written) & set(among(effects.loaded))  # one thread may load what another has stored
    tried.any_warps = not (tried.ambiguous or effects.knows_its_threads or in_place)
    return tried


def may_take_any_warps(call: Call, ttir: str) -> bool:
    """Tell whether the result should be the same with any number of warps, as far as that shows without data."""
    effects = ir.effects(ttir, call.runtime_arguments())
    apart = effects.written is not None and effects.loaded is not None and effects.written.isdisjoint(effects.loaded)
    return apart and not (effects.ambiguous or effects.knows_its_threads)


def _interpret(memory: Memory, call: Call) -> tuple[Effects, int]:
    bounds = {str(number): (it.data_ptr(), it.data_ptr() + len(it)) for number, it in enumerate(memory.storages)}
    with traced.effects(bounds) as effects:
        call.function.run(*call.args, **call.kwargs, warmup=False)
    return effects, 0 if effects.accesses > _MOST_REPEATED_ACCESSES else _REPEATS


def _find_zeros(tried: Tried, memory: Memory, read: list[int], written: list[int]) -> None:
    """Note the inputs that are all zeros, and have those of floats filled with other numbers.

    Each input counts by itself, since weights that are not zero do not make up for activations that are.
    """
    floats = [number for number in read if memory.dtypes[number].is_floating_point]
    inputs = [number for number in floats if number not in written] or floats
    integers = [number for number in read if number not in floats]
    has_values = {number: memory.storages[number].any() for number in (*inputs, *integers)}  # one wait for all
    zeros = [number for number, found in has_values.items() if not found]
    tried.start.scrambled = [number for number in zeros if number in floats]
    tried.zeros = [number for number in zeros if number in floats or number not in written or read == written]
    tried.blank = bool(set(read) - set(written)) and not floats and zeros == integers


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from _tensors_in(item)
    elif hasattr(value, "base"):  # a descriptor, or `triton.reinterpret`'s result
        yield from _tensors_in(value.base)
