"""A torch that brings a ptxas of CUDA 13, as its builds for that CUDA do. The tests are meant to run in this order."""

import os

import pytest
import torch
import triton
import triton.language as tl

SCRIPT = """#!/bin/sh
[ "$1" = --version ] && echo "Cuda compilation tools, release 13.0, V13.0.88" && exit
echo "ptxas fatal : this is torch's ptxas" >&2
exit 1
"""


@pytest.fixture
def ptxas(tmp_path):
    for folder in (tmp_path / "bin", tmp_path / "a" / "bin"):  # torch releases differ in where they look
        folder.mkdir(parents=True)
        (folder / "ptxas").write_text(SCRIPT)
        (folder / "ptxas").chmod(0o755)
    return tmp_path / "bin" / "ptxas"


@triton.jit
def fill(X, VALUE: tl.constexpr):
    tl.store(X, VALUE)


@pytest.mark.parametrize("number", [1, 2])
def test_compiled(ptxas, tmp_path, monkeypatch, number):
    from torch._inductor.runtime import compile_tasks

    monkeypatch.setattr(compile_tasks, "__file__", str(tmp_path / "a" / "b" / "compile_tasks.py"))
    torch.compile(lambda x: x.sin() + number)(torch.ones(64, device="cuda"))


def test_eager_afterwards():
    assert "TRITON_PTXAS_PATH" not in os.environ
    fill[(1,)](torch.empty(1, device="cuda"), 1)


def test_set_by_the_test(ptxas, monkeypatch):
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(ptxas))
    fill[(1,)](torch.empty(1, device="cuda"), 2)


def test_eager_at_last():
    fill[(1,)](torch.empty(1, device="cuda"), 3)
