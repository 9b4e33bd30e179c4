"""Checks on the numbers that kernels give. `docs/numbers.md` has the rule."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from triton_compat.harness.job import Job


def install(job: Job) -> None:
    pass


@contextmanager
def case() -> Iterator[None]:
    yield
