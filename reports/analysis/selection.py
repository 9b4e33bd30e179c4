"""Finds the cases that a name on the command line stands for."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Sequence

from triton_compat.core.errors import UsageError
from triton_compat.core.model import Results
from triton_compat.core.secrets import SECRETS


def select_cases(results: Results, names: Sequence[str]) -> set[str]:
    """Return the cases that the names match, or all if there is no name. A name that matches none is an error."""
    known = {result.case for result in results.results}
    chosen = set()
    for name in names:
        if not (found := matching(name, known)):
            raise UsageError(no_match(name, known))
        chosen |= found
    return chosen or known


def matching(name: str, cases: Collection[str]) -> set[str]:
    """Return the cases with this node id, folder, file, class or function, or else those whose id contains the name."""
    name = SECRETS.hide_case(name).removeprefix("./").removesuffix("/")
    containing = {case for case in cases if name and name in case}
    return {case for case in containing if _names(name, case)} or containing


def no_match(name: str, cases: Collection[str]) -> str:
    functions = {case.partition("[")[0].rpartition("::")[2] for case in cases}
    close = difflib.get_close_matches(name, {*cases, *functions}, n=1)
    return f"no case matches {name!r}" + (f"; did you mean {close[0]!r}?" if close else "")


def _names(name: str, case: str) -> bool:
    return any(f"{start}{name}{end}" in f"/{case}::" for start in ("/", "::") for end in ("/", "::", "["))
