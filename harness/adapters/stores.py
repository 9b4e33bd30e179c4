"""Reads from a kernel's Triton IR what it may do with each pointer argument.

An argument counts as written unless every use of it is known to be a load. So a new operation costs precision only.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_NAME = r"%[\w.$-]+"
_VALUE = re.compile(rf"{_NAME}(?:#\d+)?")
_OPERATION = re.compile(rf'(\s*)(?:({_NAME})(?::\d+)?((?:, {_NAME})*) = )?"?([a-z_]+\.[\w.]+)"?(.*)')
_KERNEL = re.compile(r"func public @.*")
_POINTER_PARAMETER = re.compile(rf"({_NAME}): !tt\.ptr")
_CARRIED = re.compile(rf"({_NAME}) = ({_VALUE.pattern})")

_LOADS = {"tt.load", "tt.descriptor_load", "tt.experimental_descriptor_load", "tt.descriptor_gather"}
_STORES = {"tt.store", "tt.descriptor_store"}
_ADDRESSING = {
    "tt.addptr", "tt.advance", "tt.bitcast", "tt.broadcast", "tt.expand_dims", "tt.make_tensor_descriptor",
    "tt.make_tensor_ptr", "tt.reshape", "tt.splat", "tt.trans", "tt.view", "arith.select",
}  # fmt: skip


@dataclass
class _Region:
    """An operation whose body yields its results."""

    results: list[str]
    loop: bool


def written(ttir: str, arguments: dict[str, Any]) -> set[str] | None:
    """Return the names of the run-time `arguments` that may be stored to, or None if the IR does not say."""
    return _used(ttir, arguments, but_by=_LOADS)


def read(ttir: str, arguments: dict[str, Any]) -> set[str] | None:
    """Return the names of the arguments whose contents may matter to the kernel."""
    return _used(ttir, arguments, but_by=_STORES)


def loaded(ttir: str, arguments: dict[str, Any]) -> set[str] | None:
    """Return the names of the arguments that the kernel may read otherwise than by an atomic update."""
    return _used(ttir, arguments, but_by={*_STORES, "tt.atomic_rmw"})


def operations(ttir: str) -> Iterator[tuple[list[str], str, list[str], str]]:
    """Yield the results, name, operands and remaining text of each operation. `%a#1` is given as `%a`."""
    for match in filter(None, map(_OPERATION.match, ttir.splitlines())):
        _, result, further_results, operation, rest = match.groups()
        yield re.findall(_NAME, f"{result} {further_results}"), operation, re.findall(_NAME, rest), rest


def _used(ttir: str, arguments: dict[str, Any], but_by: set[str]) -> set[str] | None:
    kernel = _KERNEL.search(ttir)
    nested = any(isinstance(value, tuple) or hasattr(value, "block_shape") for value in arguments.values())
    if kernel is None or nested or "tt.int_to_ptr" in ttir:
        return None
    parameters = _POINTER_PARAMETER.findall(kernel[0])
    pointers = [name for name, value in arguments.items() if hasattr(value, "data_ptr")]
    if len(parameters) != len(pointers):
        return None
    origins = {parameter: {name} for parameter, name in zip(parameters, pointers)}
    return _escaping(ttir[kernel.end() :].partition("\n  }")[0], origins, but_by)


def _escaping(body: str, origins: dict[str, set[str]], harmless: set[str]) -> set[str]:
    """Return the arguments that reach an operation which is not `harmless`.

    `origins` has the arguments that each value may point into, and is followed through the kernel's body.
    """
    escaping: set[str] = set()
    regions: dict[int, _Region] = {}  # by the indentation of the operation
    for match in filter(None, map(_OPERATION.match, body.splitlines())):
        indent, result, further_results, operation, rest = match.groups()
        operands = [origins.get(value, set()) for value in _VALUE.findall(rest)]
        used = set().union(*operands)
        # Names are used again in later regions, so each result starts afresh.
        for stale in _VALUE.findall(f"{result} {further_results}"):
            origins.pop(stale, None)
        regions.pop(len(indent), None)

        if operation in _ADDRESSING:
            origins[result] = used
        elif operation in ("scf.for", "scf.if") and not further_results:
            carried = _CARRIED.findall(rest.partition("iter_args")[2])
            count = rest.count(",") + 1  # no fewer than it has results
            results = [f"{result}#{index}" for index in range(count)] if f"{result}:" in match[0] else [result]
            origins.update({name: set() for name in results})
            for name, (variable, initial) in zip(results, carried):
                origins[name] = origins[variable] = origins.get(initial, set())
            regions[len(indent)] = _Region(results, loop=operation == "scf.for")
        elif operation == "scf.yield" and (region := regions.get(len(indent) - 2)):
            for name, yielded in zip(region.results, operands):
                if region.loop:
                    escaping |= yielded - origins[name]  # the next iteration would use it as another pointer
                else:
                    origins[name] = origins[name] | yielded
        elif operation not in harmless:
            escaping |= used
    return escaping
