"""`--baseline`, `--require`, and the exit codes that follow from them."""

import itertools

import pytest
from msgspec.structs import replace
from result_tables import cell, command, environment, nightly, saved, table

from triton_compat.core.model import STANDING, Output
from triton_compat.reports import folder
from triton_compat.reports.analysis import require
from triton_compat.reports.analysis.baseline import classify, compare, regressed_cells, tally
from triton_compat.reports.merge import merge
from triton_compat.reports.publish import publish


def changes(now, then, **options):
    return [(each.change, each.case, each.against) for each in compare(now, then, **options).differences]


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ("compiled", "crash", "regressed"),
        ("passed", "skipped", "regressed"),
        ("compiled", "partial", "regressed"),
        ("compiled", "untested", "regressed"),
        ("passed", "compiled", "regressed"),
        ("drifted", "compiled", "regressed"),
        ("partial", "compile-error", "regressed"),
        ("passed", "flaky", "flaky"),
        ("wrong", "passed", "fixed"),
        ("wrong", "crash", "still-failing"),
        ("crash:k", "compile-error:k", "still-failing"),
        ("crash:k", "error", "still-failing"),
        ("crash:k", "crash:other", "regressed"),
        ("error", "wrong", "regressed"),
        ("error", "partial:k", "regressed"),
        ("flaky", "crash", "regressed"),
        ("flaky:k", "crash:k", "regressed"),
        (None, "crash", "regressed"),
        (None, "error", "regressed"),
        (None, "partial:k", "regressed"),
        ("untested", "crash", "regressed"),
        ("partial", "partial:k", "regressed"),
        ("partial:k", "partial:other", "regressed"),
        ("skipped", "xfail:k", "regressed"),
        ("partial:k", "partial:k", None),
        (None, "compiled", "new"),
        (None, "partial", "new"),
        ("passed", None, "missing"),
        ("wrong", "skipped", "missing"),
        ("partial", "untested", "missing"),
        ("passed", "drifted", None),
        ("compiled", "passed", None),
        ("skipped", "skipped", None),
    ],
)
def test_the_rule(before, after, change):
    assert classify(before and cell(before), after and cell(after)) == change


def test_a_cell_that_was_observed_and_now_is_not_is_always_told():
    observed = [verdict for verdict in STANDING if verdict not in ("skipped", "untested")]
    for before, after in itertools.product(observed, [None, "skipped", "untested"]):
        assert classify(cell(before), after and cell(after)) in ("regressed", "missing")


def test_only_regressions_fail_the_gate():
    then = table("3.1.0", {"a": "crash", "b": "crash", "c": "compiled", "d": "compiled", "e": "compiled"})
    now = table("3.1.0", {"a": "compiled", "b": "crash", "c": "flaky", "e": "compiled", "f": "compiled"})
    comparison = compare(now, then)
    assert comparison.met
    assert tally(comparison) == ("0 regressed, 1 flaky, 1 missing, 1 fixed, 1 still failing, 1 new, 1 unchanged")


@pytest.mark.parametrize(
    ("fields", "met"),
    [
        ({"sometimes": "wrong"}, False),
        ({"outputs": [Output("o", 5.0, 1.0, within=False), Output("o", 0.1, 1.0)]}, False),
        ({"sometimes": "timeout"}, True),
    ],
)
def test_numbers_that_are_wrong_in_some_repeats_are_a_regression(fields, met):
    now = table("3.1.0", {"a": "flaky"}, mode="gpu")
    now.results[0] = replace(now.results[0], **fields)
    assert compare(now, table("3.1.0", {"a": "passed"}, mode="gpu")).met is met
    assert compare(now, now).met


def test_tonights_nightly_is_compared_with_last_nights():
    then = table(["3.6.0", nightly("3.7.0+gitfff", "2026-01-01")], {"a": "crash compiled"})
    now = table(["3.6.0", nightly("3.7.0+git000", "2026-01-02")], {"a": "crash crash"})
    assert changes(now, then) == [("regressed", "a", "nightly (3.7.0+gitfff)"), ("still-failing", "a", "3.6.0")]
    assert regressed_cells(now, then) == [now.results[1].cell]


def test_a_new_release_is_compared_with_the_newest_before_it_in_its_series():
    elsewhere = environment("3.9.1", "3.9.1, torch 2.8", "2.8.0", series="torch 2.8")
    then = table(["3.2.0", "3.9.0", elsewhere, nightly("3.9.5+gitfff", "2026")], {"a": "crash compiled crash crash"})
    now = table("2.1.0 3.10.0", {"a": "crash crash"})
    found = changes(now, then)
    assert found[:2] == [("regressed", "a", None), ("regressed", "a", "3.9.0")]


def test_a_patch_release_takes_the_place_of_the_one_before():
    assert changes(table("3.3.1", {"a": "compiled"}), table("3.3.0", {"a": "compiled"})) == []


