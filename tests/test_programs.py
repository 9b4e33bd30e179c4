"""Compile mode gives no false verdict on the ways in which real programs log, save, draw numbers and catch errors."""

import re
import shutil

import pytest

from support import SAMPLES, observe

SAMPLE = SAMPLES / "programs/test_programs.py"
NAMES = re.findall(r"^def (test_\w+)", SAMPLE.read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for file in (SAMPLE, SAMPLES / "faults/ops.py"):
        shutil.copy(file, folder)
    return folder


@pytest.fixture(scope="module")
def compiled(project):
    return observe(project, project / SAMPLE.name).results.results


@pytest.mark.parametrize("name", NAMES)
def test_verdict_is_the_one_in_the_name(compiled, name):
    cells = [cell for cell in compiled if cell.case.partition("::")[2].partition("[")[0] == name]
    assert {cell.verdict for cell in cells} == {name.split("_")[1]}, [(cell.failure, cell.notes) for cell in cells]


def test_with_true_values_only_those_that_steer_fail(project, tmp_path):
    cells = observe(tmp_path, project / SAMPLE.name, mode="interpret", args=["--", "-k", "not replayed"])
    for cell in cells.results.results:
        if "steers" in cell.case:
            assert cell.standing == "fails" and cell.failure.kernel, (cell.case, cell.failure, cell.notes)
        else:
            assert cell.verdict == "passed", (cell.case, cell.failure, cell.notes)


def test_on_an_unknown_python_a_check_is_passed_over_and_no_value_is_followed(project):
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
    run = observe(project, source)
    assert [run.cell(f"test_{name}").verdict for name in ("check", "number", "text")] == ["compiled", *["partial"] * 2]
    assert "on this Python" in run.cell("test_text").notes[0]
