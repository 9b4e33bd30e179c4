"""What the machine does to a case is retried, never blamed on a release, and never kept."""

import os
import resource
import signal
import subprocess
import time

import pytest

from support import COMMAND, Observed, write

# A process that waits leaves its id in `../waiting`, and the test kills it from outside.
SOURCE = """
import os, pathlib, time, torch, triton, triton.language as tl

def wait_to_be_killed(name, pid, times):
    mark = pathlib.Path("../killed", name)
    count = len(mark.read_text()) if mark.exists() else 0
    if count < times and "KILLING" in os.environ:
        mark.write_text("x" * (count + 1))
        pathlib.Path("../waiting", str(pid)).touch()
        time.sleep(3600)

WORKER = os.getpid()
wait_to_be_killed("import", WORKER, 1)

@triton.jit
def fill(X, N: tl.constexpr):
    tl.store(X + tl.arange(0, N), 2.0)

def launch(n):
    fill[(1,)](torch.ones(16, device="cuda"), N=n)

def test_fine(): launch(4)

def test_worker_killed_once():
    wait_to_be_killed("worker", WORKER, 1)
    launch(3)

def test_killed_each_time():
    wait_to_be_killed("case", os.getpid(), 9)
    launch(3)
"""
LARGE = """
import torch, triton, triton.language as tl

@triton.jit
def large(X):
    at = X + tl.arange(0, 8192)
    tl.store(at, tl.exp(tl.load(at, tl.load(at) > {value})) / tl.load(at + 1))

def test_large(): large[(1,)](torch.ones(16384, device="cuda"), num_warps=1)
"""


def start(project, *args, inside=(), **options):
    command = [*inside, *COMMAND, "run", ".", "--triton", "3.6.0", "--mode", "compile", "-j", "1", *args]
    return subprocess.Popen(command, cwd=project, stdout=subprocess.DEVNULL, **options)


def finish(project, process):
    return Observed(project / "compat-report", subprocess.CompletedProcess([], process.wait(1500), "", ""))


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    project = write(folder / "project", {"test_killed.py": SOURCE})
    for name in ("waiting", "killed"):
        (folder / name).mkdir()
    with start(project, "--require", ">=3", env=os.environ | {"KILLING": "1"}) as process:
        while process.poll() is None:
            for waiting in (folder / "waiting").iterdir():
                waiting.unlink()
                os.kill(int(waiting.name), signal.SIGKILL)
            time.sleep(0.05)
    return finish(project, process), {path.name: len(path.read_text()) for path in (folder / "killed").iterdir()}


def test_what_is_killed_once_is_observed_on_the_second_try(killed):
    run, kills = killed
    assert (kills["import"], kills["worker"]) == (1, 1)
    cells = [run.cell("test_fine"), run.cell("test_worker_killed_once")]
    assert [(cell.verdict, cell.machine_fault) for cell in cells] == [("compiled", None), ("compile-error", None)]


def test_what_is_killed_twice_says_so(killed):
    run, kills = killed
    cell = run.cell("test_killed_each_time")
    assert (kills["case"], cell.verdict, cell.failure.cause) == (2, "untested", "killed")
    assert "signal 9" in cell.machine_fault


def test_a_limit_on_file_size_is_the_machines_and_goes_with_it(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (160 << 10, 160 << 10))  # room for the page, and not for the IR

    write(tmp_path, {"test_large.py": LARGE.format(value=time.time_ns() % 2**23)})
    cell = finish(tmp_path, start(tmp_path, preexec_fn=limit)).cell("test_large")
    assert (cell.verdict, cell.failure.cause) == ("untested", "machine-limit")
    assert "File too large" in cell.machine_fault
    cell = finish(tmp_path, start(tmp_path)).cell("test_large")
    assert (cell.verdict, cell.machine_fault) == ("compiled", None)


FILLERS = """
import contextlib, os, subprocess, tempfile, torch, triton, triton.language as tl

@triton.jit
def fill(X):
    tl.store(X, 2.0)

def launch(): fill[(1,)](torch.ones(16, device="cuda"))

def test_prints():
    launch()
    for _ in range(8000):
        print("x" * 999)

def test_child_prints():
    launch()
    subprocess.run(["head", "-c", "8000000", "/dev/zero"], check=True)

def test_aborts_as_native_code_does():
    with contextlib.suppress(OSError), open(tempfile.mkstemp()[1], "wb") as left_behind:
        left_behind.write(bytes(8000000))
        return launch()
    os.abort()

def test_quiet(): launch()
"""


def test_a_full_tmpdir_is_the_machines_fault(tmp_path):
    (small := tmp_path / "small").mkdir()
    mounted = ["unshare", "-Urm", "sh", "-c", f'mount -t tmpfs -o size=4m tmpfs {small} && exec "$@"', "sh"]
    if subprocess.run([*mounted, "true"], check=False).returncode:
        pytest.skip("needs a user namespace, to mount a small disk in")
    project = write(tmp_path / "project", {"test_fillers.py": FILLERS})
    run = finish(project, start(project, inside=mounted, env=os.environ | {"TMPDIR": str(small)}))
    cells = [run.cell(name) for name in ("test_prints", "test_child_prints", "test_aborts_as_native_code_does")]
    assert [(cell.verdict, cell.machine_fault) for cell in cells] == [
        ("untested", "OSError: No space left in TMPDIR")
    ] * 3
    assert (run.cell("test_quiet").verdict, run.process.returncode) == ("compiled", 3)
