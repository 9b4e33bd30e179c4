"""Reads a kernel's effects from its Triton IR."""

from __future__ import annotations

import re
from typing import Any

from triton_compat.harness.adapters import stores
from triton_compat.harness.adapters.effects import Effects
from triton_compat.harness.protocol.launches import rounding

_TF32 = 2.0**-11
_MAKES_POINTERS = re.compile(r"tt\.int_to_ptr|experimental_(descriptor|tensormap)|reinterpret_tensor_descriptor")
_ATOMIC = re.compile(r"tt\.atomic_|(descriptor|tma)_reduce|inline_asm.*\b(atom|red)\.")
_PHILOX = re.compile(r"-766435501|3528531795|-3249550476889527149")  # its first multiplier, in 32 and 64 bits
_ARGMAX = re.compile(r':\d+ = "tt\.reduce"\(.*\n\s*\^bb0\(.*: i(32|64)')
_TYPES = {r"f8E5": "float8_e5m2", r"f8E4": "float8", r"bf16": "bfloat16", r"f16": "float16", r"f(32|64)": "float32"}
_KNOWS_ITS_THREADS = re.compile(r"inline_asm.*(%n?tid|%laneid|%n?warpid|shfl|vote|redux|match\.|bar\.|pure = false)")
_READS_THE_MACHINE = re.compile(r"inline_asm.*(%globaltimer|%clock|%smid)")
_INTEGERS = re.compile(r"(?<![\w])(tensor<[\dx]*)?(!tt\.ptr<)?i(8|16|32|64)\b")


def effects(ttir: str, arguments: dict[str, Any]) -> Effects:
    roundings = [rounding(name) for kind, name in _TYPES.items() if re.search(rf"[<x ]{kind}", ttir)]
    found = Effects(
        written=stores.written(ttir, arguments),
        read=stores.read(ttir, arguments),
        loaded=stores.loaded(ttir, arguments),
        rounding=max(*roundings, _TF32 if "tt.dot" in ttir else 0.0) if roundings else 0.0,
        makes_pointers=bool(_MAKES_POINTERS.search(ttir)),
        unordered=bool(_ATOMIC.search(ttir) or _READS_THE_MACHINE.search(ttir)),
        random=bool(_PHILOX.search(ttir)),
        pipelined="tt.dot" in ttir and ("scf.for" in ttir or "scf.while" in ttir),
        knows_its_threads=bool(_KNOWS_ITS_THREADS.search(ttir)),
    )
    _follow_values(ttir, found)
    if _ARGMAX.search(ttir):
        found.ambiguous = "it picks an index, and may break a tie either way"
    if "tt.ptr_to_int" in ttir or _READS_THE_MACHINE.search(ttir):
        found.ambiguous = "it computes with an address, a clock or the number of a multiprocessor"
    return found


def _follow_values(ttir: str, found: Effects) -> None:
    tickets: set[str] = set()  # what atomic operations returned
    indices: set[str] = set()  # what depends on integers that were loaded
    for results, operation, operands, rest in stores.operations(ttir):
        if tickets.intersection(operands) or operation == "tt.atomic_cas" or "exch" in rest.partition(",")[0].split():
            found.ambiguous = "its result depends on the order of its atomic operations"
        found.scatters |= operation in ("tt.store", "tt.descriptor_store") and operands[0] in indices
        loads_integers = operation == "tt.load" and _INTEGERS.search(rest.partition(" : ")[2])
        if operation == "scf.for" and indices.intersection(operands):  # its variable and what it carries
            indices.update(operands)
        for names, joins in (
            (tickets, operation == "tt.atomic_rmw"),
            (indices, loads_integers or indices.intersection(operands)),
        ):
            (names.update if joins else names.difference_update)(results)
