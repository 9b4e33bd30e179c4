"""Finds where a launch's kernel stands in the user's files. A server knows only the copy that the launch holds."""

from __future__ import annotations

import ast
import os
import re

from triton_compat.core.model import Result, Source
from triton_compat.harness.protocol.launches import Launch, source_of
from triton_compat.matrix.verdicts.summaries import file_of

_COPY = re.compile(r"launch_[0-9a-f]{16}\.py$")


def case_of(launch: Launch) -> str:
    return f"{file_of(launch)}::{launch.name}"


def source_of_kernel(launch: Launch) -> Source | None:
    place = None if launch.generated else launch.defined_at
    return Source(place.file, place.line) if place else None


def files_of(launch: Launch) -> set[str]:
    """Return the files that define or launch the kernel. The launch must still have its full paths."""
    places = [] if launch.generated else [*launch.places.values(), *filter(None, [launch.site])]
    return {place.file for place in places if os.path.isfile(place.file)}


def relocate(result: Result, launch: Launch) -> Result:
    for kernel in result.kernels:
        kernel.file = file_of(launch)
    for failure in filter(None, (result.failure, *(kernel.failure for kernel in result.kernels))):
        failure.kernel_file = file_of(launch) if failure.kernel else ""
        if failure.source and _COPY.search(failure.source.file):
            failure.source = _original(failure.source, launch)
    return result


def _original(copied: Source, launch: Launch) -> Source | None:
    for node in ast.parse(source_of(launch)).body if not launch.generated else ():
        if isinstance(node, ast.FunctionDef) and node.lineno <= copied.line <= (node.end_lineno or 0):
            place = launch.places.get(node.name)
            return Source(place.file, place.line + copied.line - node.lineno, copied.text) if place else None
    return None
