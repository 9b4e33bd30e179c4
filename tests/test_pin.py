import csv
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.version import Version
from result_tables import command, environment, nightly, saved, table

from triton_compat.matrix import environments
from triton_compat.matrix.settings import Settings
from triton_compat.reports.analysis import require
from triton_compat.reports.analysis.bounds import PUBLISHED
from triton_compat.reports.merge import merge
from triton_compat.reports.pin import pin

with open(Path(__file__).parent / "samples/triggers/expected.csv", newline="") as file:
    EXPECTED = {(row["test"], row["arch"], row["release"]): row["verdict"] for row in csv.DictReader(file)}
TESTS, TARGETS, RELEASES = (sorted(set(axis)) for axis in zip(*EXPECTED, strict=True))


@pytest.fixture(scope="module")
def triggers():
    def on(target):
        rows = {
            f"triggers/test_triggers.py::{test}": " ".join(EXPECTED[test, target, release] for release in RELEASES)
            for test in TESTS
        }
        return table(RELEASES, rows, target=target, run=target, releases=[*RELEASES, "2.3.0", "3.3.0"])

    return merge([on(target) for target in TARGETS])


def admitted(answer, releases):
    return [each for each in releases if answer.requirement and each in Requirement(answer.requirement).specifier]


@pytest.mark.parametrize("tests", [TESTS, *([test] for test in TESTS)])
@pytest.mark.parametrize("targets", [TARGETS, *([target] for target in TARGETS)])
def test_the_line_admits_exactly_the_releases_on_which_the_triggers_compile(triggers, tests, targets):
    holding = [
        release
        for release in RELEASES
        if all(EXPECTED[test, target, release] == "compiled" for test in tests for target in targets)
    ]
    assert admitted(pin(triggers, tests, targets), RELEASES) == holding


def test_stdout_is_the_line_and_stderr_what_it_rests_on(triggers, tmp_path, capsys):
    cases = ["test_rescaled_scores_eight_warps", "triggers/test_triggers.py::test_block_pointer"]
    assert command("pin", saved(tmp_path, triggers), *cases, "--arch", "H100") == 0
    out, err = capsys.readouterr()
    assert out == "triton>=2.1.0,!=2.2.*,!=2.3.*,!=3.0.*,!=3.1.*,!=3.3.0,!=3.5.0,!=3.7.0,<=3.8.0\n"
    assert "Rests on 2 cases for sm_90." in err
    assert "Compiled only, never run: 2.1.0, 3.2.0," in err
    assert "Not tested, so not admitted: 2.3.0, 3.3.0, 3.5.0, 3.7.0. Add --fill" in err
    assert "3.9.0 fails triggers/test_triggers.py::test_block_pointer on sm_90." in err


def test_the_caveats_go_with_the_line():
    results = table("3.6.0 3.8.0", {"case": "compiled partial"})
    assert pin(results).caveats == ["compiled only", "no answer for 3.8.0"]
    assert pin(table("3.6.0", {"case": "passed"}, mode="gpu", releases=["3.6.0"])).caveats == []


def test_a_case_that_holds_nowhere_is_named(triggers, tmp_path, capsys):
    assert command("pin", saved(tmp_path, triggers)) == 1
    out, err = capsys.readouterr()
    assert out == ""
    assert "These hold on none: triggers/test_triggers.py::test_three_stages_of_large_tiles on sm_86." in err


@pytest.mark.parametrize(
    ("words", "message"),
    [(["test_plain_dott"], "did you mean 'test_plain_dot'?"), (["--arch", "T4"], "no cell for sm_75")],
)
def test_a_selection_of_nothing_is_refused(triggers, tmp_path, capsys, words, message):
    assert command("pin", saved(tmp_path, triggers), *words) == 2
    assert message in capsys.readouterr().err


def test_a_function_is_selected_without_those_whose_names_contain_it():
    results = table("3.0.0 3.1.0", {"t.py::test_a[1]": "compiled compiled", "t.py::test_ab": "crash compiled"})
    assert pin(results, ["test_a"]).requirement == "triton>=3.0.0,<=3.1.0"
    assert pin(results, ["./t.py"]).requirement == pin(results, ["_ab"]).requirement == "triton==3.1.0"


