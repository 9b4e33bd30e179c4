"""Each configuration has its own verdict, and the case has the one that a user would meet."""

import pytest

from support import SAMPLES, observe
from triton_compat.matrix.gpus import visible_gpus

SAMPLE = SAMPLES / "adapters" / "test_tuning.py"
SM_90_SHARED_BYTES = 232448


@pytest.fixture(scope="module")
def tuning(tmp_path_factory):
    return observe(tmp_path_factory.mktemp("tuning"), SAMPLE, ["3.1.0"], args=["-j", "2", "--", "-k", "not six"])


def outcomes(cell):
    return [(kernel.verdict, kernel.skipped) for kernel in cell.kernels]


def test_skipped_configuration_is_a_warning(tuning):
    cell = tuning.cell("test_one_too_large")
    assert (cell.verdict, outcomes(cell)) == ("compiled", [("out-of-resources", True), ("compiled", False)])
    assert cell.kernels[0].shared_bytes > SM_90_SHARED_BYTES > cell.kernels[1].shared_bytes
    assert all(kernel.tuned for kernel in cell.kernels)


def test_nothing_left_to_choose_fails_the_case(tuning):
    assert tuning.cell("test_all_too_large").verdict == "out-of-resources"
    lone = tuning.cell("test_lone_too_large")
    assert (lone.verdict, outcomes(lone)) == ("out-of-resources", [("out-of-resources", False)])


def test_siblings_are_tried_after_one_raises(tuning):
    cell = tuning.cell("test_first_raises")
    assert (cell.verdict, cell.failure.config["N"]) == ("compile-error", 48)
    assert outcomes(cell) == [("compile-error", False), ("out-of-resources", True), ("compiled", False)]


def test_siblings_are_tried_after_one_aborts(tuning):
    cell = tuning.cell("test_first_aborts")
    assert (cell.verdict, cell.failure.stage, cell.failure.config["num_warps"]) == ("crash", "llir", 8)
    assert outcomes(cell) == [("crash", False), ("compiled", False)]
    assert "UNREACHABLE" in cell.kernels[0].failure.message


def test_pruned_configuration_is_not_tried(tuning):
    cell = tuning.cell("test_pruned")
    assert (cell.verdict, [kernel.config["N"] for kernel in cell.kernels]) == ("compiled", [64, 32])


def test_each_release_skips_what_its_autotuner_does(tuning, tmp_path):
    old = observe(tmp_path, SAMPLE, ["2.1.0"], args=["--", "-k", "static_assert"]).cell("test_static_assert")
    new = tuning.cell("test_static_assert")
    assert (old.verdict, outcomes(old)) == ("compile-error", [("compile-error", False), ("compiled", False)])
    assert (new.verdict, outcomes(new)) == ("compiled", [("compile-error", True), ("compiled", False)])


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
    assert (cell.verdict, outcomes(cell)) == ("passed", [("out-of-resources", True), ("compiled", False)])
    assert cell.kernels[0].shared_bytes > SM_90_SHARED_BYTES
    # Failures are in no cache, so these two fork from a process that holds a CUDA context.
    cell = seen.cell("test_first_raises")
    assert cell.verdict == "compile-error"
    assert sorted(outcomes(cell)) == [("compile-error", False), ("compiled", False), ("out-of-resources", True)]
    assert seen.cell("test_static_assert").verdict == "passed"
    assert outcomes(seen.cell("test_saved_results")) == [("compiled", False)] * 2


@pytest.mark.gpu
def test_a_configuration_that_aborts_does_not_cost_the_worker(tmp_path):
    if visible_gpus()[0].arch != "sm_90":
        pytest.skip("Triton 3.2.0 aborts on this kernel only for Hopper")
    source = """
        import pytest
        from triton_compat.kernels import fused_chunk, inputs, lightning

        ran = []

        @pytest.mark.parametrize("length", [150, 256])
        def test_aborts(length):
            ran.append(length)
            try:
                fused_chunk.fused_chunk_attention(*inputs.qkv(0, "fp16", 64, length))[0].sum().backward()
            except Exception:
                pass

        def test_in_the_same_process():
            assert ran == [150, 256]
            lightning.lightning_attention(*inputs.qkv(0, "fp16", 32, 64), inputs.slopes())
    """
    run = observe(tmp_path, source, ["3.2.0"], "gpu", args=["-j", "1", "--fresh"])
    for length in (150, 256):
        cell = run.cell(f"test_aborts[{length}]")
        assert (cell.verdict, cell.failure.stage) == ("crash", "llir")
        assert "Failed to emit transfer" in cell.failure.message
        assert "Failed to emit transfer" in (run.folder / cell.log).read_text()
        assert cell.failure.source.file == "kernels/fused_chunk.py"
    assert run.cell("test_in_the_same_process").verdict == "passed"


@pytest.mark.gpu
def test_the_faster_configuration_is_chosen_beside_other_workers(tmp_path):
    source = """
        import pytest, torch, triton
        import triton.language as tl

        @pytest.mark.parametrize("repeat", range(4))
        @pytest.mark.parametrize("steps", [(32_000, 8000, 16_000), (800_000, 200_000, 400_000)])
        def test_choice(compare, steps, repeat):
            @triton.autotune([triton.Config({"STEPS": each}) for each in steps], key=[])
            @triton.jit
            def halve(X, Y, STEPS: tl.constexpr):
                x = tl.load(X + tl.arange(0, 128))
                y = x
                for _ in range(STEPS):
                    y = y * 0.5 + x * 0.5
                tl.store(Y + tl.arange(0, 128), y)

            def kernel(x):
                y = torch.empty_like(x)
                halve[(1,)](x, y)
                return y

            compare(kernel, lambda x: x, torch.randn(128, device="cuda"))
            assert [config.kwargs["STEPS"] for config in halve.cache.values()] == [min(steps)]
    """
    run = observe(tmp_path, source, mode="gpu", args=["-j", "4"])
    assert [cell.verdict for cell in run.results.results] == ["passed"] * 8
