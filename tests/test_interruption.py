"""However a run is stopped, it leaves no process behind, and the same command goes on from there if it may."""

import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from support import COMMAND, compat, write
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
    command = [*COMMAND, "run", "test_two.py", "--triton", "3.6.0", "--mode", mode, "-j", "1"]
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


READERS = """
import os, pathlib, pytest, sqlite3, subprocess, time, torch, triton, triton.language as tl

@triton.jit
def fill(X, N: tl.constexpr):
    tl.store(X + tl.arange(0, N), 2.0)

def launch(n): fill[(1,)](torch.ones(16, device="cuda"), N=n)

DATA = os.environ["DATA"]
def test_getsize(): launch(os.path.getsize(f"{DATA}/bytes"))
def test_sqlite(): launch(sqlite3.connect(f"{DATA}/sizes.db").execute("pragma user_version").fetchone()[0])
def test_from_file(): launch(int(torch.from_file(f"{DATA}/bytes", size=1, dtype=torch.uint8)))
def test_subprocess(): launch(len(subprocess.check_output(["cat", f"{DATA}/bytes"])))

@pytest.mark.compat_seconds(-1)
def test_last():
    if not os.path.exists("../waiting"):
        pathlib.Path("../waiting").touch()
        time.sleep(3600)
"""


def set_size(folder, size):
    folder.mkdir(exist_ok=True)
    (folder / "bytes").write_bytes(bytes([size] * size))
    with closing(sqlite3.connect(folder / "sizes.db")) as database:
        database.execute(f"pragma user_version = {size}")


@pytest.mark.parametrize(
    ("data", "options", "reason"),
    [("data", [], "/project/data/bytes has changed"), ("../far", ["--fresh"], "--fresh was given")],
)
def test_a_changed_input_gives_the_new_verdict_after_a_kill(tmp_path, monkeypatch, data, options, reason):
    def verdicts(*more):
        process = compat(*words, *more, cwd=project)
        cells = load(project / "compat-report").results[:4]
        return [(cell.verdict, cell.reused) for cell in cells], process.stderr

    project = write(tmp_path / "project", {"test_readers.py": READERS})
    words = ["run", "test_readers.py", "--triton", "3.6.0", "--mode", "compile", "-j", "1"]
    monkeypatch.setenv("DATA", data)
    set_size(project / data, 4)
    with subprocess.Popen([*COMMAND, *words, *options], cwd=project) as first:
        wait_until(lambda: (tmp_path / "waiting").exists() or first.poll() is not None)
        first.kill()
    set_size(project / data, 3)
    cells, said = verdicts(*options)
    assert cells == [("compile-error", False)] * 4
    assert "The interrupted run starts again, because " in said and reason in said

    if options:  # a run that ended leaves no verdict, whatever was read and wherever it lies
        set_size(project / data, 8)
        assert verdicts()[0] == [("compiled", False)] * 4
