"""The summary that closes a run."""

import io
import math
import re

import pytest
from msgspec.structs import replace
from result_tables import command, environment, saved, table
from rich.console import Console

from triton_compat.core.model import Failure, LaunchTime, Source
from triton_compat.reports.analysis.baseline import compare
from triton_compat.reports.merge import merge
from triton_compat.reports.render.terminal import print_summary

RELEASES = "2.0.0 2.1.0 2.2.0 2.3.1 3.0.0 3.1.0 3.2.0 3.3.1 3.4.0 3.5.1 3.6.0 3.7.1 3.8.0 3.9.0"


def printed(results, width=80, terminal=False):
    console = Console(file=io.StringIO(), width=width, force_terminal=terminal)
    print_summary(results, console)
    return console.file.getvalue()


def words(text):
    return [line.split() for line in text.splitlines()]


def rows(text):
    """Return how many rows the text takes on a screen of 100 columns."""
    return sum(max(1, math.ceil(len(line) / 100)) for line in text.splitlines())


def reported(results, folder, capsys, *options):
    """Return the exit code of `report`, its standard output, and its standard error."""
    return command("report", saved(folder, results), "--out", folder, *options), *capsys.readouterr()


def test_the_answer_comes_first():
    text = printed(table("3.4.0 3.6.0 3.9.0", {"f.py::a": "compiled compiled crash", "f.py::b": "compiled compiled -"}))
    assert [" ".join(line) for line in words(text.strip())][:6] == [
        "Triton standing cells of each, for sm_90",
        "3.4.0, 3.6.0 compiles 2 compiled",
        "3.9.0 fails 1 crash, 1 not observed",
        "`compiled` means that nothing ran, so no number was checked.",
        "Pin: triton>=3.4.0,!=3.5.*,<=3.6.0 (compiled only)",
        "",
    ]
    assert "the message of a crash\n    in f.py::a\n" in text
    assert "pass" not in text


def test_releases_share_a_row_only_with_neighbours_of_the_same_counts():
    text = printed(table("3.1.0 3.2.0 3.4.0 3.6.0", {"a": "compiled " * 4, "b": "compiled partial compiled compiled"}))
    assert [" ".join(line) for line in words(text.strip())][1:4] == [
        "3.1.0 compiles 2 compiled",
        "3.2.0 unknown 1 partial, 1 compiled",
        "3.4.0, 3.6.0 compiles 2 compiled",
    ]
    assert "(compiled only; no answer for 3.2.0)" in text


@pytest.mark.parametrize(
    ("results", "options", "said"),
    [
        (table("3.6.0", {"a": "crash"}), [], "nothing to pin: every tested release fails."),
        (table("3.4.0 3.6.0", {"a": "crash partial"}), [], "nothing to pin: there is no answer for 3.6.0"),
        (table("3.6.0", {"a": "passed"}, mode="interpret"), [], "interpret mode do not speak for a release."),
        (table("3.6.0", {"a": "compiled"}), ["--require=>=3"], "--require '>=3' is met."),
        (table("3.6.0", {"a": "crash"}), ["--require=>=3"], "--require '>=3' is not met."),
        (table("3.6.0", {"a": "compiled"}), ["--max-slowdown=5"], "--max-slowdown 5 has no answer."),
        (table("3.6.0", {"a": "compiled"}, cases_left_out=7), [], "This is a sample: --cases left out 7 cases."),
    ],
)
def test_the_answer_says_what_is_lacking_and_how_a_gate_came_out(results, options, said, tmp_path, capsys):
    _, out, _ = reported(results, tmp_path, capsys, *options)
    assert said in out.strip().partition("\n\n")[0]


def test_incomplete_results_say_so_before_all_else_and_meet_no_baseline(tmp_path, capsys):
    then = saved(tmp_path / "then", table("3.6.0", {"a": "compiled"}))
    _, out, _ = reported(table("3.6.0", {"a": "compiled"}), tmp_path / "whole", capsys, "--baseline", then)
    assert "--baseline is met: 0 regressed, 1 unchanged." in out
    stopped = table("3.6.0", {"a": "compiled"}, complete=False, planned=9)
    _, out, _ = reported(stopped, tmp_path / "stopped", capsys, "--baseline", then)
    assert out.startswith("\nThese results are incomplete. Run run stopped with 1 of its 9 cells observed.\n")
    assert "--baseline is undecided" in out and "Pin" not in out


def with_causes(results):
    """Give each case's failures a cause of their own, with a message and a place of the usual length."""
    for cell in (cell for cell in results.results if cell.failure):
        name = cell.case.partition("::")[2]
        message = f"LLVM ERROR: Failed to emit transfer from register to shared in {name}"
        cell.failure = Failure("unknown", "test", message, kernel=f"{name}_forward", source=Source("kernels/a.py", 142))
    return results


