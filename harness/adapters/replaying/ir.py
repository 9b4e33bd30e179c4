"""What a kernel's Triton IR says of its effects."""

from __future__ import annotations

import re
from typing import Any

from triton_compat.harness.adapters import stores
from triton_compat.harness.adapters.replaying.launch import Effects
from triton_compat.harness.protocol import sketches

FOREIGN = "it reaches memory through addresses that are not its arguments"
PRINTS = "it prints, and would print again"
RANDOM = "it draws random numbers, whose stream a release may change"

_OBSTACLES = {
    r"tt\.int_to_ptr|tt\.ptr_to_int|experimental_(descriptor|tensormap)|reinterpret_tensor_descriptor": FOREIGN,
    r"tt\.print": PRINTS,
}
_PHILOX = re.compile(r"-766435501|3528531795|-3249550476889527149")  # its first multiplier, in 32 and 64 bits
_ARGMAX = re.compile(r':\d+ = "tt\.reduce"\(.*\n\s*\^bb0\(.*: i(32|64)')
_TYPES = {r"f8E5": "float8_e5m2", r"f8E4": "float8", r"bf16": "bfloat16", r"f16": "float16", r"f(32|64)": "float32"}
_KNOWS_ITS_THREADS = re.compile(r"inline_asm.*(%n?tid|%laneid|%n?warpid|shfl|vote|redux|match\.|bar\.|pure = false)")
_TENSOR_OF_INTEGERS = re.compile(r"tensor<[\dx]*(!tt\.ptr<)?i(8|16|32|64)\b")


def effects(ttir: str, arguments: dict[str, Any]) -> Effects:
    roundings = [sketches.rounding(name) for kind, name in _TYPES.items() if re.search(rf"[<x ]{kind}", ttir)]
    return Effects(
        written=stores.written(ttir, arguments),
        read=stores.read(ttir, arguments),
        loaded=stores.loaded(ttir, arguments),
        rounding=max(*roundings, sketches.TF32 if "tt.dot" in ttir else 0.0) if roundings else 0.0,
        obstacle=next((why for sign, why in _OBSTACLES.items() if re.search(sign, ttir)), None),
        ambiguous=_why_ambiguous(ttir),
        program=None if _KNOWS_ITS_THREADS.search(ttir) else ttir,
    )


def _why_ambiguous(ttir: str) -> str | None:
    if _PHILOX.search(ttir):
        return RANDOM
    if _ARGMAX.search(ttir):
        return "it picks an index, and may break a tie either way"
    tickets: set[str] = set()  # what atomic operations returned
    indices: set[str] = set()  # what depends on a tensor of integers that was loaded
    for results, operation, operands, rest in stores.operations(ttir):
        if tickets.intersection(operands) or operation == "tt.atomic_cas" or "exch" in rest.partition(",")[0].split():
            return "its result depends on the order of its atomic operations"
        if operation == "tt.store" and operands[0] in indices:
            return "it stores at places that it loads, where the last of two stores wins"
        loads_integers = operation == "tt.load" and _TENSOR_OF_INTEGERS.search(rest.partition(" : ")[2])
        for names, joins in (
            (tickets, operation == "tt.atomic_rmw"),
            (indices, loads_integers or indices.intersection(operands)),
        ):
            (names.update if joins else names.difference_update)(results)
    return None
