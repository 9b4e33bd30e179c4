"""Real Triton kernels through `compare`, in real runs: under the interpreter, and on a GPU."""

import numpy as np
import pytest

from support import GPU_TRITON, SAMPLES, compat, observe
from triton_compat.reports.folder import load

KERNELS = SAMPLES / "numbers" / "test_kernels.py"


@pytest.fixture(scope="module", params=["interpret", pytest.param("gpu", marks=pytest.mark.gpu)])
def run(request, tmp_path_factory):
    return observe(tmp_path_factory.mktemp("numbers"), KERNELS, mode=request.param)


def by_name(cell):
    return {output.name: output for output in cell.outputs}


def test_a_right_kernel_has_its_figures_and_a_small_sample(run):
    cell = run.cell("test_right")
    assert cell.verdict == "passed"
    assert list(by_name(cell)) == ["y", "grad x"]
    for output in cell.outputs:
        assert 0 < output.error < output.allowed < 1e-4
        assert (output.dtype, output.shape, output.sequence_length) == ("float32", [1000], 1000)
        assert (output.noise, output.nans, output.unwritten, output.share_outside) == (0, 0, 0, 0)
        ours, theirs = np.load(run.folder / output.saved, allow_pickle=False)
        assert np.allclose(ours, theirs)
        assert (run.folder / output.saved).stat().st_size <= 4096


@pytest.mark.parametrize(("case", "name"), [("test_unwritten_forward", "out"), ("test_unwritten_backward", "grad x")])
def test_an_unwritten_tail_is_counted(run, case, name):
    cell = run.cell(case)
    assert cell.verdict == "wrong"
    assert by_name(cell)[name].unwritten == 488
    assert "488 of 1000 elements left unwritten" in cell.failure.message


@pytest.mark.parametrize(
    ("case", "verdict"),
    [("test_flaky", "flaky"), ("test_reference_raises", "error"), ("test_two_comparisons", "wrong")],
)
def test_verdicts(run, case, verdict):
    assert run.cell(case).verdict == verdict


def test_each_configuration_runs_with_its_pre_hook(run):
    cell = run.cell("test_configurations")
    assert cell.verdict == "passed"
    assert {kernel.config["BLOCK"]: kernel.verdict for kernel in cell.kernels} == {32: "passed", 64: "passed"}
    assert [bool(output.saved) for output in cell.outputs] == [True, False, False]
    assert 0 < cell.outputs[0].noise < 1e-5


def test_a_wrong_configuration_fails_the_case(run):
    cell = run.cell("test_wrong_configuration")
    assert cell.verdict == "wrong"
    assert {kernel.config["BLOCK"]: kernel.verdict for kernel in cell.kernels} == {64: "passed", 48: "wrong"}
    assert (cell.failure.kernel, cell.failure.config["BLOCK"]) == ("add_rows", 48)


def test_a_right_kernel_is_not_blamed_for_what_another_did_while_its_configurations_were_forced(run):
    cell = run.cell("test_right_kernel_after_a_wrong_one")
    assert cell.verdict == "wrong" and any("double" in (output.config or "") for output in cell.outputs)
    assert "double" not in [cell.failure.kernel, *(each.name for each in cell.failed_kernels)]


def test_a_tests_own_checks_are_recorded_on_a_gpu_and_decide_nothing(run):
    cell = run.cell("test_own_checks")
    assert cell.verdict == "passed"
    if cell.mode == "interpret":
        assert not cell.outputs
        return
    told = [(output.name, output.within, output.error <= output.allowed) for output in cell.outputs]
    assert told == [
        ("assert_close 1", True, True),
        ("allclose 2", True, True),
        ("allclose 3", False, False),
        ("assert_close 4", False, False),
    ]
    assert len({output.digest for output in cell.outputs}) == 1  # the kernel's, in whichever place it was passed


def test_only_a_gpu_is_timed(run):
    cell = run.cell("test_right")
    assert [timing.name for timing in cell.timings] == (["forward", "backward"] if cell.mode == "gpu" else [])


def test_drift_between_releases_and_from_another_anchor(tmp_path):
    args, env = ["--", "-k", "right or moves"], {"MOVED_ON": "3.9.0"}
    run = observe(tmp_path, KERNELS, ["3.6.0", "3.9.0"], "interpret", args=args, env=env)
    assert [output.identical for output in run.cell("test_right", "3.9.0").outputs] == [True, True]
    assert [run.cell("test_moves", version).verdict for version in ("3.6.0", "3.9.0")] == ["passed", "drifted"]
    assert run.cell("test_moves", "3.9.0").outputs[0].drift == pytest.approx(2e-4, rel=0.01)

    assert compat("report", run.folder, "--out", tmp_path / "again", "--anchor", "3.9").returncode == 0
    drifted = [result.cell for result in load(tmp_path / "again").results if result.verdict == "drifted"]
    assert drifted == [run.cell("test_moves", "3.6.0").cell]


def test_compile_mode_reaches_the_backward_kernel_and_has_no_numbers(tmp_path):
    run = observe(tmp_path, KERNELS, args=["--", "-k", "unwritten_backward or reference_raises"])
    assert [(result.verdict, result.outputs) for result in run.results.results] == [("compiled", [])] * 2


@pytest.mark.gpu
def test_a_tests_own_checks_drift_from_a_baseline(tmp_path):
    only = ["--", "-k", "own_checks"]
    before = observe(tmp_path, KERNELS, mode="gpu", args=only).folder.rename(tmp_path / "before")
    after = observe(tmp_path, KERNELS, mode="gpu", args=["--baseline", before, *only], env={"MOVED_ON": GPU_TRITON})
    assert after.cell("test_own_checks").verdict == "drifted"


@pytest.mark.gpu
def test_times_are_the_gpus_and_not_the_hosts(tmp_path):
    run = observe(tmp_path, SAMPLES / "numbers" / "test_on_gpu.py", mode="gpu")
    assert [result.verdict for result in run.results.results] == ["passed"] * 3
    (small,), (large,) = run.cell("test_slow_host").timings, run.cell("test_large").timings
    assert 0 < small.seconds < large.seconds < 0.002
    assert [timing.name for timing in run.cell("test_compiled").timings] == ["forward", "backward"]