def test_a_usual_run_fits_a_screen_with_all_its_causes(tmp_path, capsys):
    cells = {f"kernels/test_flash.py::test_{number}": "compiled " * 7 for number in range(9)} | {
        "kernels/test_flash.py::test_torch_compile": "untested untested" + " compiled" * 5,
        "kernels/test_ring.py::first": "compiled compiled crash crash compiled compiled compiled",
        "kernels/test_ring.py::second": "compiled compiled compiled crash compiled compiled compiled",
        "kernels/test_ring.py::third": "compiled " * 6 + "compile-error",
    }
    results = with_causes(table("2.1.0 2.3.1 3.1.0 3.2.0 3.4.0 3.6.0 3.9.0", cells))
    code, out, err = reported(results, tmp_path, capsys, "--require=>=3.4")
    assert code == 1 and rows(out + err) <= 30
    assert re.findall(r"in the kernel (\w+)_forward", out) == ["third", "first", "second"]
    assert "2 cells untested" in out


def test_the_cause_that_fails_the_newest_release_is_never_cut_for_larger_ones():
    cells = {f"f.py::old_{number}": "crash crash passed" for number in range(20)}
    text = printed(with_causes(table("3.1.0 3.2.0 3.6.0", cells | {"f.py::new": "passed passed wrong"}, mode="gpu")))
    assert re.findall(r"in the kernel (\w+)", text)[0] == "new_forward"


def test_a_check_of_29_kernels_fits_a_screen_and_names_those_that_fail(tmp_path, capsys):
    cells = {f"ops.py::k{number}": f"{'wrong' if number < 5 else 'passed'} passed passed" for number in range(29)}
    results = with_causes(table("3.2.0 3.6.0 3.7.1", cells, mode="gpu", command="python train.py"))
    for cell in results.results:
        kernel = cell.case.partition("::")[2]
        cell.failure = cell.failure and replace(cell.failure, kernel=kernel)
        if cell.environment != results.environments[1].id:
            cell.times = [LaunchTime(kernel, {}, 1, 2e-5, results.environments[1].id, 1e-5, 1e-7)]
    _, out, err = reported(results, tmp_path, capsys, "--max-slowdown=5")
    assert rows(out + err) <= 30
    assert "5 kernels fail somewhere: k0, k1, k2, k3, k4." in out and "Time in kernels on 3.2.0: +100%" in out


def test_a_large_run_fits_a_screen_and_counts_what_it_leaves_out():
    cells = {f"tests/test_ops.py::test_attention[{number}]": "compiled " * 14 for number in range(100)}
    names = [f"test_{number}_with_a_name_that_is_far_too_long_for_any_of_these_terminals" for number in range(20)]
    runs = [
        table(RELEASES, cells | {f"t.py::{name}": "compiled " * 13 + last for name in names}, target=target, run=target)
        for target, last in {"sm_80": "compiled", "sm_86": "crash", "sm_90": "-"}.items()
    ]
    text = printed(with_causes(merge(runs)), 100)
    assert rows(text) <= 30
    assert "20 crash, 20 not observed, 320 compiled" in text and "20 kernels fail somewhere" in text
    assert f"    in t.py::{names[0]}\n" in text
    shown = text.count("1 cell for sm_86: ")
    assert shown and f"{20 - shown} more causes" in text


def test_environments_with_one_triton_are_told_apart():
    columns = [environment("3.6.0", torch="2.10.0"), environment("3.6.0", torch="2.13.0", declared=False)]
    text = printed(table(columns, {"f.py::a": "passed wrong"}, mode="gpu"))
    assert re.search(r"3\.6\.0 \(torch 2\.10\.0\) +passes", text)
    assert re.search(r"3\.6\.0 \(torch 2\.13\.0\)\* +fails", text)


def test_regressed_and_missing_cells_are_named():
    results = table("3.6.0", {"f.py::a": "crash"})
    results.comparison = compare(results, table("3.6.0", {"f.py::a": "compiled", "f.py::b": "compiled"}))
    text = printed(results)
    assert "regressed f.py::a, sm_90: compiled on 3.6.0, now crash on 3.6.0" in text
    assert "missing test f.py::b has no result now, in place of 1 cell." in text


def test_unknown_cells_give_their_reason():
    results = table("3.6.0", {"f.py::a": "untested"})
    results.results[0].notes = ["No kernel was launched"]
    assert "1 cell untested: No kernel was launched" in printed(results)


def test_a_target_that_never_works_leaves_the_others_a_pin():
    runs = [
        table("3.6.0 3.9.0", {"f.py::a": "compiled crash"}, target="sm_80", run="one"),
        table("3.6.0 3.9.0", {"f.py::a": "crash crash"}, target="sm_86", run="two"),
    ]
    assert re.findall("Pin.*", printed(merge(runs))) == ["Pin for sm_80 alone: triton==3.6.0  (compiled only)"]


def test_a_lone_shard_has_no_pin():
    text = printed(table("3.6.0", {"f.py::a": "compiled"}, shard="1/2"))
    assert "shard 1/2 alone" in text and "Pin" not in text


def test_users_text_stays_text():
    hostile = "[/bold][red]:smile:\x1b[2J\x1b]0;title\x07\r"
    results = table([environment(hostile)], {f"f.py::a{hostile}": "crash"})
    results.results[0].failure.message = f"{hostile}!"
    text = re.sub(r"\x1b\[[\d;]*m", "", printed(results, 200, terminal=True))
    assert text.count(r"[/bold][red]:smile:\x1b[2J\x1b]0;title\x07\r") >= 4
    assert text.replace("\n", "").isprintable()
