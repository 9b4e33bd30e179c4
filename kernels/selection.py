"""Cases are written as their ids, and sorted into the default set and the full one.

To add a case, add its id to a `@cases` list. A new kernel must keep to the language of Triton 2.0.0, and must not ask
for Triton's version, so that its failures are those that a library would meet.
"""

import re
from collections.abc import Sequence
from typing import Any

import pytest

# By head size, which decides how long a kernel takes to compile. A case that names none uses another's binaries.
_SECONDS = {"d32": 2, "d64": 3, "d128": 5}


def cases(names: str, default: Sequence[str], full: Sequence[str]) -> pytest.MarkDecorator:
    """Parametrise a test: "causal-fp16-d64" gives "causal", "fp16" and 64.

    A number follows a letter: d for the head size, n for the length, r for the ranks.
    """
    parameters = [_parameter(case) for case in default] + [_parameter(case, pytest.mark.full) for case in full]
    return pytest.mark.parametrize(names, parameters)


def _parameter(case: str, *marks: pytest.MarkDecorator) -> Any:
    seconds = max(_SECONDS.get(word, 1) for word in case.split("-"))
    return pytest.param(*_values(case), id=case, marks=[*marks, pytest.mark.compat_seconds(seconds)])


def _values(case: str) -> list[object]:
    return [int(word[1:]) if re.fullmatch(r"[dnr]\d+", word) else word for word in case.split("-")]
