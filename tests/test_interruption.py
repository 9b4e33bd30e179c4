"""However a run is stopped, it leaves no process behind, and the same command goes on from there."""

import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import COMMAND
from triton_compat.reports.folder import load

SOURCE = """
import ctypes, os, pathlib, subprocess, torch, triton, triton.language as tl

@triton.jit
def double(X):
    tl.store(X, tl.load(X) * 2)

def test_first():
    with open("../runs", "a") as runs:
        runs.write("first ")
    double[(1,)](torch.ones(1, device="cuda"))

def test_second():
    if not os.path.exists("../pids"):
        daemon = subprocess.Popen(["sleep", "3600"], start_new_session=True)
        pathlib.Path("../new").write_text(f"{os.getpid()} {os.getppid()} {daemon.pid}")
        os.rename("../new", "../pids")
        ctypes.PyDLL(None).sleep(3600)
    double[(1,)](torch.ones(1, device="cuda"))
"""


def wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("number", "mode", "verdict"),
    [
        (signal.SIGINT, "compile", "compiled"),
        (signal.SIGTERM, "interpret", "passed"),
        (signal.SIGKILL, "interpret", "passed"),
    ],
)
def test_a_stopped_run_goes_on(tmp_path, number, mode, verdict):
    project = tmp_path / "project"
    project.mkdir()
    (project / "test_two.py").write_text(SOURCE)
    command = [*COMMAND, "run", "test_two.py", "--triton", "3.6.0", "--mode", mode, "-j", "1", "--fresh"]
    with subprocess.Popen(command, cwd=project) as first:
        wait_until(lambda: (tmp_path / "pids").exists() or first.poll() is not None)
        first.send_signal(number)
    pids = (tmp_path / "pids").read_text().split()
    wait_until(lambda: not any(Path("/proc", pid).exists() for pid in pids))
    if number != signal.SIGKILL:
        partial = load(project / "compat-report")
        assert (first.returncode, partial.runs[0].complete) == (3, False)
        assert [result.verdict for result in partial.results] == [verdict, "untested"]

    assert subprocess.run(command, cwd=project, check=False).returncode == 0
    results = load(project / "compat-report").results
    assert [(result.verdict, result.reused) for result in results] == [(verdict, True), (verdict, False)]
    assert (tmp_path / "runs").read_text() == "first "

    if number == signal.SIGTERM:  # a finished run is not gone on with
        subprocess.run(command, cwd=project, check=True)
        assert (tmp_path / "runs").read_text() == "first first "
