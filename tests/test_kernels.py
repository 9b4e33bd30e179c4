"""The built-in kernels are right, and faults planted in them are caught."""

import pytest

from support import SAMPLES, inside, observe

FAULTS = {
    "test_mask_that_shows_the_next_key": "wrong-numbers",
    "test_mask_that_shows_keys_past_the_end": "wrong-numbers",
    "test_mask_that_ignores_the_stripes": "wrong-numbers",
    "test_missed_rescale": "wrong-numbers",
    "test_unwritten_tail": "unwritten-output",
    "test_unwritten_tail_of_a_gradient": "unwritten-output",
    "test_fp16_accumulator_over_a_long_sequence": "wrong-numbers",
}


@pytest.fixture(scope="module", params=["interpret", pytest.param("gpu", marks=pytest.mark.gpu)])
def observed(request, tmp_path_factory):
    args = ["--no-compare-launches"] if request.param == "interpret" else []  # a reference decides each case
    return observe(tmp_path_factory.mktemp(request.param), SAMPLES / "kernels", mode=request.param, args=args)


@pytest.mark.parametrize(("family", "tensors"), [("flash", 4), ("lightning", 4), ("ring", 4), ("fused_chunk", 6)])
def test_every_configuration_is_right(observed, family, tensors):
    cell = observed.cell(f"test_{family}")
    assert cell.verdict == "passed", cell.failure or cell.notes
    assert len({output.name for output in cell.outputs}) == tensors
    assert sum(kernel.tuned for kernel in cell.kernels) >= 2


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(observed, fault):
    cell = observed.cell(fault)
    assert (cell.verdict, cell.failure and cell.failure.cause) == ("wrong", FAULTS[fault])


def test_a_fault_in_bf16_is_caught_only_on_a_gpu(observed):
    cell = observed.cell("test_bf16_accumulator_in_an_fp16_kernel")
    assert cell.verdict == {"gpu": "wrong", "interpret": "untested"}[cell.mode]


def test_biases_odd_layouts_and_bad_arguments():
    process = inside("3.6.0", SAMPLES / "kernels" / "arguments.py", env={"TRITON_INTERPRET": "1"})
    assert process.returncode == 0, process.stderr
