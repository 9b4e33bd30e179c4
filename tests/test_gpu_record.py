"""Compile mode against what the samples did on an H100. It mostly knows, and it never says the opposite."""

import pytest
import record_gpu

from triton_compat.core.model import STANDING

RECORD = record_gpu.read()
# Their own test files make these runs, and hold them against the record.
HELD_ELSEWHERE = ("shown", "storages")
# A GPU has an answer for these, and compile mode need not. Nor need it where a sample's name is its verdict.
ONLY_A_GPU_KNOWS = {
    "test_cluster[16]",
    "test_fallback_after_an_exception",
    "test_helper_named_like_a_check",
    "test_huge_allocation",
    "test_kernel_that_only_a_made_up_value_reaches",
    "test_method_named_like_a_tensors",
    "test_older_profiler_has_events",
    "test_profile_has_the_kernel",
}


def releases_of(folder):
    return record_gpu.RELEASES if folder.startswith(("faults", "triggers")) else record_gpu.RELEASES[-1:]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    done = {}

    def run(folder):
        if folder not in done:
            done[folder] = record_gpu.run(
                folder, tmp_path_factory.mktemp("out"), releases_of(folder), "--mode=compile", "--arch=H100"
            )
        return done[folder]

    return run


@pytest.fixture(params=[each for each in record_gpu.SELECTIONS if each not in HELD_ELSEWHERE])
def pairs(request, compiled):
    """Each row of one folder's record, with its cell in compile mode."""
    return record_gpu.pairs(request.param, compiled(request.param))


def test_no_verdict_is_the_opposite_of_the_gpus(pairs):
    assert record_gpu.opposites(pairs) == []


def test_compile_mode_has_an_answer_where_the_gpu_has(pairs):
    unanswered = [
        (name, row["triton"], cell.verdict, cell.notes)
        for row, cell in pairs
        if cell.standing == "unknown" != STANDING[row["verdict"]]
        and (name := row["case"].rpartition("::")[2]) not in ONLY_A_GPU_KNOWS
        and not name.startswith(f"test_{cell.verdict}_")
    ]
    assert unanswered == []


def test_nothing_that_fails_on_a_gpu_holds(compiled):
    cells = {key: cell.verdict for key, cell in compiled("faults").items() if "fail_on_a_gpu" in key[0]}
    assert len(cells) == 2 * 13
    failing = [key for row in RECORD if (key := (row["case"], row["triton"])) in cells and row["verdict"] != "passed"]
    assert len(failing) == 2 * 10
    assert [key for key in failing if cells[key] != "partial" and STANDING[cells[key]] != "fails"] == []


def test_what_passes_on_a_gpu_compiles_unless_a_value_decides(compiled):
    cells = {key: cell.verdict for key, cell in compiled("faults").items() if "pass_on_a_gpu" in key[0]}
    others = {case.partition("::")[2]: verdict for (case, _), verdict in cells.items() if verdict != "compiled"}
    assert others == {
        "test_kernel_that_only_a_made_up_value_reaches": "partial",
        "TestExpectedFailure::test_on_values": "skipped",
    }


def test_a_half_imported_module_is_not_left_for_the_next_file(compiled):
    assert [cell.standing for (_, triton), cell in compiled("faults/half_import").items() if triton == "3.2.0"] == [
        "fails"
    ] * 2
