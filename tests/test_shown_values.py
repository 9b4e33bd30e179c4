"""A value that is only shown leaves a cell `compiled`. One that steers, by whatever detour, never does."""

import re
import shutil
import subprocess
import sys

import pytest
import record_gpu

from support import ROOT, SAMPLES, observe

SUITE = SAMPLES / "shown"
LIBRARIES = ["--with=matplotlib", "--with=pandas", "--with=tabulate"]
PROGRAMS, SHOWN, STEERING = (
    re.findall(r"^def (test_\w+)", (SUITE / name).read_text(), re.MULTILINE) for name in record_gpu.SELECTIONS["shown"]
)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return observe(tmp_path_factory.mktemp("shown"), SUITE, args=LIBRARIES)


def test_no_verdict_is_the_opposite_of_the_gpus(compiled):
    cells = record_gpu.by_case_and_release(compiled.results)
    assert record_gpu.opposites(record_gpu.pairs("shown", cells)) == []


@pytest.mark.parametrize("name", PROGRAMS + SHOWN)
def test_verdict_is_the_one_in_the_name(compiled, name):
    cells = [cell for cell in compiled.results.results if cell.case.partition("::")[2].partition("[")[0] == name]
    assert {cell.verdict for cell in cells} == {name.split("_")[1]}, [(cell.failure, cell.notes) for cell in cells]


@pytest.mark.parametrize("name", STEERING)
def test_a_value_that_steers_makes_the_cell_partial(compiled, name):
    cell = compiled.cell(name)
    assert cell.verdict == "partial", (cell.failure, cell.notes)


def test_with_true_values_each_of_those_reaches_its_broken_kernel(tmp_path):
    cells = observe(tmp_path, SUITE / "test_steering.py", mode="interpret", args=LIBRARIES).results.results
    assert len(cells) == len(STEERING)
    assert [cell.case for cell in cells if not (cell.standing == "fails" and cell.failure.kernel)] == []


def test_with_true_values_only_those_that_steer_fail(tmp_path):
    cells = observe(tmp_path, SUITE / "test_programs.py", mode="interpret", args=["--", "-k", "not replayed"])
    for cell in cells.results.results:
        if "steers" in cell.case:
            assert cell.standing == "fails" and cell.failure.kernel, (cell.case, cell.failure, cell.notes)
        else:
            assert cell.verdict == "passed", (cell.case, cell.failure, cell.notes)


def test_on_an_unknown_python_a_check_is_passed_over_and_no_value_is_followed(tmp_path):
    shutil.copy(SUITE / "ops.py", tmp_path)
    source = """
        import importlib.util, sys, unittest.mock, torch
        from ops import copy
        from triton_compat.harness.standins.uncomputed import instructions

        with unittest.mock.patch.object(sys, "version_info", (3, 99, 0)):
            importlib.reload(instructions)
        instructions.ctypes = None  # any use of the frame's memory would now raise

        def test_check():
            torch.testing.assert_close(copy(), copy())

        def test_number():
            print(float(copy()[0]))

        def test_text():
            print(f"loss {copy()[0].item()}")
    """
    run = observe(tmp_path, source)
    assert [run.cell(f"test_{name}").verdict for name in ("check", "number", "text")] == ["compiled", *["partial"] * 2]
    assert "on this Python" in run.cell("test_text").notes[0]


def test_the_result_of_a_call_is_replaced():
    module = ROOT / "harness/standins/uncomputed/instructions.py"
    process = subprocess.run(
        [sys.executable, SUITE / "replace_results.py", module], capture_output=True, text=True, check=False
    )
    assert process.stdout == "replaced\n", process.stderr