def test_losing_the_gpu_is_a_regression_but_adding_compile_mode_is_not():
    paired = environment("3.1.0", "3.1.0, torch paired", "2.5.1", series="torch paired")
    ran, compiled = table([paired], {"a": "passed"}, mode="gpu", run="gpu"), table("3.1.0", {"a": "compiled"})
    assert changes(compiled, ran) == [("regressed", "a", paired.column)]
    assert changes(merge([ran, compiled]), ran) == [("new", "a", None)]
    assert changes(compiled, merge([ran, compiled])) == [("missing", "a", paired.column)]


@pytest.mark.parametrize("verdict", ["error", "skipped"])
def test_a_file_that_is_no_longer_collected_regresses_each_of_its_cases(verdict):
    then = table("3.1.0", {"t.py::a": "compiled", "t.py::K::b[1]": "compiled"})
    now = table("3.1.0", {"t.py": verdict})
    assert changes(now, then) == [("regressed", "t.py::a", "3.1.0"), ("regressed", "t.py::K::b[1]", "3.1.0")]
    assert [change for change, *_ in changes(then, now)] == ["fixed", "fixed"]


def test_a_baseline_that_shares_no_cell_is_not_met():
    comparison = compare(table("3.1.0", {"a": "compiled"}), table("3.1.0", {"a": "passed"}, "sm_80", "gpu"))
    assert not comparison.met
    assert "nothing was compared" in comparison.notes[0]


@pytest.mark.parametrize(
    ("specifier", "code", "note"),
    [
        (">=3.3", 0, "Not counted, as skipped or without a kernel (1 case): never."),
        (">=3.0", 1, "3.0.0 fails a on sm_90."),
        ("==3.1.0", 3, "3.1.0 has no answer for a on sm_90."),
        ("==3.2.0", 3, "3.2.0 has no answer for a on sm_90."),
        (">=4", 1, "No tested release is in that range; tested: 3.0.0, 3.1.0, 3.2.0, 3.3.0."),
    ],
)
def test_require(specifier, code, note, tmp_path):
    rows = {"a": "crash partial - compiled", "never": "skipped no-kernel skipped skipped"}
    published = publish(table("3.0.0 3.1.0 3.2.0 3.3.0", rows), tmp_path, require=specifier)
    assert (published.exit_code, published.results.required.notes[0]) == (code, note)


def test_require_is_not_met_by_the_interpreter_or_by_skipping_everything():
    assert require.check(table("3.1.0", {"a": "passed"}, mode="interpret"), ">=3").met is False
    assert require.check(table("3.1.0", {"a": "skipped"}), ">=3").met is False


def test_a_shard_answers_for_its_own_part_and_the_merge_for_the_whole(tmp_path):
    baseline = saved(tmp_path / "then", table("3.0.0 3.1.0", {"a": "compiled compiled", "b": "compiled compiled"}))
    first = table("3.0.0", {"a": "compiled", "b": "compiled"}, run="1", shard="1/2")
    second = table("3.1.0", {"a": "compiled"}, run="2", shard="2/2")
    for shard in (first, second):
        published = publish(shard, tmp_path / shard.runs[0].id, baseline=baseline, require=">=3.1")
        assert (published.exit_code, shard.required.met, shard.comparison.differences) == (0, None, [])
    out = tmp_path / "out"
    assert command("report", tmp_path / "1", tmp_path / "2", "--out", out, "--baseline", baseline) == 0
    assert [(each.change, each.case) for each in folder.load(out).comparison.differences] == [("missing", "b")]
    assert command("report", out, "--out", out, "--require", "triton>=3.1") == 3


@pytest.mark.parametrize(
    ("first", "second", "difference"),
    [
        ({"pytest_args": ["-k", "fwd"]}, {"pytest_args": ["-k", "bwd"]}, "fwd against bwd"),
        ({"pytest_args": ["-k", "fwd"]}, {}, "-k, fwd against nothing"),
        ({"asked": ["3.1.0", "a.py"]}, {"asked": ["3.1.0", "b.py"]}, "a.py against b.py"),
    ],
)
def test_shards_of_different_work_do_not_make_a_whole(first, second, difference, tmp_path, capsys):
    one = saved(tmp_path / "1", table("3.1.0", {"a": "compiled"}, run="1", shard="1/2", **first))
    two = saved(tmp_path / "2", table("3.1.0", {"b": "compiled"}, run="2", shard="2/2", **second))
    assert command("report", one, two, "--out", tmp_path / "out", "--require", ">=3") == 3
    assert f"Shards 1/2 and 2/2 were not asked for the same work ({difference})" in capsys.readouterr().err
    assert command("pin", tmp_path / "out") == 3


@pytest.mark.parametrize(
    ("first", "second", "code"),
    [
        ({"shard": "1/2", "code": "old"}, {"shard": "2/2", "code": "new"}, 3),
        ({"shard": "1/2"}, {"shard": "2/2", "code": "new"}, 3),
        ({"code": "old"}, {"code": "new"}, 3),
        ({"shard": "1/2", "code": "new"}, {"shard": "2/2", "code": "new"}, 0),
        ({}, {"code": "new"}, 0),
    ],
)
def test_parts_of_different_code_do_not_make_a_whole(first, second, code, tmp_path, capsys):
    one = saved(tmp_path / "1", table("3.1.0", {"t.py::a": "compiled"}, run="1", **first))
    two = saved(tmp_path / "2", table("3.2.0", {"t.py::a": "compiled"}, run="2", **second))
    assert command("report", one, two, "--out", tmp_path / "out") == code
    assert ("The results are of different code" in capsys.readouterr().err) is bool(code)
    assert command("pin", tmp_path / "out") == code
    assert bool(capsys.readouterr().out) is not bool(code)


