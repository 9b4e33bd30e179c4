"""Checks on the numbers that kernels give. `rule.py` has the rule."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from triton_compat.harness.numbers import closeness, launches
from triton_compat.harness.protocol.job import Job


def install(job: Job) -> None:
    """Install the hooks before any test is imported, since a test may say `from torch.testing import assert_close`."""
    if job.mode != "compile":
        launches.install()
        closeness.install()


@contextmanager
def case() -> Iterator[None]:
    launches.forget()
    with closeness.recording():
        yield
