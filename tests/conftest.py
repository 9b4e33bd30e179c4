import os
from pathlib import Path

import pytest
from hypothesis import settings

from triton_compat.matrix.gpus import visible_gpus

os.environ.setdefault("TRITON_COMPAT_HOME", str(Path(__file__).parent.parent / ".nox" / "test-environments"))
os.environ.pop("GITHUB_STEP_SUMMARY", None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not visible_gpus():
        pytest.skip("needs an NVIDIA GPU")
