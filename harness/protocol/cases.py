"""Takes a case's id apart."""

from __future__ import annotations


def function_of(case: str) -> str:
    """Return the id without its parameters. A folder's name may hold brackets too."""
    file, separator, name = case.partition("::")
    return file + separator + name.partition("[")[0]
