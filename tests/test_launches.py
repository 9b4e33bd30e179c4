"""Each launch is judged, with no reference and no assertion: in the interpreter with planted faults, and on a GPU."""

import re
import shutil

import pytest

from support import SAMPLES, compat, inside, observe
from triton_compat.matrix.verdicts.launches import judging
from triton_compat.reports.folder import load
from triton_compat.reports.pin import pin

OLD, NEW = "3.2.0", "3.6.0"
SUITE = SAMPLES / "launches"
RIGHT = re.findall(r"^def (test_\w+)", (SUITE / "test_right.py").read_text(), re.MULTILINE)
BEYOND_JUDGING = {
    "test_random_numbers",
    "test_ties",
    "test_needs_its_warps",
    "test_cancellation",
    "test_table_of_addresses",
}


def run(folder, *files, mode="interpret", triton=(OLD, NEW), args=()):
    (folder / "tests").mkdir(parents=True, exist_ok=True)
    for name in files:
        shutil.copy(SUITE / name, folder / "tests")
    return observe(folder, folder / "tests", triton, mode, args=args)


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    return run(tmp_path_factory.mktemp("launches"), "test_planted.py", "test_right.py")


@pytest.mark.parametrize(
    ("case", "wrong", "kernel", "reason"),
    [
        ("test_first_of_a_chain", OLD, "backwards_when_old", "No evidence decides, so 3.6.0 is trusted"),
        ("test_after_rounding", OLD, "backwards_when_old", "it is the newest release"),
        ("test_backward", OLD, "backwards_when_old", "it is the newest release"),
        ("test_integers", OLD, "places_of_positive", "no rounding explains it"),
        ("test_unwritten_element", OLD, "loses_one", "it is the newest release"),
        ("test_configuration_that_is_not_chosen", OLD, "tuned", "BLOCK=256"),
        ("test_other_warps_decide", NEW, "eight_warps_when_new", "with other warps or stages"),
    ],
)
def test_the_first_wrong_kernel_is_blamed_on_the_wrong_side(both, case, wrong, kernel, reason):
    cell = both.cell(case, wrong)
    assert (cell.verdict, cell.failure.cause, cell.failure.kernel) == ("wrong", "miscompiled", kernel)
    assert cell.failure.message.startswith(f"Y of {kernel}(")
    assert reason in cell.failure.message
    assert [each.name for each in cell.kernels if each.verdict == "wrong"] == [kernel]
    assert both.cell(case, OLD if wrong == NEW else NEW).verdict == "passed"


def test_a_reference_outranks_the_newer_release(both):
    assert [both.cell("test_reference_decides", each).verdict for each in (OLD, NEW)] == ["passed", "wrong"]
    assert both.cell("test_reference_decides", NEW).found("wrong")[0].kernel == "backwards_when_new"


def test_variants_are_compiled_only_where_no_reference_has_decided(both):
    suspects = judging.suspects(both.results, both.folder)
    for case, vary in (("test_reference_decides", False), ("test_other_warps_decide", True)):
        assert set(suspects[both.cell(case, NEW).cell].values()) == {vary}


def test_a_small_change_is_drift(both):
    cell = both.cell("test_small_change", NEW)
    assert (cell.verdict, [each.kernel for each in cell.found("drifted")]) == ("drifted", ["slightly_off"])


@pytest.mark.parametrize("case", RIGHT)
def test_a_right_kernel_is_not_accused(both, case):
    old, new = (both.cell(case, each) for each in (OLD, NEW))
    # The old interpreter does not pass `num_warps` to a kernel.
    assert (old.verdict, new.verdict) == ("untested" if case == "test_needs_its_warps" else "passed", "passed")
    assert new.launches.compared or (case in BEYOND_JUDGING and new.launches.unjudged)


def test_what_cannot_be_judged_is_said(both):
    assert "could not be judged (increment)" in both.cell("test_table_of_addresses", NEW).notes[0]
    assert re.search(r"Launches: \d+ compared, 1 drifted, \d+ wrong; \d+ could not be judged", both.process.stdout)


