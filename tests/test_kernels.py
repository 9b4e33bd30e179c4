"""The built-in kernels are right, and faults planted in them are caught."""

import pytest

from support import SAMPLES, inside, observe

PLANTED = SAMPLES / "kernels" / "test_planted.py"
FAULTS = {
    "test_mask_that_shows_the_next_key": "wrong-numbers",
    "test_mask_that_shows_keys_past_the_end": "wrong-numbers",
    "test_mask_that_ignores_the_stripes": "wrong-numbers",
    "test_missed_rescale": "wrong-numbers",
    "test_unwritten_tail": "unwritten-output",
    "test_unwritten_tail_of_a_gradient": "unwritten-output",
    "test_fp16_accumulator_over_a_long_sequence": "wrong-numbers",
}
BF16_FAULT = "test_bf16_accumulator_in_an_fp16_kernel"
GRADIENTS = {"grad q", "grad k", "grad v"}
RIGHT = {
    "kernels/test_flash.py::test_eager[causal-fp16-d64-n150]": {"out", *GRADIENTS},
    "kernels/test_lightning.py::test_eager[fp16-d32-n150]": {"out", *GRADIENTS},
    "kernels/test_ring.py::test_eager[causal-fp16-d64-n240-r3]": {"out", *GRADIENTS},
    "kernels/test_fused_chunk.py::test_eager[fp16-d128-n150]": {"out", "final_state", "grad initial_state", *GRADIENTS},
}


def causes(observed):
    cells = observed.results.results
    return {cell.case.partition("::")[2]: (cell.verdict, cell.failure and cell.failure.cause) for cell in cells}


def assert_right(observed):
    for case, names in RIGHT.items():
        cell = observed.cell(case)
        assert cell.verdict == "passed", cell.failure or cell.notes
        assert {output.name for output in cell.outputs} == names
        assert len({str(kernel.config) for kernel in cell.kernels if kernel.tuned}) >= 2


def test_each_family_is_right_in_the_interpreter(tmp_path):
    assert_right(observe(tmp_path, None, mode="interpret", args=list(RIGHT)))


@pytest.mark.gpu
def test_each_family_is_right_on_a_gpu(tmp_path):
    assert_right(observe(tmp_path, None, mode="gpu", args=list(RIGHT)))


def test_planted_faults_are_caught_in_the_interpreter(tmp_path):
    observed = observe(tmp_path, PLANTED, mode="interpret")
    expected = {name: ("wrong", cause) for name, cause in FAULTS.items()}
    assert causes(observed) == {**expected, BF16_FAULT: ("untested", None)}


@pytest.mark.gpu
def test_planted_faults_are_caught_on_a_gpu(tmp_path):
    observed = observe(tmp_path, PLANTED, mode="gpu")
    expected = {name: ("wrong", cause) for name, cause in FAULTS.items()}
    assert causes(observed) == {**expected, BF16_FAULT: ("wrong", "wrong-numbers")}


def test_biases_odd_layouts_and_bad_arguments():
    script = SAMPLES / "kernels" / "arguments.py"
    process = inside("3.6.0", script, env={"TRITON_INTERPRET": "1"})
    assert process.returncode == 0, process.stderr
