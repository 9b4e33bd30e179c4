"""Keeps an id such as `test_x[dtype0]` meaning one thing in every process, or else lets the run see that it does not.

pytest numbers the values that it cannot name, and a set of dtypes is ordered by their addresses in memory.
"""

from __future__ import annotations

import hashlib
import inspect
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

import pytest
import torch

from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.protocol.cases import function_of


def install() -> None:
    wrap(pytest.Metafunc, "parametrize", _sort_sets)


def _sort_sets(parametrize: Function, metafunc: Any, argnames: Any, argvalues: Any, *args: Any, **kwargs: Any) -> None:
    """Sort a set whose order depends on addresses. Sets of numbers or strings keep their order under plain pytest."""
    if isinstance(argvalues, (set, frozenset)) and any(map(_hashed_by_address, argvalues)):
        argvalues = sorted(argvalues, key=describe)
    parametrize(metafunc, argnames, argvalues, *args, **kwargs)


def orders(items: Iterable[pytest.Item]) -> dict[str, tuple[str, str]]:
    """Return two digests for each parametrised function: of its ids and parameters, and of which id has which."""
    cases: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for item in items:
        if (callspec := getattr(item, "callspec", None)) is not None:
            cases[function_of(item.nodeid)].append((item.nodeid, describe(tuple(callspec.params.values()))))
    return {function: (_digest(chain(*own)), _digest(own)) for function, own in cases.items()}


def _hashed_by_address(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_hashed_by_address, value))
    return value is None or type(value).__hash__ is object.__hash__


def describe(value: object) -> str:
    """Return a text that is the same in every process, though it does not tell all values apart."""
    if isinstance(value, tuple):
        return f"({', '.join(map(describe, value))})"
    if value is None or isinstance(value, (torch.dtype, int, float, str)):
        return repr(value)
    return value.__name__ if inspect.isfunction(value) or inspect.isclass(value) else type(value).__name__


def _digest(parts: Iterable[Any]) -> str:
    return hashlib.sha256(repr(sorted(parts)).encode()).hexdigest()[:12]
