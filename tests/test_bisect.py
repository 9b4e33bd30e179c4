"""`triton-compat bisect`: real searches, and the rules that they follow."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import SAMPLES, compat, write
from triton_compat.core.model import Environment, Failure, Kernel, Output, Result, Source
from triton_compat.matrix.bisection import upstream
from triton_compat.matrix.bisection.ir import first_difference
from triton_compat.matrix.bisection.search import search
from triton_compat.reports.analysis.judgement import judge
from triton_compat.reports.folder import load


def bisect(tmp_path, sample, case, good, bad, *more):
    path = shutil.copy(SAMPLES / sample, tmp_path)
    return compat("bisect", f"{path}::{case}", "--good", good, "--bad", bad, *more, cwd=tmp_path)


def test_finds_the_release_that_fixed_an_abort(tmp_path):
    case = "test_rescaled_scores_eight_warps"
    process = bisect(tmp_path, "triggers/test_triggers.py", case, "3.2", "3.0.0", "--mode", "compile")
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.splitlines()[-3:] == [
        "Upstream's changes: https://github.com/triton-lang/triton/compare/v3.1.0...v3.2.0",
        "Last bad build: 3.1.0",
        "First fixed build: 3.2.0",
    ]
    assert "rescaled_scores: the first IR stage that differs is " in process.stdout
    assert "  --- 3.1.0\n  +++ 3.2.0\n" in process.stdout and "loc(" not in process.stdout
    assert not (tmp_path / "compat-report").exists()


def test_each_kernel_has_its_own_ir_where_the_failure_names_none(tmp_path):
    source = """
        import torch, triton, triton.language as tl

        IS_NEW = triton.__version__ == "3.3.1"
        VALUE = tl.constexpr(7.0 if IS_NEW else 5.0)

        @triton.jit
        def same(X):
            tl.store(X, 1.0)

        @triton.jit
        def chosen(X):
            tl.store(X, VALUE)

        def test_both():
            x = torch.empty(1, device="cuda")
            same[(1,)](x)
            chosen[(1,)](x)
            if IS_NEW:
                raise KeyError("no kernel is at fault")
    """
    write(tmp_path, {"test_a.py": source})
    process = compat("bisect", "test_a.py::test_both", "--good=3.3.0", "--bad=3.3.1", "--mode=compile", cwd=tmp_path)
    assert "same: the IR is the same at every stage that was reached, up to ptx." in process.stdout, process.stdout
    assert "chosen: the first IR stage that differs is ttir.\n" in process.stdout
    assert "+    %_ = arith.constant 7.0" in process.stdout


def test_follows_drift(tmp_path):
    more = ("--mode", "interpret", "--out", "builds")
    process = bisect(tmp_path, "bisect/test_planted.py", "test_drifts_from_3_3", "3.2.0", "3.3.1", *more)
    assert process.stdout.splitlines()[-1:] == ["First bad build: 3.3.0"], process.stdout + process.stderr
    assert sorted(cell.verdict for cell in load(tmp_path / "builds").results) == ["drifted", "drifted", "passed"]


def test_follows_wrong_numbers_and_steps_over_another_failure(tmp_path):
    case = "test_wrong_from_3_3_1_and_broken_on_3_3_0"
    process = bisect(tmp_path, "bisect/test_planted.py", case, "3.2.0", "3.3.1", "--mode", "interpret")
    assert "3.3.0: skipped, as it fails in another way" in process.stdout, process.stdout + process.stderr
    assert process.stdout.splitlines()[-1] == "First bad build: 3.3.1, or one of those skipped just before it: 3.3.0"
    assert process.returncode == 3


def test_ends_that_are_swapped_are_found_out_first(tmp_path):
    process = bisect(tmp_path, "triggers/test_triggers.py", "test_block_pointer", "3.9.0", "3.6.0", "--mode", "compile")
    assert (process.returncode, "Swap them" in process.stderr) == (2, True), process.stderr
    assert "3.8.0" not in process.stderr


def test_an_option_that_contradicts_the_search_is_refused(tmp_path):
    process = bisect(tmp_path, "bisect/test_planted.py", "test_x", "3.1.0", "3.6.0", "--triton", "3.2.0")
    assert (process.returncode, "--triton does not apply" in process.stderr) == (2, True)


@given(st.data(), st.integers(2, 200))
def test_the_search_brackets_the_change_as_tightly_as_can_be(data, count):
    change = data.draw(st.integers(1, count - 1))
    broken = data.draw(st.sets(st.integers(0, count - 1))) - {0, count - 1}
    asked = []

    def like_newest(place):
        asked.append(place)
        return None if place in broken else place >= change

    testable = set(range(count)) - broken
    assert search(count, like_newest) == (
        max(p for p in testable if p < change),
        min(p for p in testable if p >= change),
    )
    assert len(set(asked)) == len(asked) and not {0, count - 1} & set(asked)
    assert len(set(asked) - broken) <= count.bit_length()


def cell(verdict, cause=None, group="", kernel="k", line=1, **more):
    failure = cause and Failure(cause, "llir", "", group, kernel=kernel, source=Source("t.py", line))
    return Result("t.py::t", "run", "environment", "sm_90", "gpu", verdict, failure, **more)


def outside(name):
    return [Output(name, 1.0, 0.1, within=False)]


def moved(name, drift):
    return [Output(name, 0.0, 0.1, drift, drift_allowed=0.01)]


ABORT = cell("crash", "layout-assert", "a")
RULE = cell("compile-error", "language-rule", "a")
ERROR = cell("error", "test-error", "a")
WRONG = cell("wrong", "wrong-numbers", outputs=outside("grad q"))
DRIFTED = cell("drifted", outputs=moved("out", 0.05))


@pytest.mark.parametrize(
    ("result", "followed", "judgement"),
    [
        (cell("crash", "layout-assert", "reworded", line=2), ABORT, "bad"),
        (cell("crash", "layout-assert", "a", kernel="another"), ABORT, "untestable"),
        (cell("crash", "unsupported-target", "b"), ABORT, "untestable"),
        (cell("skipped", "layout-assert", "a"), ABORT, "untestable"),
        (cell("untested"), ABORT, "untestable"),
        (cell("partial"), ABORT, "untestable"),
        (cell("partial", kernels=[Kernel("k", {}, "compiled", 0)]), ABORT, "good"),
        (cell("compile-error", "language-rule", "reworded"), RULE, "bad"),
        (cell("compile-error", "language-rule", "b", line=2), RULE, "untestable"),
        (cell("error", "test-error", "b"), ERROR, "untestable"),
        (cell("wrong", "non-finite-output", outputs=outside("grad q")), WRONG, "bad"),
        (cell("wrong", "wrong-numbers", outputs=outside("out")), WRONG, "untestable"),
        (cell("flaky", "flaky", outputs=outside("grad q")), WRONG, "untestable"),
        (DRIFTED, WRONG, "good"),
        (WRONG, DRIFTED, "untestable"),
        (cell("passed", outputs=moved("out", 0.001)), DRIFTED, "good"),
        (cell("passed", outputs=moved("out", None)), DRIFTED, "untestable"),
    ],
)
def test_the_same_failure_and_not_just_any(result, followed, judgement):
    assert judge(result, followed) == judgement


NUMBERED = """#loc = loc("/a/k.py":3:0)
tt.func @k_0d1d(%arg0: f32 loc("/a/k.py":3:0), %arg1: f32 loc("/a/k.py":3:0)) {
  scf.if %arg0 { %0 = triton_gpu.f %arg0 : f32 loc(callsite(#loc1 at #loc2)) }
  %0 = arith.subf %arg0, %arg1 : f32 loc(#loc3)
}"""
NAMED = """tt.func @k(%x: f32 loc("x"("/b (copy)/k.py":9:1)), %y: f32 loc("y"(#loc))) {
  scf.if %x { %inner = ttg.f %x : f32 }
  %x_12 = arith.subf %x, %y : f32 loc(#loc7)
}"""


def test_locations_and_names_are_no_difference():
    old = {
        "ttir": NUMBERED,
        "llir": "%5 = add i32 %3, 1, !dbg !7\n!7 = !{}",
        "ptx": ".loc 1 2 3\nmov %r1, %tid.x; // a",
    }
    new = {"ttir": NAMED, "llir": "%9 = add i32 %4, 1, !dbg !2", "ptx": "mov %r7, %tid.x;\n.section .debug_info\n.b8 1"}
    assert first_difference({"old": old, "new": new}) is None
    other_axis = {**new, "ptx": "mov %r7, %tid.y;"}
    assert first_difference({"old": old, "new": other_axis}).stage == "ptx"


def test_swapped_operands_are_a_difference():
    difference = first_difference({"old": {"ttir": NUMBERED}, "new": {"ttir": NAMED.replace("%x, %y", "%y, %x")}})
    assert "+  %3 = arith.subf %1, %0 : f32" in difference.lines


def test_a_build_that_stops_half_way():
    ir = {"old": {"ttir": NUMBERED, "ttgir": NUMBERED}, "new": {"ttir": NAMED}}
    assert first_difference(ir) == ("ttgir", [], "new")


@pytest.mark.parametrize(
    ("kind", "older", "newer", "link"),
    [
        ("release", "2.1.0", "2.2.0", "compare/v2.1.0...release/2.2.x"),
        ("release", "2.3.0", "2.3.1", "commits/release/2.3.x"),
        ("nightly", "3.7.0+git1a2b3c4", "3.7.0+git5d6e7f8", "compare/1a2b3c4...5d6e7f8"),
        ("nightly", "3.0.0.post20240701", "3.0.0.post20240702", "commits/main?since=2024-07-01&until=2024-07-02"),
        ("fork", "1.0+git1a2b3c4", "1.1+git5d6e7f8", None),
    ],
)
def test_the_link_upstream(kind, older, newer, link):
    first, second = (
        Environment("", "", version, "", "", kind=kind, built=f"2024-07-0{day}" if "post" in version else None)
        for day, version in ((1, older), (2, newer))
    )
    assert upstream.comparison(first, second) == (link and f"https://github.com/triton-lang/triton/{link}")
