"""Cases are written as their ids, and sorted into the default set and the full one."""

import re
from collections.abc import Sequence

import pytest


def cases(names: str, default: Sequence[str], full: Sequence[str]) -> pytest.MarkDecorator:
    """Parametrise a test: "causal-fp16-d64" gives "causal", "fp16" and 64.

    A number follows a letter: d for the head size, n for the length, r for the ranks.
    """
    parameters = [pytest.param(*_values(case), id=case) for case in default]
    parameters += [pytest.param(*_values(case), id=case, marks=pytest.mark.full) for case in full]
    return pytest.mark.parametrize(names, parameters)


def _values(case: str) -> list[object]:
    return [int(word[1:]) if re.fullmatch(r"[dnr]\d+", word) else word for word in case.split("-")]
