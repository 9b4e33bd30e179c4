"""Patches Dynamo's modules when a test first causes their import, since importing them takes seconds."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext

from triton_compat.harness import recorder
from triton_compat.harness.adapters import imports
from triton_compat.harness.inductor import state


def patch(patches: Mapping[str, imports.Patch]) -> None:
    imports.patch(patches, lambda: nullcontext() if state.case is None else recorder.stage("inductor"))
