"""A file's name need not be UTF-8. Such a project gets a normal run, with each stray byte spelt out."""

import pytest

from support import Observed, compat, inside, write

KERNEL = """
import torch, triton, triton.language as tl

@triton.jit
def fill(X, N: tl.constexpr):
    tl.store(X + tl.arange(0, N), 2.0)

def launch(n): fill[(1,)](torch.ones(16, device="cuda"), N=n)
"""
TEST = """
import pytest
from kernel import launch

@pytest.mark.parametrize("n", [4, 3])
def test_size(n): launch(n)
"""
PROJECT = {
    "pytest.ini": "",
    "caf\udce9.txt": "",
    "kernel.py": KERNEL,
    "unused\udce9.py": KERNEL.replace("tl.store", "tl.no_such_name"),
    **dict.fromkeys(["test_\udce8.py", "test_\udce9.py"], TEST),
    "test_dies_\udce9.py": "import os; os.abort()",
    "test_holds_\udce9.py": KERNEL.replace("fill", "own") + "def test_own(): launch(4)",
    "script\udce9.py": "from kernel import launch\nlaunch(4)",
}


def observe(project, *words, **env):
    process = compat("run", *words, "--triton", "3.6.0", "--mode", "compile", cwd=project, env=env)
    assert (process.returncode, "Traceback" in process.stderr) == (0, False), process.stderr
    return Observed(project / "compat-report", process)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return observe(write(tmp_path_factory.mktemp("latin"), PROJECT), ".", "--script", "script\udce9.py")


def test_each_case_gets_its_verdict(run):
    sizes = {"4": "compiled", "3": "compile-error"}
    assert {result.case: result.verdict for result in run.results.results} == {
        **{rf"test_\x{byte}.py::test_size[{n}]": verdict for byte in ("e8", "e9") for n, verdict in sizes.items()},
        r"test_dies_\xe9.py": "crash",
        r"test_holds_\xe9.py::test_own": "compile-error",
        r"script\xe9.py": "compiled",
    }


def test_the_source_is_searched(run):
    (record,) = run.results.runs
    assert (record.unreached, len(record.code)) == ([r"unused\xe9.py::fill"], 32)
    assert [missing.source.file for missing in record.missing_names] == [r"unused\xe9.py"]


def test_it_is_triton_that_refuses_a_kernel_in_such_a_file(run):
    assert "not valid UTF-8. Rename the file" in run.cell("test_own").failure.advice
    script = "from triton._C.libtriton import ir; ir.builder(ir.context()).set_loc({!a}, 1, 1)"
    errors = [inside("3.6.0", "-c", script.format(name)).stderr for name in ("café.py", "caf\udce9.py")]
    assert ["TypeError: set_loc()" in error for error in errors] == [False, True]


def test_the_project_may_lie_in_such_a_folder(tmp_path):
    write(tmp_path, {"lib/kernel.py": KERNEL})
    project = write(tmp_path / "pr\udcf6ject", {"test_a.py": "import unused\n" + TEST, "unused.py": KERNEL})
    seen = observe(project, "test_a.py", PYTHONPATH=str(tmp_path / "lib"))
    assert [result.verdict for result in seen.results.results] == ["compiled", "compile-error"]
    assert (seen.results.runs[0].root, seen.results.runs[0].unreached) == (".", ["unused.py::fill"])


def test_a_case_is_run_again_by_its_id(tmp_path):
    case = r"test_\xe9.py::test_size[4]"
    (result,) = observe(write(tmp_path, PROJECT), case).results.results
    assert (result.case, result.verdict) == (case, "compiled")
