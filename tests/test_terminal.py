"""The summary that closes a run."""

import io
import re

import pytest
from result_tables import environment, table
from rich.console import Console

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


def test_a_small_run_is_spelt_out():
    text = printed(table("3.6.0 3.9.0", {"f.py::a": "compiled crash", "f.py::b": "compiled -"}))
    assert ["a", "compiled", "crash"] in words(text)
    assert ["b", "compiled", "not", "observed"] in words(text)
    assert "the message of a crash" in text
    assert "Pin: triton==3.6.0  (compiled only)\n" in text
    assert "pass" not in text


@pytest.mark.parametrize("width", [80, 100, 120])
def test_a_large_run_fits_and_shows_what_fails(width):
    rows = {f"tests/test_ops.py::test_attention[{number}]": "compiled " * 14 for number in range(1000)}
    odd = "tests/test_ops.py::test_with_a_name_that_is_far_too_long_for_any_of_these_terminals"
    runs = [
        table(RELEASES, rows | {odd: "compiled " * 13 + last}, target=target, run=target)
        for target, last in {"sm_80": "compiled", "sm_86": "crash", "sm_90": "-"}.items()
    ]
    text = printed(merge(runs), width)
    lines = text.splitlines()
    assert len(lines) < 40
    to_copy = ("far_too_long", "triton>=", "--fill")  # such a line is never broken
    assert [line for line in lines if len(line) > width and not any(part in line for part in to_copy)] == []
    assert odd.partition("::")[2] in text
    assert [*["ooo"] * 13, "oX_"] in words(text)
    assert "X crash" in text and "_ not observed" in text


def test_too_many_columns_leave_the_counts():
    releases = [f"3.{minor}.0" for minor in range(40)]
    text = printed(table(releases, {"f.py::a": "compiled " * 40}))
    assert "too wide" in text
    assert ["40", "3.39.0", "compiles", "1", "compiled"] in words(text)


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
