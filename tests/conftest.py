import os
from pathlib import Path

import pytest
from hypothesis import settings
from quick import Quick
from time_by_file import TimeByFile

from triton_compat.matrix.gpus import visible_gpus

os.environ.setdefault("TRITON_COMPAT_HOME", str(Path(__file__).parent.parent / ".nox" / "test-environments"))
os.environ.pop("GITHUB_STEP_SUMMARY", None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip each test that starts a process or opens a connection")


def pytest_configure(config):
    config.pluginmanager.register(TimeByFile())
    if config.getoption("quick"):
        config.pluginmanager.register(Quick())


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not visible_gpus():
        pytest.skip("needs an NVIDIA GPU")
