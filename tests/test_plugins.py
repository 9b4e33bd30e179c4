"""The plugins of this suite: `--quick`, and the time by file."""

import os
import re
import shutil
import subprocess
import sys

from support import ROOT, write

TESTS = """
    import socket, subprocess, threading
    import pytest
    from support import observe

    @pytest.fixture(scope="module")
    def real_run(tmp_path_factory):
        return observe(tmp_path_factory.mktemp("run"), "def test_a(): pass")

    @pytest.mark.parametrize("user", ["first", "second"])
    def test_shares_a_run(real_run, user):
        assert False

    def test_connects():
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname()).close()

    def test_starts_a_process_in_a_thread():
        thread = threading.Thread(target=subprocess.run, args=[["touch", "started"]])
        thread.start()
        thread.join()
        assert False

    def test_passes():
        assert True

    def test_fails():
        assert False
"""


def pytest_on(folder, files, *options):
    shutil.copy(ROOT / "tests" / "conftest.py", write(folder, files))
    variables = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    command = [sys.executable, "-m", "pytest", "-v", *options]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False).stdout


def test_quick_skips_whatever_leaves_the_process_and_hides_no_other_failure(tmp_path):
    said = pytest_on(tmp_path, {"test_new.py": TESTS}, "--quick")
    assert re.findall(r"::\S+ ([A-Z]+)", said) == [*["SKIPPED"] * 4, "PASSED", "FAILED"], said
    assert not (tmp_path / "started").exists()


def test_the_time_by_file_counts_the_fixtures_and_every_worker(tmp_path):
    slow = """
        import time, pytest

        @pytest.fixture
        def waited():
            time.sleep(1)

        def test_a(waited):
            time.sleep(1)
    """
    files = {"test_fast.py": "def test_a(): pass", "test_slow.py": slow}
    said = pytest_on(tmp_path, files, "-n", "2", "--dist", "loadfile")
    (seconds, first), (_, second) = re.findall(r"([\d.]+) s +\d+%  (\S+)", said)
    assert (first, second) == ("test_slow.py", "test_fast.py") and float(seconds) >= 2
