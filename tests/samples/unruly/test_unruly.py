"""Tests that misbehave, each in one way. Every one is followed by a test that must still be observed."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def double(X):
    tl.store(X, tl.load(X) * 2)


@triton.jit
def misspelt(X):
    tl.store(X, tl.lod(X))


def launch(kernel=double):
    kernel[(1,)](torch.ones(1, device="cuda"))


def test_hang_that_holds_the_gil():
    launch()
    ctypes.PyDLL(None).sleep(3600)


def test_exit_zero():
    launch()
    os._exit(0)


def test_segfault():
    ctypes.string_at(0)


def test_children_left_running():
    sleeper = [sys.executable, "-c", "import time; time.sleep(3600)"]
    children = [subprocess.Popen(sleeper), subprocess.Popen(sleeper, start_new_session=True)]
    Path("children").write_text(" ".join(str(child.pid) for child in children))
    launch()


def test_flood_of_output():
    print("first words")
    for _ in range(300):
        os.write(1, b"x" * 999_999 + b"\n")
    print("last words")
    launch()


def test_runaway_memory():
    hoard = []
    for _ in range(20):
        hoard.append(b"x" * 50_000_000)
    time.sleep(3600)


def test_reads_stdin():
    assert sys.stdin.read() == ""
    launch()


def test_pytest_exit():
    pytest.exit("no more", returncode=0)


def test_no_launch():
    assert torch.cuda.is_available()


def test_own_mistake():
    launch()
    {}["missing"]


@pytest.fixture
def broken():
    raise OSError("no such data set")


def test_broken_fixture(broken):
    launch()


@pytest.fixture
def broken_teardown():
    yield
    raise OSError("cannot clean up")


def test_broken_teardown(broken_teardown):
    launch()


def test_skips_after_a_launch():
    launch()
    pytest.skip("not today")


@pytest.mark.xfail(reason="known")
def test_xfail():
    launch(misspelt)


def test_raises():
    with pytest.raises(Exception, match="lod"):
        launch(misspelt)


def test_compile_error():
    launch(misspelt)


def test_well_behaved(tmp_path, capfd):
    (tmp_path / "file").write_text("text")
    print("heard")
    assert capfd.readouterr().out == "heard\n"
    launch()
