"""The Python processes that a case starts are observed as it is, and `torch.distributed` runs between them."""

import asyncio
import shlex
import shutil
import subprocess
import sys

import pytest

from support import SAMPLES, Observed, compat
from triton_compat.harness.protocol.locks import GpuLock
from triton_compat.matrix import config
from triton_compat.matrix.execution.concurrency import GpuPool
from triton_compat.matrix.gpus import Gpu
from triton_compat.reports.render.grid import lay_out
from triton_compat.reports.render.page.commands import Commands

TESTS = {
    "test_spawned_child": "compiled",
    "test_child_fails_unchecked": "compile-error",
    "test_child_of_a_shell_fails": "compile-error",
    "test_child_fails_as_expected": "skipped",
    "test_pool_hands_the_failure_on": "compile-error",
    "test_error_after_a_child": "error",
    "test_error_in_a_child": "error",
    "test_child_is_shown_the_card_or_not": "compiled",
    "test_child_is_left_running": "partial",
    "test_loader_with_workers": "compiled",
    "test_parent_checks_the_childs_numbers": "partial",
    "test_parent_sizes_a_launch_by_the_childs_numbers": "partial",
    "test_ranks[collectives]": "compiled",  # these two name one port, and run at once
    "test_ranks[broken]": "compile-error",
    "test_forked_child": "compiled",
    "test_forked_child_fails_unchecked": "compile-error",
    "test_forked_child_raises_as_expected": "partial",
    "test_forked_child_becomes_another_python": "compile-error",
    **{f"test_shared_fixture_had_a_child[{turn}]": "compile-error" for turn in range(3)},
    "test_forked_child_aborts": "crash",
    "test_forked_child_is_killed": "partial",
}
TRAINING = "torchrun --nproc-per-node 2 ranks.py ddp fsdp fully_shard endless"
MODULE = "python -m launcher sized_by_the_other"
LAUNCHER = """
import subprocess, sys
subprocess.run(["torchrun", "--standalone", "--nproc-per-node=2", "-m", "ranks", *sys.argv[1:]], check=True)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = shutil.copytree(SAMPLES / "processes", tmp_path_factory.mktemp("processes") / "project")
    (folder / "launcher.py").write_text(LAUNCHER)
    scripts = ["--script", TRAINING, "--script", MODULE, "--stop-after", "3"]
    process = compat("run", ".", *scripts, "--mode", "compile", "--triton", "3.6.0", cwd=folder)
    return Observed(folder / "compat-report", process)


@pytest.mark.parametrize(("case", "verdict"), TESTS.items())
def test_a_child_counts_for_its_case(run, case, verdict):
    assert run.cell(case).verdict == verdict, run.cell(case).notes


@pytest.mark.parametrize("case", [case for case, verdict in TESTS.items() if verdict in ("compile-error", "skipped")])
def test_a_childs_kernel_is_blamed_with_its_line(run, case):
    failure = run.cell(case).failure
    assert (failure.kernel, failure.source.file, "power of 2" in failure.message) == ("copy_kernel", "ops.py", True)


def test_a_childs_own_exception_is_the_message(run):
    assert "no_such_function" in run.cell("test_error_in_a_child").failure.message


def test_training_reaches_the_backward_kernel_and_is_stopped(run):
    cell = run.cell(TRAINING)
    assert (cell.verdict, cell.stopped) == ("compiled", True), cell.notes
    assert {kernel.config["num_warps"] for kernel in cell.kernels} == {2, 4}


def test_a_value_stays_uncomputed_on_the_rank_that_receives_it(run):
    cell = run.cell(MODULE)
    assert (cell.verdict, "count.item()" in cell.notes[0]) == ("partial", True)


@pytest.mark.parametrize("case", [TRAINING, MODULE])
def test_a_cells_command_starts_its_program_again(run, case, tmp_path):
    grid = lay_out(run.results)
    row = next(row for row in grid.rows if row.case == case)
    option, value = shlex.split(Commands(run.results, grid, run.folder).of(row, 0)["run"])[2:4]
    assert option == "--script"
    assert config.load({"script": [value]}, tmp_path).scripts == (tuple(case.split()),)


def test_a_worker_sees_its_own_card_first_and_then_the_others():
    cards = [Gpu(name, "H100", 90, "580.1", 81559, shareable=name != "exclusive") for name in ("a", "b", "exclusive")]

    async def seen():
        pool, found = GpuPool(cards, 3), {}
        for _ in cards:
            async with pool.one() as gpu:
                found[gpu.index] = gpu.others
        return found

    assert asyncio.run(seen()) == {"a": ("b",), "b": ("a",), "exclusive": ()}


def test_a_worker_locks_a_second_card_once_it_uses_it(tmp_path):
    other = "import sys; from triton_compat.harness.protocol.locks import GpuLock\n"
    other += "GpuLock(sys.argv[1], lambda: sys.exit('waits'), lambda: True, lambda: [int(sys.argv[2])]).hold('alone')"

    def taken():
        tries = ([sys.executable, "-c", other, tmp_path / "lock", str(card)] for card in range(3))
        return [subprocess.run(each, capture_output=True, check=False).stderr == b"waits\n" for each in tries]

    used = [1]
    lock = GpuLock(str(tmp_path / "lock"), lambda: None, lambda: True, lambda: used)
    lock.hold("shared")
    assert taken() == [False, True, False]
    used.append(0)
    lock.hold("shared")
    assert taken() == [True, True, False]
    lock.hold("none")
    assert taken() == [False, False, False]
