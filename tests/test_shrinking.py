"""Smaller reproducers: the steps on made-up kernels, and whole searches on real releases."""

import ast
import asyncio
import os
import re
import signal
import subprocess
import textwrap

import numpy
import pytest

from support import COMMAND, GPU_TRITON, SAMPLES, Observed, compat, inside, observe
from triton_compat.harness.protocol.launches import OUTSIDE, Buffer, Launch, Storage, Try, View
from triton_compat.matrix import environments
from triton_compat.matrix.launches.servers import Servers
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.shrinking import cuts, exact, trees
from triton_compat.matrix.shrinking.draft import Draft
from triton_compat.matrix.targets import Platform, target

ROW = "make_tensor(torch.float32, (64,), (1,))"
OLD = "3.2.0"


def launch_of(source, grid=(1,), **scalars):
    """Of the kernel `k`, whose tensors are `X` and `Y`."""
    definitions = [f"@triton.jit\n{each}" for each in re.split(r"\n(?=def )", textwrap.dedent(source).strip())]
    return Launch(
        kernel="k",
        name="k",
        parameters=["X", "Y", *scalars],
        arguments=[ROW, ROW, *map(str, scalars.values())],
        grid=list(grid),
        imports=["import torch", "import triton", "import triton.language as tl"],
        definitions=definitions,
        storages=[Storage(256, "float32")] * 2,
        views=[View("X", ROW, 0), View("Y", ROW, 1)],
    )


def after(kind, source, **scalars):
    """The launch that each step makes."""
    draft, found = Draft.of(launch_of(source, **scalars)), []
    for step in kind(draft):
        own = draft.copy()
        step(own, dict(zip(ast.walk(draft.tree), ast.walk(own.tree), strict=True)).__getitem__)
        trees.tidy(own, keep_unused=False)
        found.append(own.launch())
    return found


def body(launch):
    return [line.strip() for line in launch.definitions[-1].splitlines()[2:]]


def test_a_helper_is_written_out_with_names_of_its_own():
    source = """
    def twice(x, factor=2):
        y = x * factor
        return y, x
    def k(X, Y):
        y = tl.load(X)
        a, b = twice(y + 1)
        tl.store(Y, a + b + y)
    """
    (launch,) = after(exact.helpers, source)
    assert len(launch.definitions) == 1
    assert body(launch) == ["y = tl.load(X)", "x = y + 1", "y2 = x * 2", "a = y2", "b = x", "tl.store(Y, a + b + y)"]


def test_a_helper_loses_the_parameters_that_it_does_not_use():
    source = "def put(a, P, b, value=1.0):\n    tl.store(P, value)\ndef k(X, Y):\n    put(X, Y, b=3, value=2.0)"
    (launch,) = after(exact.parameters, source)
    assert "def put(P, value=1.0):" in launch.definitions[0]
    assert (body(launch), launch.parameters) == (["put(Y, value=2.0)"], ["Y"])


@pytest.mark.parametrize("between", ["n += 1", "tl.store(X + n, 0.0)"])
def test_a_value_is_not_moved_past_a_change_of_what_it_reads(between):
    source = f"def k(X, Y, n):\n    x = tl.load(X + n)\n    {between}\n    tl.store(Y + n, x)"
    assert after(exact.variables, source, n=3) == []


def test_what_a_statement_alone_needed_goes_with_it_and_so_do_its_tensors():
    source = "def k(X, Y, n):\n    at = n + 1\n    tl.store(X + at, 1.0)\n    tl.store(Y, 2.0)"
    launch = next(each for each in after(cuts.effects, source, n=3) if body(each) == ["tl.store(Y, 2.0)"])
    assert (launch.parameters, launch.keywords) == (["Y"], {"Y": ROW})
    assert (len(launch.storages), launch.views) == (1, [View("Y", ROW, 0)])


AUDITS = {
    "tl.store(Y + at, tl.load(X + at) + tl.load(Y + at))": [],
    "tl.store(Y + at, tl.load(X + at, mask=at < 9), mask=at < 9)": [],
    "tl.atomic_add(Y + at * 0, tl.load(X + at))": [],
    "tl.store(Y + at, tl.load(X + at + 1))": [OUTSIDE],
    "tl.store(Y + at, tl.load(X + at, mask=at < 9))": ["uses values that a mask has kept from being loaded"],
    "tl.store(Y + at // 2, tl.load(X + at))": ["stores to one place from two threads"],
    "tl.store(Y + tl.arange(0, 32), tl.load(X + at))": ["stores to one place from two threads"],
    "tl.store(Y + at, tl.load(Y + 63 - at))": ["loads a place to which another thread stores"],
}


def test_the_interpreter_finds_what_makes_a_draft_a_wrong_program(tmp_path):
    (column,) = environments.plan(Settings(triton=("3.6.0",)), "interpret", None).columns
    numpy.arange(64, dtype=numpy.float32).tofile(tmp_path / "data")

    async def audits(server):
        found = {}
        for line in AUDITS:
            launch = launch_of(f"def k(X, Y):\n    at = tl.program_id(0) * 32 + tl.arange(0, 32)\n    {line}", (2,))
            attempt = await server.ask(Try(launch, [Buffer(256, file=str(tmp_path / "data"))] * 2, audit=True))
            found[line] = attempt.tried.audit.faults
        await server.close()
        return found

    with environments.Store(environments.home()).provide(column) as built:
        server = Servers(Settings(), "run", tmp_path, tmp_path).new(built, Platform("interpret", target("sm_90")))
        assert asyncio.run(audits(server)) == AUDITS


