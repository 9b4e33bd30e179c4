"""Merging, and the summary and order of what was merged."""

import itertools

from result_tables import command, environment, nightly, saved, table

from triton_compat.core.model import Kernel
from triton_compat.core.ordering import environments_in_order, targets_in_order
from triton_compat.reports import folder
from triton_compat.reports.analysis import completeness, summary
from triton_compat.reports.attachments import attach
from triton_compat.reports.merge import merge


def test_the_worse_verdict_stands_in_any_order_and_the_report_says_so():
    parts = [
        table("3.1.0", {"a": verdict, "b": "passed"}, mode="gpu", run=gpu, gpu=gpu)
        for gpu, verdict in [("H100", "passed"), ("H200", "wrong"), ("H800", "skipped")]
    ]
    first, *others = (merge(order) for order in itertools.permutations(parts))
    assert all(other == first for other in others)
    disputed, agreed = first.results
    assert (disputed.verdict, disputed.gpu, agreed.notes) == ("wrong", "H200", [])
    assert "passed in run H100 on H100; wrong in run H200 on H200" in disputed.notes[0]
    assert summary.cautions(first) == ["Merged runs disagree on 1 cell; the worse verdict stands."]
    assert merge([first, first]) == merge([first, parts[1]]) == first


def test_a_failed_file_meets_its_cases_from_another_shard():
    failed = table("3.0.0", {"tests/t.py": "error"}, run="1", shard="1/2")
    fine = table("3.1.0", {"tests/t.py::a": "compiled", "tests/t.py::b[x::y]": "compiled"}, run="2", shard="2/2")
    merged = merge([failed, fine])
    assert [each.case for each in merged.results if each.verdict == "error"] == [each.case for each in fine.results]
    assert completeness.gaps(merged) == []


def test_another_gpus_shard_does_not_stand_in_for_a_missing_one():
    shards = [("T4", "1/2"), ("T4", "2/2"), ("H100", "1/2")]
    parts = [table("3.1.0", {shard: "passed"}, run=gpu + shard, shard=shard, gpu=gpu) for gpu, shard in shards]
    assert completeness.gaps(merge(parts)) == ["Missing shard: 2/2 on H100."]


def test_an_environment_that_one_shard_could_not_build_keeps_its_error():
    built = table("3.1.0", {"a": "compiled"}, run="2")
    unbuilt = table([environment("3.1.0", error="disk full")], {"b": "untested"}, run="1")
    assert completeness.gaps(merge([built, unbuilt])) == ["The environment 3.1.0 could not be used: disk full"]


def test_a_kernel_is_unreached_only_if_no_shard_reached_it():
    parts = [table("3.1.0", {run: "compiled"}, run=run, unreached=["k.py::never", f"k.py::{run}"]) for run in "ab"]
    for part in parts:
        part.results[0].kernels = [Kernel("kernel", {}, "compiled", 0)]
    nothing_ran = table("3.1.0", {"c": "untested"}, run="c")
    assert summary.unreached(merge([*parts, nothing_ran])) == ["k.py::never"]


def test_merging_into_one_of_the_folders_brings_the_others_logs(tmp_path):
    for name in "ab":
        results = table("3.1.0", {name: "crash"}, run=name)
        results.results[0].log = attach(tmp_path / name, "logs", f"log of {name}".encode(), ".txt")
        saved(tmp_path / name, results)
    assert command("report", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "a") == 0
    logs = [(tmp_path / "a" / each.log).read_text() for each in folder.load(tmp_path / "a").results]
    assert logs == ["log of a", "log of b"]


def test_versions_sort_by_number_and_nightlies_by_date():
    columns = [nightly("3.7.0+gitaaa", "2026-02-01"), "3.10.0", nightly("3.7.0+gitfff", "2026-01-01"), "3.9.0"]
    in_order = [each.triton for each in environments_in_order(table(columns, {}))]
    assert in_order == ["3.9.0", "3.10.0", "3.7.0+gitfff", "3.7.0+gitaaa"]
    parts = [table("3.1.0", {"a": "compiled"}, target=target) for target in ("sm_100", "sm_90")]
    assert targets_in_order(merge(parts)) == ["sm_90", "sm_100"]


def test_an_unknown_cell_that_the_gates_excuse_does_not_replace_one_that_they_do_not():
    for excused, other in [("no-kernel", "partial"), ("skipped", "partial"), ("untested", "partial:k")]:
        parts = [table("3.1.0", {"a": word}, run=word) for word in (excused, other)]
        assert [merge(order).results[0].run for order in (parts, parts[::-1])] == [other, other]


def test_failures_are_grouped_by_size_with_since_when():
    rows = {"small": "wrong compiled compiled compiled compiled", "large": "compiled untested crash crash compiled"}
    large, small = summary.failure_groups(table("2.1.0 2.2.0 2.3.1 3.1.0 3.2.0", rows))
    assert (large.cases, len(large.results)) == (["large"], 2)
    assert (large.last_good.triton, large.since.triton, large.fixed_in.triton) == ("2.1.0", "2.3.1", "3.2.0")
    assert (small.last_good, small.fixed_in.triton) == (None, "2.2.0")