@pytest.mark.parametrize(
    ("nights", "codes"),
    [
        ([{"t[32]": "compiled"}, {"t[48]": "crash"}, {"t[48]": "crash"}], [0, 1, 0]),
        ([{"t": "compiled"}, {"t": "flaky"}, {"t": "crash"}], [0, 0, 1]),
        ([{"t": "partial"}, {"t": "partial:k"}], [0, 1]),
        ([{"t": "compiled"}, {}, {"t": "crash"}], [0, 0, 1]),
    ],
)
def test_a_folder_that_is_its_own_baseline_turns_red_on_the_night_of_a_new_failure(nights, codes, tmp_path):
    results = [table("3.1.0", rows | {"other": "compiled"}) for rows in nights]
    assert [publish(each, tmp_path, baseline=tmp_path).exit_code for each in results] == codes


def test_the_first_night_says_that_nothing_was_compared(tmp_path, capsys):
    def night(verdict, baseline):
        source = saved(tmp_path / verdict, table("3.1.0", {"a": verdict}))
        return command("report", source, "--out", tmp_path / "out", "--baseline", tmp_path / baseline)

    assert night("compiled", "elsewhere") == 2
    assert night("compiled", "out") == 0
    assert "Nothing was compared" in capsys.readouterr().err
    assert night("crash", "out") == 1


def test_a_shard_that_sees_a_failure_breaks_require(tmp_path):
    def code(verdict):
        return publish(table("3.1.0", {"a": verdict}, shard="1/2"), tmp_path, require=">=3").exit_code

    assert [code("crash"), code("partial"), code("skipped")] == [1, 3, 0]


@pytest.mark.parametrize(
    ("results", "reason"),
    [
        (table("3.1.0", {"a": "crash"}, complete=False, planned=9), "stopped with 1 of its 9 cells"),
        (table(["3.1.0", environment("3.2.0", error="no wheel")], {"a": "crash untested"}), "3.2.0 could not be used"),
        (table("3.1.0", {"a": "crash"}, shard="2/3"), "Missing shards: 1/3, 3/3."),
        (table("3.1.0", {"a": "skipped", "b": "untested"}), "Nothing was observed"),
        (table("", {}), "Nothing was observed"),
    ],
)
def test_incomplete_outranks_a_gate(results, reason, tmp_path, capsys):
    assert command("report", saved(tmp_path / "in", results), "--out", tmp_path / "out", "--require", ">=3") == 3
    err = capsys.readouterr().err
    assert reason in err
    assert "--require '>=3' is not met" in err or "--require '>=3' has no answer" in err


def test_the_output_folder_can_be_its_own_baseline_through_an_interrupted_run(tmp_path):
    def night(rows, **fields):
        return publish(table("3.1.0", rows, **fields), tmp_path, baseline=tmp_path).exit_code

    assert publish(table("3.1.0", {"a": "compiled", "b": "compiled"}), tmp_path).exit_code == 0
    assert night({"a": "crash"}, complete=False) == 3
    assert night({"a": "crash", "b": "compiled"}) == 1
    assert night({"a": "crash", "b": "compiled"}) == 0


def test_a_missing_cell_is_told_in_the_terminal_and_the_summary(tmp_path, capsys):
    then = saved(tmp_path / "then", table("3.1.0", {"kept": "compiled", "deleted": "compiled"}))
    now = saved(tmp_path / "now", table("3.1.0", {"kept": "compiled"}))
    assert command("report", now, "--out", now, "--baseline", then) == 0
    assert "Missing: 1 cell that the baseline observed, of deleted." in capsys.readouterr().err
    assert "The test deleted has" in (now / "summary.md").read_text()


def test_drawing_again_needs_no_baseline_and_changes_nothing(tmp_path):
    then = saved(tmp_path / "then", table("3.1.0", {"a": "compiled"}))
    assert publish(table("3.1.0", {"a": "crash"}), tmp_path / "now", baseline=then, require=">=3").exit_code == 1
    first = (tmp_path / "now").rename(tmp_path / "first")  # the page's commands name its folder
    assert command("report", first, "--out", tmp_path / "now") == 0
    for name in (folder.RESULTS, *folder.DOCUMENTS):
        assert (first / name).read_bytes() == (tmp_path / "now" / name).read_bytes()


@pytest.mark.parametrize("words", [["--require", "=>3"], ["--baseline", "nowhere"], ["nowhere"]])
def test_wrong_usage_writes_nothing(words, tmp_path):
    source = saved(tmp_path / "in", table("3.1.0", {"a": "compiled"}))
    assert command("report", source, *words, "--out", tmp_path / "out") == 2
    assert not (tmp_path / "out").exists()
