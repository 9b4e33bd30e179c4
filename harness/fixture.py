"""The fixtures that tests use. pytest loads this wherever the package is installed, so it imports no torch."""

from __future__ import annotations

from collections.abc import Callable

import pytest

from triton_compat.harness import recorder


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "compat_seconds(n): about how long it takes, so that the longest go first")


@pytest.fixture
def compare() -> Callable[..., None]:
    """Give `compare(kernel, reference, *inputs)`, which checks outputs and gradients with no tolerance to choose."""
    from triton_compat.harness.numbers.comparison import Comparer

    return Comparer().compare


@pytest.fixture
def compat_seed() -> int:
    """Give the seed of this `triton-compat run`, or 0 under plain pytest."""
    return recorder.job.seed if recorder.job else 0
