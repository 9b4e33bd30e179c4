"""What a run covers: `--cases`, `--list` and `--fill`, and how long it has to go."""

import pytest

from support import Observed, compat, observe, write
from triton_compat.cli.estimate import Estimate

GRID = """
import pytest, torch, triton, triton.language as tl

@triton.jit
def fill(X, N: tl.constexpr):
    tl.store(X + tl.arange(0, N), 2.0)

@pytest.mark.parametrize("dtype", ["float16", "float32", "bfloat16"])
@pytest.mark.parametrize("n", [2, 4, 8])
def test_grid(n, dtype):
    open("ran", "a").close()
    fill[(1,)](torch.empty(64, device="cuda", dtype=getattr(torch, dtype)), N=n)

def test_single():
    assert triton.__version__ != "3.2.0" or missing
    fill[(1,)](torch.empty(64, device="cuda"), N=2)
"""


@pytest.fixture
def run(tmp_path):
    write(tmp_path, {"test_grïd.py": GRID, "pytest.ini": ""})

    def run(*options, **env):
        process = compat("run", "--mode=compile", *options, cwd=tmp_path, env=env)
        return Observed(tmp_path / "compat-report", process)

    return run


def test_a_sample_is_varied_stable_and_declared(run, tmp_path):
    listed = run("test_grïd.py", "--triton=3.6.0", "--cases=3", "--list").process.stdout.splitlines()
    assert not (tmp_path / "ran").exists() and not (tmp_path / "compat-report").exists()
    seen = run("test_grïd.py", "--triton=3.6.0", "--cases=3", PYTHONIOENCODING="ascii")
    assert seen.process.returncode == 0, seen.process.stderr
    cases = [cell.case for cell in seen.results.results]
    assert sorted(cases) == sorted(line for line in listed if "::" in line)
    values = {value for case in cases if "[" in case for value in case.partition("[")[2][:-1].split("-")}
    assert (len(cases), len(values)) == (4, 6)
    assert "--cases" in (seen.folder / "summary.md").read_text().replace("\\", "")


def test_collect_only_runs_nothing(run, tmp_path):
    process = run("test_grïd.py", "--triton=3.6.0", "--", "--collect-only").process
    assert (process.returncode, process.stdout.count("::test_")) == (0, 10)
    assert not (tmp_path / "ran").exists()


def test_fill_tests_the_releases_that_the_pin_leaves_out(run, tmp_path):
    options = ["test_grïd.py::test_single", "--triton=3.0.0", "--triton=3.2.0"]
    guessed = run(*options).process
    assert "--fill" in guessed.stdout + guessed.stderr
    assert compat("pin", "compat-report", cwd=tmp_path).stdout.strip() == "triton==3.0.0"
    planned = run(*options, "--fill", "--dry-run").process
    assert all(release in planned.stdout + planned.stderr for release in ("3.1.0", "3.3.0", "3.9.0"))


def test_the_time_left_follows_the_pace_of_the_cells_that_ran():
    estimate = Estimate()
    estimate.expect("not collected yet")
    estimate.plan("collected", 20)
    estimate.finish(at_once=True, now=0)
    assert estimate.in_words(0) == ""
    for number in range(9):
        estimate.finish(at_once=False, now=100 + 10 * number)
    assert estimate.in_words(180) == "about 5 minutes left"


def test_the_cases_that_are_marked_as_longest_begin_first(tmp_path):
    source = """
        import pytest

        @pytest.mark.parametrize("n", [0, *(pytest.param(n, marks=pytest.mark.compat_seconds(n)) for n in (2, 9, 4))])
        def test_it(n):
            with open("order", "a") as order:
                print(n, file=order)
    """
    observe(tmp_path, source, args=["-j", "1", "--", "--strict-markers"])
    assert (tmp_path / "order").read_text().split() == ["9", "4", "2", "0"]
