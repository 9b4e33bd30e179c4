"""Every test runs every time, and only what an edit changed is compiled. One release of each generation."""

import runpy
import time
from types import SimpleNamespace

import pytest

from support import ROOT, SAMPLES, observe, write

RELEASES = ["2.0.0", "2.1.0", "2.3.1", "3.9.0"]
KERNELS = """
import torch, triton, triton.language as tl

BLOCK = {block}

@triton.jit
def edited(X):
    tl.store(X, {value})

@triton.jit
def below(X, N: tl.constexpr):
    tl.store(X + tl.arange(0, N), 2)

@triton.jit
def offsets(X, N: tl.constexpr = BLOCK):
    return X + tl.arange(0, N)

@triton.jit
def by_default(X):
    tl.store(offsets(X), 2)

def test_edited(): edited[(1,)](torch.ones(8, dtype=torch.int32, device="cuda"))
def test_below(): below[(1,)](torch.ones(8, dtype=torch.int32, device="cuda"), N=8)
def test_default(): by_default[(1,)](torch.ones(8, dtype=torch.int32, device="cuda"))
"""
CONFTEST = """
import sys

def tell(event, arguments):
    if event == "open" and ".cubin" in str(arguments[0]) and "w" in str(arguments[1]):
        print("a binary is written")

sys.addaudithook(tell)
"""
REPLAYED = "the same IR failed before"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = tmp_path_factory.mktemp("prójèct")
    triggers = (SAMPLES / "triggers" / "test_triggers.py").read_text()

    def run(lines_above, block, *args):
        kernels = KERNELS.format(block=block, value=time.time_ns() % 2**30)
        sources = {"test_kernels.py": kernels, "test_triggers.py": triggers}
        write(project, {"conftest.py": CONFTEST} | {name: "#\n" * lines_above + text for name, text in sources.items()})
        chosen = ["--", "-k", "test_kernels or rescaled or early_return"]
        return observe(tmp_path_factory.mktemp("run"), project, RELEASES, args=[*args, *chosen])

    return run(0, 8, "--fresh"), run(10, 6)


def log(run, name, release):
    cell = run.cell(name, release)
    return (run.folder / cell.log).read_text() if cell.log else ""


@pytest.mark.parametrize("release", RELEASES)
def test_only_the_edited_kernel_is_compiled(runs, release):
    _, after = runs
    assert [after.cell(name, release).verdict for name in ("test_edited", "test_below")] == ["compiled"] * 2
    assert "a binary is written" in log(after, "test_edited", release)
    assert "a binary is written" not in log(after, "test_below", release)


@pytest.mark.parametrize("release", RELEASES[1:])  # 2.0.0 gives a function that a kernel calls no defaults
def test_a_global_that_is_a_default_is_compiled_again(runs, release):
    assert [run.cell("test_default", release).verdict for run in runs] == ["compiled", "compile-error"]


@pytest.mark.parametrize(
    ("name", "release", "verdict"),
    [
        ("test_rescaled_scores_eight_warps", "2.0.0", "crash"),
        ("test_rescaled_scores_eight_warps", "2.3.1", "crash"),
    ],
)
def test_a_failure_is_replayed_at_its_new_line(runs, name, release, verdict):
    before, after = (run.cell(name, release) for run in runs)
    assert [REPLAYED in log(run, name, release) for run in runs] == [False, True]
    assert (before.verdict, after.verdict) == (verdict, verdict)
    same = ("cause", "stage", "message", "group", "kernel")
    assert [getattr(after.failure, field) for field in same] == [getattr(before.failure, field) for field in same]
    assert after.failure.source.text == before.failure.source.text
    assert after.failure.source.line == before.failure.source.line + 10


@pytest.mark.parametrize("release", ["2.0.0", "2.1.0"])
def test_a_failure_whose_line_cannot_be_moved_is_compiled_again(runs, release):
    before, after = (run.cell("test_early_return_inside_loop", release).failure for run in runs)
    assert REPLAYED not in log(runs[1], "test_early_return_inside_loop", release)
    assert (after.cause, after.source.line) == ("scf-control-flow", before.source.line + 10)
    assert after.source.text == before.source.text != ""


def test_locations_are_no_part_of_the_key_unless_an_assert_prints_them():
    # By its path, because its package imports torch.
    locations = SimpleNamespace(**runpy.run_path(ROOT / "harness/adapters/cache/locations.py"))
    ir = '#loc1 = loc("/\\C3\\A9/k.py":{0}:4)\n#loc2 = loc("/\\C3\\A9/k.py":{0}:41)'
    assert locations.without(ir.format(3)) == locations.without(ir.format(30))
    assert locations.without(f"tt.assert %0 {ir}".format(3)) != locations.without(f"tt.assert %0 {ir}".format(30))
    before, now = (locations.spelt(ir.format(line)) for line in (3, 30))
    said = "/é/k.py:3:41: error\n/é/k.py:3:45: other\n"
    assert locations.move(said, before, now) == "/é/k.py:30:41: error\n/é/k.py:3:45: other\n"


UNCHANGED = """
import torch, triton, triton.language as tl
from test_triggers import test_rescaled_scores_eight_warps

@triton.autotune([triton.Config({{"N": 4}}), triton.Config({{"N": 8}})], key=[])
@triton.jit
def tuned(X, N: tl.constexpr):
    tl.store(X + tl.arange(0, N), {value})

def test_tuned():
    open("../ran", "a").write("x")
    tuned[(1,)](torch.ones(8, dtype=torch.int32, device="cuda"))
"""


def test_an_unchanged_run_runs_every_test_and_compiles_nothing(tmp_path):
    sources = {"test_triggers.py": (SAMPLES / "triggers" / "test_triggers.py").read_text()}
    project = write(tmp_path / "project", sources | {"test_same.py": UNCHANGED.format(value=time.time_ns() % 2**30)})
    releases = ["2.3.1", "3.9.0"]

    def compiled(*args):
        run = observe(project, project / "test_same.py", releases, args=args)
        cells = run.results.results
        kernels = [kernel.name for cell in cells for kernel in cell.kernels if kernel.compile_seconds is not None]
        return [cell.verdict for cell in cells], kernels, log(run, "test_rescaled_scores_eight_warps", "2.3.1")

    verdicts, kernels, abort = compiled("--fresh")
    assert (sorted(verdicts), kernels.count("tuned"), REPLAYED in abort) == (["compiled"] * 3 + ["crash"], 4, False)
    again, kernels, abort = compiled()
    assert (again, kernels, REPLAYED in abort) == (verdicts, [], True)
    assert (tmp_path / "ran").read_text() == "x" * 4
