"""From a failure to a fix: `workaround`, the names that a release lacks, and the causes that people report."""

import re
import shutil

import pytest

from support import GPU_TRITON, SAMPLES, Observed, compat


def run(folder, sample, *options):
    """In a copy, so that the sample is a project of its own."""
    shutil.copy(SAMPLES / sample, folder)
    (folder / "pytest.ini").touch()
    return Observed(folder / "compat-report", compat("run", *options, cwd=folder))


def workaround(folder, case, triton):
    before = {path: path.read_bytes() for path in folder.glob("*.py")}
    process = compat("workaround", "compat-report", case, "--triton", triton, cwd=folder)
    assert {path: path.read_bytes() for path in before} == before
    return process


def test_an_abort_with_eight_warps(tmp_path):
    sample = "causes/reported/test_eight_warps.py"
    seen = run(tmp_path, sample, "test_eight_warps.py", "--triton=3.2.0", "--mode=compile", "--arch=H100")
    (failed, *_) = [cell for cell in seen.results.results if cell.failure]
    assert failed.failure.cause == "layout-assert"
    process = workaround(tmp_path, failed.case, "3.2.0")
    assert process.returncode == 0, process.stdout + process.stderr
    answer = process.stdout.partition("Workaround:")[2]
    assert "test_eight_warps.py:" in answer and "configurations of carried_state that have num_warps=8" in answer
    assert "Nothing ran on a GPU" in answer


def test_the_built_in_kernels_abort_is_mended_in_the_forward_and_the_backward_pass(tmp_path):
    case = "kernels/test_fused_chunk.py::test_eager[fp16-d128-n150]"
    compat("run", case, "--triton=3.2.0", "--mode=compile", "--arch=H100", cwd=tmp_path)
    process = workaround(tmp_path, "fused_chunk_forward", "3.2.0")
    assert process.returncode == 0, process.stdout + process.stderr
    answer = process.stdout.partition("Workaround:")[2]
    assert "fused_chunk_forward" in answer and "fused_chunk_backward" in answer


@pytest.fixture(scope="module")
def fixable(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fixable")
    run(folder, "workarounds/test_fixable.py", "test_fixable.py", "--triton=3.6.0", "--mode=compile", "--arch=sm_86")
    return folder


def test_a_smaller_block_where_the_grid_follows(fixable):
    answer = workaround(fixable, "test_grid_follows", "3.6.0").stdout.partition("Workaround:")[2]
    assert re.search(r"launch \w+ with BLOCK\w*=\d+", answer), answer


def test_a_configuration_is_dropped_and_a_second_kernel_gets_fewer_stages(fixable):
    answer = workaround(fixable, "test_two_kernels", "3.6.0").stdout.partition("Workaround:")[2]
    assert "small_only" in answer and "num_stages" in answer
    assert "Cost: against its binary without the change, pipelined has" in answer


def test_no_launch_option_cures_a_missing_name(fixable):
    process = workaround(fixable, "test_missing_name", "3.6.0")
    assert process.returncode == 1 and "No workaround was found" in process.stdout


@pytest.mark.parametrize("in_a_project", [True, False])
def test_one_run_lists_every_use_of_a_removed_name(tmp_path, in_a_project):
    options = ["--script", "train_step.py --width 64", "--triton=3.6.0", "--triton=3.9.0", "--mode=compile"]
    shutil.copy(SAMPLES / "scripts" / "train_step.py", tmp_path)
    if in_a_project:
        (tmp_path / "pytest.ini").touch()
    first, again = (compat("run", *options, cwd=tmp_path) for _ in range(2))
    seen = Observed(tmp_path / "compat-report", again)
    assert [seen.cell("train_step.py --width 64", each).verdict for each in ("3.6.0", "3.9.0")] == [
        "compiled",
        "compile-error",
    ]
    summary = (seen.folder / "summary.md").read_text().replace("\\", "")
    for said in (first.stdout, again.stdout, summary):
        assert all(f"train_step.py:{line}" in said for line in (12, 13, 18)), said
        assert "make_tensor_descriptor" in said


@pytest.mark.parametrize(
    ("name", "triton", "arch", "cause", "said"),
    [
        ("turing_half", "3.3.1", "T4", "unsupported-target", "Unsupported conversion from f16 to f16"),
        ("turing_map_at", "3.2.0", "T4", "unsupported-target", "float32 or bf16"),
        ("specialise", "3.6.0", "sm_120", "pass-failure", "warp_specialize=True"),
        ("tanh", "3.1.0", "H100", "missing-api", "libdevice.tanh"),
        ("new_cards", "3.5.1", "GB10", "unsupported-target", "sm_121a"),
    ],
)
def test_a_reported_failure_has_its_cause(tmp_path, name, triton, arch, cause, said):
    options = [f"test_{name}.py", f"--triton={triton}", "--mode=compile", f"--arch={arch}"]
    seen = run(tmp_path, f"causes/reported/test_{name}.py", *options)
    failures = [cell.failure for cell in seen.results.results if cell.failure]
    assert {failure.cause for failure in failures} == {cause}
    assert said in " ".join(f"{failure.message} {failure.advice}" for failure in failures)


def test_shared_memory_that_jumps_and_still_fits_is_a_warning(tmp_path):
    options = ["test_tf32x3.py", "--triton=3.7.1", "--triton=3.8.0", "--mode=compile", "--arch=H100", "--cases=2"]
    seen = run(tmp_path, "causes/reported/test_tf32x3.py", *options)
    assert any("shared memory" in jump and "to 3.8.0" in jump for jump in seen.results.jumps)
    assert seen.results.jumps[0] in (seen.folder / "index.html").read_text()


@pytest.mark.gpu
def test_a_configuration_that_faults_is_dropped(tmp_path):
    run(tmp_path, "workarounds/test_faulting.py", "test_faulting.py", f"--triton={GPU_TRITON}", "--torch=system")
    process = workaround(tmp_path, "test_fault", GPU_TRITON)
    assert process.returncode == 0, process.stdout + process.stderr
    assert re.search(r"drop the autotune configurations .*=64\b", process.stdout.partition("Workaround:")[2])
    assert "passed twice" in process.stdout
