"""A test that misbehaves costs its own cell, and no other."""

import textwrap
from pathlib import Path

import pytest

from support import SAMPLES, inside, observe


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    arguments = ["--timeout", "15", "--memory", "0.8", "-j", "2"]
    return observe(tmp_path_factory.mktemp("unruly"), SAMPLES / "unruly", args=arguments)


@pytest.mark.parametrize(
    ("name", "verdict", "stage", "words"),
    [
        ("test_hang_that_holds_the_gil", "timeout", "test", "15 seconds"),
        ("test_exit_zero", "crash", "test", "status 0"),
        ("test_segfault", "crash", "test", "Segmentation fault"),
        ("test_runaway_memory", "crash", "test", "0.8 GiB"),
        ("test_pytest_exit", "crash", "test", ""),
        ("test_own_mistake", "error", "test", "KeyError"),
        ("test_broken_fixture", "error", "setup", "no such data set"),
        ("test_broken_teardown", "error", "teardown", "cannot clean up"),
        ("test_compile_error", "compile-error", "front-end", "lod"),
        ("test_xfail", "skipped", "front-end", "lod"),
        ("test_raises", "skipped", "front-end", "lod"),
        ("test_aborts_at_import.py", "crash", "import", "Aborted"),
    ],
)
def test_a_failure_has_its_verdict_stage_and_message(run, name, verdict, stage, words):
    cell = run.cell(name)
    assert (cell.verdict, cell.failure.stage) == (verdict, stage)
    assert words in cell.failure.message


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("test_children_left_running", "compiled"),
        ("test_flood_of_output", "compiled"),
        ("test_reads_stdin", "compiled"),
        ("test_well_behaved", "compiled"),
        ("test_no_launch", "untested"),
        ("test_skips_after_a_launch", "skipped"),
    ],
)
def test_the_other_cases_are_observed(run, name, verdict):
    assert run.cell(name).verdict == verdict


def test_failures_are_findings(run):
    assert run.process.returncode == 0, run.process.stderr


def test_a_failure_points_at_the_users_line(run):
    in_kernel, in_test = run.cell("test_compile_error").failure, run.cell("test_own_mistake").failure
    assert (in_kernel.kernel, in_kernel.source.file) == ("misspelt", "test_unruly.py")
    assert in_kernel.source.text == "tl.store(X, tl.lod(X))"
    assert in_test.source.text == '{}["missing"]'
    assert run.cell("test_segfault").failure.source.text == "ctypes.string_at(0)"


def test_a_long_log_keeps_both_ends(run):
    log = (run.folder / run.cell("test_flood_of_output").log).read_text()
    assert log.startswith("first words")
    assert log.endswith("last words\n")
    assert len(log) < 100_000


def test_no_child_outlives_the_run(run):
    pids = (run.folder.parent / "children").read_text().split()
    assert [Path("/proc", pid).exists() for pid in pids] == [False, False]


@pytest.mark.gpu
def test_a_poisoned_context_costs_one_cell(tmp_path):
    source = """
        import os, torch, triton, triton.language as tl

        @triton.jit
        def store_at(X, offset):
            tl.store(X + offset, 2.0)

        def launch(offset):
            x = torch.ones(1, device="cuda")
            store_at[(1,)](x, offset)
            return x

        def test_wild_store(): launch(2**40)
        def test_after_the_fault(): assert launch(0).item() == 2
        def test_abort(): os.abort()
        def test_after_the_abort(): assert launch(0).item() == 3
    """
    run = observe(tmp_path, source, mode="gpu")
    assert [result.verdict for result in run.results.results] == ["launch-error", "passed", "crash", "wrong"]
    assert run.cell("test_wild_store").failure.cause == "device-fault"


def test_a_case_has_the_card_alone_once_its_own_code_reads_a_clock(tmp_path):
    program = """
        import logging, pickle, subprocess, sys, time, timeit
        from triton_compat.harness import recorder
        from triton_compat.harness.process import measuring
        from triton_compat.harness.protocol.locks import GpuLock

        measuring.watch()
        recorder.gpu_lock = GpuLock("lock", print, lambda: True)
        share = "import fcntl; fcntl.lockf(open('lock'), fcntl.LOCK_SH | fcntl.LOCK_NB)"

        class Timer:
            clock = time.monotonic

        def is_alone_after(work):
            recorder._uses[0] = "shared"
            with recorder.stage("test"):
                work()
                return subprocess.run([sys.executable, "-c", share], capture_output=True).returncode != 0

        works = lambda: logging.error("a line"), time.time, lambda: Timer().clock(), lambda: timeit.timeit(int)
        print(*map(is_alone_after, works), pickle.loads(pickle.dumps(time.time)).__module__)
    """
    process = inside("3.6.0", "-c", textwrap.dedent(program), cwd=tmp_path)
    assert process.stdout.split() == ["False", "True", "True", "True", "time"], process.stderr


@pytest.mark.gpu
def test_workers_that_share_a_gpu_do_not_fail_each_other(tmp_path):
    source = """
        import time, pytest, torch, triton, triton.language as tl

        @triton.jit
        def fill(X, VALUE: tl.constexpr):
            tl.store(X, VALUE)

        @pytest.mark.parametrize("value", range(8))
        def test_most_of_the_memory(value):
            x = torch.empty(int(torch.cuda.mem_get_info()[1] * 0.15), dtype=torch.float32, device="cuda")
            time.sleep(1)
            fill[(1,)](x, value + 0.5)
            assert x[0].item() == value + 0.5
    """
    run = observe(tmp_path, source, mode="gpu", args=["--fresh", "-j", "4"])
    assert [result.verdict for result in run.results.results] == ["passed"] * 8
