"""Says how two binaries of one kernel differ, and which differences are signs that the second is slower.

A sign's cost is a rough guess that only orders the signs, since only a GPU gives a time. Registers and shared memory
cost nothing here: on an H100, launches that had only a quarter more of either took a median of 1.02 and 1.01 times as
long. `benchmarks/timing.py` holds the signs against measured times.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from triton_compat.core.model import Code, Kernel

_TENSOR_CORES = ("", "mma", "wgmma", "tcgen05")  # NVIDIA's, from the slowest
# More spills are a sign only if they rise by a tenth, and by this much. Fewer have come with gains as often as losses.
_FEWEST_SPILLED_BYTES = 24


class KernelDifference(NamedTuple):
    kind: str
    text: str  # such as "loads of 16 bits in place of 128"
    cost: float = 0.0  # roughly the share of its time that such a change adds; 0 if it predicts nothing


def differences(before: Kernel, now: Kernel) -> list[KernelDifference]:
    """Return the differences between two binaries, the costliest first."""
    found = [*(_of_code(before.code, now.code) if before.code and now.code else ()), *_of_needs(before, now)]
    return sorted(found, key=lambda each: -each.cost)


def _of_code(before: Code, now: Code) -> Iterator[KernelDifference]:
    old, new = before.tensor_cores, now.tensor_cores
    if old and not new:
        yield KernelDifference("tensor cores", "no more tensor-core instructions", 4.0)
    elif old != new:
        is_older = {old, new} <= {*_TENSOR_CORES} and _TENSOR_CORES.index(new) < _TENSOR_CORES.index(old)
        text = f"{new} instructions in place of {old or 'none for tensor cores'}"
        yield KernelDifference("tensor cores", text, 0.5 if is_older else 0.0)
    if before.load_bits and now.load_bits and before.load_bits != now.load_bits:
        cost = max(0.0, before.load_bits / now.load_bits - 1) / 7  # 16 bits in place of 128 cost 1
        yield KernelDifference("loads", f"loads of {now.load_bits} bits in place of {before.load_bits}", cost)
    if {before.pipelined, now.pipelined} == {True, False}:
        text = "pipelined loads in place of plain ones" if now.pipelined else "no more pipelining"
        yield KernelDifference("pipelining", text, 0.0 if now.pipelined else 0.3)


def _of_needs(before: Kernel, now: Kernel) -> Iterator[KernelDifference]:
    if before.spills is not None and now.spills is not None and before.spills != now.spills:
        old, new = 4 * before.spills, 4 * now.spills  # they are counted in words of 4 bytes
        cost = min(2.0, (new - old) / 500) if new >= max(1.1 * old, old + _FEWEST_SPILLED_BYTES) else 0.0
        yield KernelDifference("spills", f"{new:,} bytes of spills in place of {old:,}", cost)
    for kind, unit, (one, other) in (
        ("registers", "registers", (before.registers, now.registers)),
        ("shared memory", "bytes of shared memory", (before.shared_bytes, now.shared_bytes)),
    ):
        if one is not None and other is not None and one != other:
            yield KernelDifference(kind, f"{other:,} {unit} in place of {one:,}")