def statements(script):
    kernels = (each for each in ast.parse(script.read_text()).body if "triton.jit" in ast.unparse(each)[:12])
    return sum(isinstance(node, ast.stmt) for kernel in kernels for node in ast.walk(kernel)) - 1


@pytest.fixture(scope="module")
def aborted(tmp_path_factory):
    sample = SAMPLES / "triggers" / "test_triggers.py"
    return observe(tmp_path_factory.mktemp("aborted"), sample, ["3.1.0", "3.6.0"], args=["--", "-k", "rescaled"])


def test_an_abort_shrinks_to_a_few_lines_that_need_no_driver(aborted, tmp_path):
    script = tmp_path / "bug.py"
    process = compat("reproduce", aborted.folder, "rescaled", "--triton=3.1.0", "--out", script)
    assert process.returncode == 0, process.stdout + process.stderr
    assert re.search("shows the same failure. (It passes|The kernel compiles) on Triton 3.6.0", process.stdout)
    assert statements(script) <= 6 and len(script.read_text().splitlines()) < 40
    assert inside("3.1.0", script).returncode == -signal.SIGABRT
    assert script.read_text() in script.with_suffix(".md").read_text()


def test_an_abort_under_torch_compile_shrinks_too(tmp_path):
    case = "kernels/test_fused_chunk.py::test_torch_compile[fp16-d128-n150]"
    compat("run", case, "--triton=3.2.0", "--mode=compile", "--arch=H100", cwd=tmp_path)
    process = compat("reproduce", "compat-report", case, "--triton=3.2.0", "--out=bug.py", cwd=tmp_path)
    assert process.returncode == 0 and "shows the same failure" in process.stdout, process.stdout + process.stderr
    assert statements(tmp_path / "bug.py") <= 6


def test_ctrl_c_keeps_the_best_so_far(aborted, tmp_path):
    script = tmp_path / "bug.py"
    command = [*COMMAND, "reproduce", aborted.folder, "rescaled", "--triton=3.1.0", "--out", script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PYTEST_CURRENT_TEST": ""}, **pipes) as process:
        next(line for line in process.stderr if line.startswith("Shrinking"))
        process.send_signal(signal.SIGINT)
        said = process.communicate()[0]
    assert process.returncode == 0 and "It was interrupted" in said and "shows the same failure" in said


def test_wrong_numbers_shrink_to_a_right_program_with_less_data(tmp_path):
    sample = SAMPLES / "shrinking" / "test_noisy.py"
    seen = observe(tmp_path, sample, [OLD, "3.1.0"], "interpret", args=["--anchor=3.1.0"])  # it needs NumPy 1
    process = compat("reproduce", seen.folder, "test_rows", f"--triton={OLD}", "--out", script := tmp_path / "bug.py")
    assert process.returncode == 0, process.stdout + process.stderr
    assert "shows the wrong numbers. It passes on Triton 3.1.0." in process.stdout
    assert (
        '"numpy<2.4"' in script.read_text()
        and "wrong numbers. On Triton" in script.with_suffix(".md").read_text()[:200]
    )
    assert "The interpreter uses no ptxas, so the fault is Triton's." in process.stdout
    assert statements(script) <= 6 and "Sums" not in script.read_text() and "[(1,)]" in script.read_text()
    with numpy.load(script.with_suffix(".inputs.npz")) as inputs:
        assert all(inputs[name].nbytes <= 256 for name in inputs if name != "layout")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("sample", "case", "bad", "good"),
    [
        ("test_disguises.py", "test_kind[plain]", OLD, GPU_TRITON),
        ("test_race.py", "test_moments[True-3]", GPU_TRITON, OLD),
    ],
)
def test_a_miscompiled_kernel_and_a_race_shrink(tmp_path, sample, case, bad, good):
    source = (SAMPLES / "launches" / sample).read_text()
    if "race" in sample:  # the test's own check fails too, as it would in a project
        source += "    torch.testing.assert_close(cross, x.float().T @ y.float(), atol=0.5, rtol=0.01)\n"
    (tmp_path / sample).write_text(source)
    releases = [f"--triton={bad}", f"--triton={good}", "--torch=system"]
    seen = Observed(tmp_path / "compat-report", compat("run", f"{sample}::{case}", *releases, cwd=tmp_path))
    if seen.cell(case, bad).target != "sm_90":
        pytest.skip("these kernels are miscompiled for Hopper")
    script = tmp_path / "bug.py"
    process = compat("reproduce", seen.folder, case, f"--triton={bad}", "--timeout=60", "--out", script)
    print(process.stdout, process.stderr, script.read_text())
    assert process.returncode == 0 and f"It passes on Triton {good}." in process.stdout
    assert "It was shrunk" in process.stdout and "Nothing was cut" not in process.stdout
    assert statements(script) <= 15 and "so the fault is Triton's." in process.stdout