def test_only_the_cases_that_conflict_are_named():
    rows = {"old": "compiled crash crash", "easy": "compiled compiled crash", "new": "crash compiled compiled"}
    notes = pin(table("3.0.0 3.1.0 3.2.0", rows)).notes
    assert [note for note in notes if "holds only" in note] == [
        "old on sm_90 holds only on 3.0.0.",
        "new on sm_90 holds only on 3.1.0, 3.2.0.",
    ]


KNOWN = sorted(map(str, PUBLISHED), key=Version)
LATER = ["3.9.0.post1", "3.9.1", "3.10.0", "3.10.1", "3.11.0", "4.0.0", "4.1.0"]
VERSIONS = st.sampled_from(KNOWN + LATER)


@settings(max_examples=300)
@given(
    st.dictionaries(VERSIONS, st.sampled_from(["compiled", "compiled", "compiled", "crash", "partial"]), min_size=1),
    st.one_of(st.just(KNOWN + LATER), st.lists(VERSIONS, max_size=12)),
)
def test_whatever_the_index_listed_the_line_admits_only_what_was_tested_and_holds(tested, listed):
    answer = pin(table(list(tested), {"case": " ".join(tested.values())}, releases=listed))
    holding = [each for each in KNOWN + LATER if tested.get(each) == "compiled"]
    sure = listed == KNOWN + LATER or set(holding).isdisjoint(LATER)
    assert admitted(answer, [*KNOWN, *LATER, "4.1.1", "5.0.0"]) == (holding if sure else holding[-1:])


@pytest.mark.parametrize(
    ("holding", "line"),
    [
        ("3.6.0", "triton==3.6.0"),
        ("2.1.0 3.2.0", "triton>=2.1.0,!=2.2.*,!=2.3.*,!=3.0.*,!=3.1.*,<=3.2.0"),
        ("3.4.0 3.5.1 3.6.0", "triton>=3.4.0,!=3.5.0,<=3.6.0"),
        ("3.4.0 3.5.0 3.5.1 3.6.0", "triton>=3.4.0,<=3.6.0"),
    ],
)
def test_the_line_is_short(holding, line):
    assert pin(table(holding, {"case": "compiled " * len(holding.split())})).requirement == line


def test_the_published_releases_are_those_of_the_index():
    offered = map(Version, environments.plan(Settings(triton=("3.6.0",)), "compile", None).releases)
    final = {each for each in offered if not each.is_prerelease}
    assert {each for each in final if min(PUBLISHED) <= each <= max(PUBLISHED)} == PUBLISHED


def test_the_summary_names_the_releases_that_fill_would_test(tmp_path, capsys):
    results = table("3.4.0 3.6.0 3.8.0", {"a": "compiled compiled compiled"})
    assert command("report", saved(tmp_path, results), "--out", tmp_path, "--require", ">=3.7") == 0
    out = " ".join(capsys.readouterr().out.split())
    assert "Not tested, so not admitted: 3.5.0, 3.5.1, 3.7.0, 3.7.1, 3.9.0. Add --fill" in out
    assert "In that range, but not tested: 3.7.0, 3.7.1, 3.9.0." in out


def test_a_test_that_errs_before_its_kernel_on_every_release_is_not_left_out():
    results = table("3.0.0 3.1.0", {"typo": "error error", "fine": "compiled compiled"})
    assert (pin(results).requirement, pin(results, ["fine"]).requirement) == (None, "triton>=3.0.0,<=3.1.0")


def test_a_sample_of_the_configurations_gives_a_pin_that_says_so():
    results = table("3.0.0 3.1.0 3.2.0", {"tuned": "compile-error partial partial"})
    results.results[0].sampled = results.results[1].sampled = True
    answer = pin(results)
    assert (answer.requirement, answer.caveats) == (
        "triton==3.1.0",
        ["compiled only", "sampled configurations", "no answer for 3.2.0"],
    )
    required = require.check(results, "==3.1.0")
    assert (required.met, required.notes) == (True, ["It rests on a sample of the autotune configurations."])


