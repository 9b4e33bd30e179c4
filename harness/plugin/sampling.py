"""Takes the sample of `--cases N`, which is the same in every run, and as varied as may be."""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping

import pytest

from triton_compat.harness.plugin.parameters import describe
from triton_compat.harness.protocol.cases import function_of


def sample(items: Mapping[str, pytest.Item], size: int) -> dict[str, pytest.Item]:
    functions: dict[str, dict[str, list[object]]] = defaultdict(dict)
    for case in sorted(items, key=lambda case: hashlib.sha256(case.partition("::")[2].encode()).digest()):
        callspec = getattr(items[case], "callspec", None)
        values = [(name, describe(value)) for name, value in callspec.params.items()] if callspec else []
        functions[function_of(case)][case] = [*values]
    chosen = {case for cases in functions.values() for case in _varied(cases, size)}
    return {case: item for case, item in items.items() if case in chosen}


def _varied(cases: dict[str, list[object]], size: int) -> list[str]:
    """Choose `size` cases. Each next one is that whose values have been taken least often."""
    taken: Counter[object] = Counter()
    chosen: list[str] = []
    while cases and len(chosen) < size:
        chosen.append(min(cases, key=lambda case: sum(taken[value] ** 0.5 for value in cases[case])))
        taken.update(cases.pop(chosen[-1]))
    return chosen
