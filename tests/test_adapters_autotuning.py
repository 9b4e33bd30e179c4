"""Each configuration has its own verdict, and the case has the one that a user would meet."""

import pytest

from support import SAMPLES, observe

SAMPLE = SAMPLES / "adapters" / "test_tuning.py"
SM_90_SHARED_BYTES = 232448


@pytest.fixture(scope="module")
def tuning(tmp_path_factory):
    return observe(tmp_path_factory.mktemp("tuning"), SAMPLE, ["3.1.0"], args=["-j", "2", "--", "-k", "not six"])


def fates(cell):
    return [(kernel.verdict, kernel.skipped) for kernel in cell.kernels]


def test_skipped_configuration_is_a_warning(tuning):
    cell = tuning.cell("test_one_too_large")
    assert (cell.verdict, fates(cell)) == ("compiled", [("out-of-resources", True), ("compiled", False)])
    assert cell.kernels[0].shared_bytes > SM_90_SHARED_BYTES > cell.kernels[1].shared_bytes
    assert all(kernel.tuned for kernel in cell.kernels)


def test_nothing_left_to_choose_fails_the_case(tuning):
    assert tuning.cell("test_all_too_large").verdict == "out-of-resources"
    lone = tuning.cell("test_lone_too_large")
    assert (lone.verdict, fates(lone)) == ("out-of-resources", [("out-of-resources", False)])


def test_siblings_are_tried_after_one_raises(tuning):
    cell = tuning.cell("test_first_raises")
    assert (cell.verdict, cell.failure.config["N"]) == ("compile-error", 48)
    assert fates(cell) == [("compile-error", False), ("out-of-resources", True), ("compiled", False)]


def test_siblings_are_tried_after_one_aborts(tuning):
    cell = tuning.cell("test_first_aborts")
    assert (cell.verdict, cell.failure.stage, cell.failure.config["num_warps"]) == ("crash", "llir", 8)
    assert fates(cell) == [("crash", False), ("compiled", False)]
    assert "UNREACHABLE" in cell.kernels[0].failure.message


def test_pruned_configuration_is_not_tried(tuning):
    cell = tuning.cell("test_pruned")
    assert (cell.verdict, [kernel.config["N"] for kernel in cell.kernels]) == ("compiled", [64, 32])


def test_each_release_skips_what_its_autotuner_does(tuning, tmp_path):
    old = observe(tmp_path, SAMPLE, ["2.1.0"], args=["--", "-k", "static_assert"]).cell("test_static_assert")
    new = tuning.cell("test_static_assert")
    assert (old.verdict, fates(old)) == ("compile-error", [("compile-error", False), ("compiled", False)])
    assert (new.verdict, fates(new)) == ("compiled", [("compile-error", True), ("compiled", False)])


def test_sample_is_stable_and_saved_results_hide_nothing(tmp_path):
    seen = observe(tmp_path, SAMPLE, ["3.9.0"], args=["--configs", "2", "--", "-k", "six or saved"])

    sampled = seen.cell("test_six")
    assert (sampled.verdict, [kernel.config["BLOCK"] for kernel in sampled.kernels]) == ("partial", [8, 64])
    assert any("2 of the 6" in note for note in sampled.notes)
    # Nothing in the sample is valid, which must not fail a kernel that has a valid configuration.
    rescued = seen.cell("test_only_one_of_six_is_valid")
    assert (rescued.verdict, rescued.kernels[-1].config["BLOCK"]) == ("partial", 2)
    assert seen.cell("test_saved_results").verdict == "compiled"


@pytest.mark.gpu
def test_tuning_on_a_gpu(tmp_path):
    selection = "one_too_large or first_raises or static_assert or saved"
    seen = observe(tmp_path, SAMPLE, mode="gpu", args=["--", "-k", selection])

    cell = seen.cell("test_one_too_large")
    assert (cell.verdict, fates(cell)) == ("passed", [("out-of-resources", True), ("compiled", False)])
    assert cell.kernels[0].shared_bytes > SM_90_SHARED_BYTES
    # Failures are in no cache, so these two fork from a process that holds a CUDA context.
    cell = seen.cell("test_first_raises")
    assert cell.verdict == "compile-error"
    assert sorted(fates(cell)) == [("compile-error", False), ("compiled", False), ("out-of-resources", True)]
    assert seen.cell("test_static_assert").verdict == "passed"
    assert fates(seen.cell("test_saved_results")) == [("compiled", False)] * 2
