"""Unchanged tests, written for a GPU, on a machine without one."""

import json
import re

import pytest

from support import SAMPLES, inside, observe, write

SUITE = SAMPLES / "standins"
DEVICE_TESTS, VALUE_TESTS = (
    re.findall(r"^def (test_\w+)", (SUITE / name).read_text(), re.MULTILINE)
    for name in ("test_device.py", "test_values.py")
)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return observe(tmp_path_factory.mktemp("standins"), SUITE)


def kernels(cell):
    return {(kernel.name, kernel.signature, kernel.config["BLOCK"]) for kernel in cell.kernels}


@pytest.mark.parametrize("name", DEVICE_TESTS)
def test_device_is_stood_in_for(compiled, name):
    cell = compiled.cell(name)
    assert (cell.verdict, cell.failure, cell.notes) == ("compiled", None, [])


@pytest.mark.parametrize("name", VALUE_TESTS)
def test_verdict_is_the_one_in_the_name(compiled, name):
    cell = compiled.cell(name)
    assert cell.verdict == name.split("_")[1], (cell.failure, cell.notes)


def test_backward_kernels_are_reached_past_the_checks(compiled):
    assert kernels(compiled.cell("test_compiled_past_every_kind_of_check")) == {
        ("forward_kernel", "*fp32, *fp32, i32", 128),
        ("backward_kernel", "*fp32, *fp32, i32", 128),
    }


@pytest.mark.parametrize("name", ["test_autocast_gives_cudas_dtypes", "test_custom_fwd_casts"])
def test_autocast_reaches_the_half_precision_kernel(compiled, name):
    assert kernels(compiled.cell(name)) == {("forward_kernel", "*fp16, *fp16, i32", 128)}


def test_partial_names_the_read_and_the_kernels_reached(compiled):
    cell = compiled.cell("test_partial_when_a_result_sizes_a_buffer")
    assert '`launch(backward_kernel, torch.zeros(count * 32, device="cuda"))` (test_values.py:' in cell.notes[0]
    assert {kernel.name for kernel in cell.kernels} == {"forward_kernel", "backward_kernel"}


def test_old_triton_and_old_gpu(tmp_path):
    """`torch.optim` imports Dynamo, which wants parts that Triton 2.x lacks. The library asks for the capability."""
    observed = observe(tmp_path, SUITE / "test_device.py", ["2.1.0"], arch=["sm_75"], args=["--", "-k", "modules_move"])
    cell = observed.cell("test_modules_move")
    assert cell.verdict == "compiled"
    assert {(kernel.name, kernel.config["BLOCK"]) for kernel in cell.kernels} == {
        ("forward_kernel", 32),
        ("backward_kernel", 32),
    }


def test_interpreter_computes_values_and_checks_count(tmp_path):
    expected = {
        "test_tensors_say_where_they_are": "passed",
        "test_autocast_gives_cudas_dtypes": "passed",
        "test_strided_tensors_keep_their_values": "passed",
        "test_compiled_past_every_kind_of_check": "passed",
        "test_compiled_when_a_check_was_meant_to_fail": "passed",
        "test_compiled_with_a_check_on_a_gradient_that_torch_derived": "wrong",
        "test_compiled_with_a_check_on_memory": "untested",
    }
    observed = observe(tmp_path, SUITE, mode="interpret", args=["--", "-k", " or ".join(expected)])
    assert {name: observed.cell(name).verdict for name in expected} == expected


def test_skipped_arithmetic_keeps_shapes_dtypes_and_strides():
    process = inside("3.6.0", SUITE / "compare_shortcuts.py")
    assert process.returncode == 0, process.stderr
    report = json.loads(process.stdout)
    assert report["different"] == []
    assert report["skipped"] > report["compared"] / 2


@pytest.mark.gpu
def test_a_real_gpu_gives_the_answers_that_the_stand_ins_give(tmp_path):
    observed = observe(tmp_path, SUITE / "test_device.py", mode="gpu")
    assert {name: observed.cell(name).failure for name in DEVICE_TESTS} == dict.fromkeys(DEVICE_TESTS)
    assert {observed.cell(name).verdict for name in DEVICE_TESTS} == {"passed"}


def test_a_bool_that_is_compared_by_identity_is_a_real_one(compiled):
    cells = [cell for cell in compiled.results.results if cell.case.startswith("test_identity.py::")]
    assert {cell.case.partition("::")[2].split("_")[1]: cell.verdict for cell in cells} == {
        "compiled": "compiled",
        "partial": "partial",
    }


@pytest.fixture(scope="module")
def passed_over(tmp_path_factory):
    message = """
        import os, threading, torch, triton, triton.language as tl

        @triton.jit
        def fill(X):
            tl.store(X, 2.0)

        def test_it():
            fill[(1,)](x := torch.ones(500_000, device="cuda"))
            wrong = (x != 2).sum().item()
            fine = wrong == 0
            if not fine and wrong >= 1:
                lines = [f'{x[index]}' for index in range(min(5, wrong))]
                raise AssertionError(lines)
            fill[(1,)](x.half())
    """
    division = """
        import torch, triton, triton.language as tl

        @triton.jit
        def fill(X):
            tl.store(X, 2.0)

        def time():
            return triton.testing.do_bench(lambda: fill[(1,)](torch.ones(1, device="cuda")))

        def test_uncaught():
            with torch.no_grad():
                print([1 / time() for _ in range(20)])

        def test_caught():
            try:
                1 / time()
            except ZeroDivisionError:
                fill[(1,)](torch.ones(1, device="cuda").half())
    """
    folder = write(tmp_path_factory.mktemp("passed_over"), {"test_message.py": message, "test_division.py": division})
    return observe(folder, folder)


def test_a_check_with_a_long_message_is_passed_over_in_a_module_that_imports_what_a_fork_changes(passed_over):
    assert passed_over.cell("test_it").verdict == "compiled"


def test_dividing_by_a_time_steers_nothing_unless_the_error_is_caught(passed_over):
    assert [passed_over.cell(f"test_{name}").verdict for name in ("uncaught", "caught")] == ["compiled", "partial"]