def test_damage(both):
    faults = ("none", "past-the-end", "before-the-start", "changes-its-input", "narrow-dtype")
    none, past, before, changes, narrow = (both.cell(f"test_damage[{fault}]", NEW) for fault in faults)
    assert (none.verdict, none.notes) == ("passed", [])
    assert (past.verdict, past.failure.message) == ("wrong", "Overrun: harmful stores 1 element past the end of Y")
    assert (before.verdict, before.failure.kernel) == ("wrong", "harmful")
    assert (changes.verdict, narrow.verdict) == ("passed", "passed")
    assert "changes its input x" in changes.notes[0]
    assert "narrower than the reference's float32" in narrow.notes[0]


def test_a_replay_that_fails_costs_only_the_comparison(both):
    cell = both.cell("test_replay_that_fails", NEW)
    assert (cell.verdict, cell.launches) == ("passed", None)
    assert "No launch was compared" in cell.notes[0]


def test_the_anchor_decides_where_nothing_else_does(both, tmp_path):
    assert compat("report", both.folder, "--out", tmp_path, "--anchor", OLD).returncode == 0
    verdicts = [cell.verdict for cell in load(tmp_path).results if cell.case.endswith("test_first_of_a_chain")]
    assert verdicts == ["passed", "wrong"]


def test_the_reproducer_fails_on_the_bad_release_alone(both, tmp_path):
    file = tmp_path / "bug.py"
    process = compat("reproduce", both.folder, "test_first_of_a_chain", "--triton", OLD, "--out", file)
    assert process.returncode == 0, process.stdout + process.stderr
    assert f"shows the wrong numbers on {OLD}, and passes on {NEW}" in process.stdout
    assert inside(NEW, file).returncode == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bug.inputs.npz", "bug.md", "bug.outputs.npz", "bug.py"]


def test_shards_and_baselines_are_compared_too(tmp_path):
    chosen = ["--", "-k", "first_of_a_chain or disagrees_with_itself"]
    old, new = (run(tmp_path / each, "test_planted.py", triton=[each], args=chosen) for each in (OLD, NEW))
    assert old.cell("test_first_of_a_chain").verdict == "passed"
    assert new.cell("test_disagrees_with_itself").verdict == "wrong"  # one release is enough for that
    compat("report", old.folder, new.folder, "--out", tmp_path / "merged")
    verdicts = [cell.verdict for cell in load(tmp_path / "merged").results if cell.case.endswith("chain")]
    assert sorted(verdicts) == ["passed", "wrong"]
    compat("report", new.folder, "--baseline", old.folder, "--anchor", OLD, "--out", tmp_path / "judged")
    (cell,) = (cell for cell in load(tmp_path / "judged").results if cell.case.endswith("chain"))
    assert (cell.verdict, f"{OLD} (baseline)" in cell.failure.message) == ("wrong", True)


def test_a_setting_turns_it_off(tmp_path):
    seen = run(tmp_path, "test_planted.py", triton=[NEW], args=["--no-compare-launches", "--", "-k", "with_itself"])
    assert [(cell.verdict, cell.launches) for cell in seen.results.results] == [("passed", None)]


@pytest.mark.gpu
def test_the_miscompiles_of_an_old_release_on_hopper(tmp_path):
    seen = run(tmp_path, "test_unchecked.py", "test_right.py", "test_on_gpu.py", mode="gpu")
    if seen.results.results[0].target != "sm_90":
        pytest.skip("these kernels are miscompiled for Hopper")
    wrong = {
        (cell.case.partition("::")[2], cell.environment.partition("_")[0]): cell.failure.kernel
        for cell in seen.results.results
        if cell.standing == "fails"
    }
    assert wrong == {
        ("test_only_a_loss_is_looked_at", f"triton-{OLD}"): "value_gradient",
        ("test_only_a_shape_is_looked_at", f"triton-{OLD}"): "count_positive",
        ("test_right_values[past-the-end]", f"triton-{OLD}"): "halve",
        ("test_right_values[past-the-end]", f"triton-{NEW}"): "halve",
    }
    assert pin(seen.results, ["test_only_a_loss_is_looked_at"]).requirement == f"triton=={NEW}"
    process = compat("reproduce", seen.folder, "only_a_loss", "--triton", OLD, "--out", tmp_path / "bug.py")
    assert process.returncode == 0, process.stdout + process.stderr
    process = compat("workaround", seen.folder, "only_a_loss", "--triton", OLD, cwd=tmp_path)
    assert (process.returncode, "launch value_gradient with num_warps=4" in process.stdout) == (0, True), process.stdout