def test_a_case_that_the_machine_kept_from_view_is_never_just_left_out(tmp_path, capsys):
    results = table("3.1.0", {"killed": "untested", "fine": "compiled"})
    results.results[0].machine_fault = "The worker was killed."
    assert command("pin", saved(tmp_path, results)) == 3
    assert command("report", tmp_path, "--out", tmp_path, "--require", ">=3") == 3
    assert capsys.readouterr().err.count("kept 1 cell from being observed (killed): The worker was killed.") == 2
    assert command("pin", tmp_path, "fine") == 0


def test_only_final_releases_count():
    others = [
        nightly("3.7.0+git1a2b3c4", "2026-01-01"),
        environment("3.2.0", "fork", kind="fork", distribution="triton-fork"),
        environment("3.3.0", "dist/triton.whl", kind="wheel"),
        environment("3.4.0rc1"),
    ]
    answer = pin(table(["3.1.0", *others], {"case": "compiled crash crash crash crash"}))
    assert answer.requirement == "triton==3.1.0"
    assert "Not releases, so not counted: nightly (3.7.0+git1a2b3c4), fork (3.2.0)" in "\n".join(answer.notes)


def test_the_interpreter_neither_admits_nor_excludes(tmp_path, capsys):
    interpreted = table("3.0.0 3.1.0 3.2.0", {"case": "passed wrong passed"}, mode="interpret", run="cpu")
    assert pin(merge([interpreted, table("3.1.0", {"case": "compiled"})])).requirement == "triton==3.1.0"
    assert command("pin", saved(tmp_path, interpreted)) == 3
    assert capsys.readouterr().out == ""


def test_wrong_numbers_on_a_gpu_outweigh_a_compile():
    compiled = table("3.0.0 3.1.0 3.2.0", {"case": "compiled compiled compiled"})
    ran = table("3.1.0 3.2.0", {"case": "wrong passed"}, mode="gpu", run="gpu")
    answer = pin(merge([compiled, ran]))
    assert answer.requirement == "triton>=3.0.0,!=3.1.*,<=3.2.0"
    assert {"Compiled only, never run: 3.0.0.", "Run on a GPU: 3.2.0."} <= set(answer.notes)


def test_a_file_that_fails_to_import_counts_against_its_own_release_alone():
    results = table("3.0.0 3.1.0", {"t.py": "error -", "t.py::a": "- compiled", "u.py::b": "compiled compiled"})
    assert pin(results).requirement == pin(results, ["t.py::a"]).requirement == "triton==3.1.0"
    assert pin(results, ["u.py"]).requirement == "triton>=3.0.0,<=3.1.0"


def test_the_notes_name_torch_and_what_was_not_observed():
    column = environment("3.1.0", paired_torch="2.5.1", declared=False)
    notes = pin(table([column], {"seen": "compiled", "unseen": "skipped"}, unreached=["ops.py::softmax"])).notes
    assert "3.1.0 goes with torch 2.5.1, and was tested with torch 2.13.0 (which does not declare it)." in notes
    assert "Not counted, as skipped or without a kernel (1 case): unseen." in notes
    assert "No test reached 1 kernel: ops.py::softmax." in notes


@pytest.mark.parametrize(
    ("results", "line"),
    [
        (table("3.0.0", {"case": "compiled"}, complete=False), ""),
        (table("3.0.0", {"case": "compiled"}, shard="1/2"), ""),
        (table(["3.0.0", environment("3.1.0", error="no wheel")], {"case": "compiled -"}), "triton==3.0.0"),
    ],
)
def test_incomplete_results_give_exit_code_3_and_a_line_only_if_no_case_can_be_lacking(results, line, tmp_path, capsys):
    assert command("pin", saved(tmp_path, results)) == 3
    assert capsys.readouterr().out.strip() == line


@pytest.mark.parametrize(("requirement", "warned"), [("triton>=3.0; os_name == 'posix'", True), ("triton<3.1", False)])
def test_the_projects_own_requirement_is_checked(requirement, warned):
    warning = pin(table("3.0.0 3.1.0", {"case": "compiled crash"}, requirement=requirement)).warning
    expected = f"The project's own requirement, {requirement}, admits 1 failing release: 3.1.0."
    assert warning == (expected if warned else None)
