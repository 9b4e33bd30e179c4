"""Who is blamed when the results of one launch differ, from made-up distances."""

import asyncio
import dataclasses
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from triton_compat.core.model import OLD_VERSION, Environment, Failure, Finding, Kernel, Launches, Result
from triton_compat.harness.protocol.launches import Launch, Offer, Start, Storage, Tried, View
from triton_compat.matrix.launches import case_cell, pairing
from triton_compat.matrix.launches.comparing import LaunchComparison
from triton_compat.matrix.launches.judging import Trust, judge
from triton_compat.matrix.launches.measures import FIRST_VARIANT, Measures, Side, Variant
from triton_compat.matrix.launches.servers import Attempt

HALF = 2.0**-11
SAME, FAR = [None], [0.9]


def outcomes(groups, distance=0.9, anchor=None, dtype="float16", tried=(), trust=(), inexact=None, **measured):
    """`groups` are words such as "ab c": releases a and b gave the same bits, and c others."""
    launch = Launch(storages=[Storage(64, dtype)], views=[View("Out", "", 0)])
    members = [[OLD_VERSION if each == "O" else each for each in word] for word in groups.split()]
    sides = {
        name: Side(Environment(name, name, name, None, None), launch, inexact if name == OLD_VERSION else None)
        for own in members
        for name in own
    }
    measures = Measures(launch, sides, examined=Tried(**{"rounding": HALF, **dict(tried)}), **measured)
    measures.groups = {own[0]: own for own in members}
    measures.apart = {frozenset((one[0], other[0])): [distance] for one in members for other in members if one != other}
    return {name: each.outcome for name, each in judge(measures, Trust(anchor, **dict(trust))).items()}


def variants(**groups):
    return {group: [Variant({"num_warps": 2}, apart) for apart in own] for group, own in groups.items()}


@pytest.mark.parametrize(
    ("distance", "measured", "expected"),
    [
        (2 * HALF, {}, {}),
        (0.01, {}, {"b": "drifted"}),
        (0.01, {"rounding": [[0.006], [None]]}, {}),
        (0.03, {}, {"b": "wrong"}),
        (0.01, {"update": [0.005]}, {"b": "wrong"}),
        (0.002, {"update": [0.001]}, {"b": "drifted"}),
        (0.9, {"rounding": [[0.5]]}, {"b": "unjudged"}),
        (0.1, {"noise": {"b": [0.08]}, "tried": {"unordered": True}}, {"b": "unjudged"}),
        (0.9, {"unmeasured": True}, {"b": "unjudged"}),
        (0.9, {"tried": {"ambiguous": "it picks an index"}}, {"b": "unjudged"}),
        (1e-6, {"dtype": "int32", "tried": {"rounding": 0.0}}, {"b": "wrong"}),
    ],
)
def test_how_large_a_difference_must_be(distance, measured, expected):
    assert outcomes("a b", distance, "a", **measured) == expected


def test_evidence_outranks_the_anchor_and_with_neither_both_sides_are_unknown():
    assert outcomes("a b") == {"a": "unjudged", "b": "unjudged"}
    assert outcomes("a bc", anchor="a") == {"a": "wrong"}
    assert outcomes("ad bc", anchor="a") == {"b": "wrong", "c": "wrong"}
    gives_way = variants(a=[{"a": SAME, "b": FAR}], b=[{"a": SAME, "b": FAR}])
    assert outcomes("a bc", anchor="b", variants=gives_way) == {"b": "wrong", "c": "wrong"}
    assert outcomes("a bc", anchor="b", interpreted={"a": SAME, "b": FAR}) == {"b": "wrong", "c": "wrong"}
    assert outcomes("a bc", anchor="b", trust={"passed": "a", "failed": "b"}) == {"b": "wrong", "c": "wrong"}
    assert outcomes("a bc", anchor="a", trust={"known_good": True}) == {"b": "wrong", "c": "wrong"}


def test_neither_the_anchor_nor_a_majority_is_trusted_where_the_program_has_failed():
    assert outcomes("ab c", anchor="a", trust={"suspect": "a"}) == dict.fromkeys("abc", "unjudged")
    assert outcomes("a bc", anchor="a", trust={"suspect": "a"}) == {"a": "wrong"}


def test_a_kernel_that_minds_its_warps_on_both_sides_is_not_blamed():
    swapping = variants(a=[{"a": FAR, "b": SAME}], b=[{"a": SAME, "b": FAR}])
    assert outcomes("a b", anchor="a", variants=swapping) == {"b": "unjudged"}


def test_random_numbers_are_blamed_only_on_a_release_that_disagrees_with_itself():
    assert outcomes("a bc", tried={"random": True}) == dict.fromkeys("abc", "unjudged")
    assert outcomes("a b", tried={"random": True}, variants=variants(a=[{"a": FAR, "b": SAME}])) == {"a": "wrong"}


def test_a_race_is_wrong_whatever_else_is_known_unless_it_is_harmless_or_comes_of_atomics():
    assert outcomes("a", noise={"a": [0.01]}) == {"a": "wrong"}
    assert outcomes("a bc", anchor="b", noise={"b": [0.1], "c": [0.3]}) == {"b": "wrong", "c": "wrong"}
    assert outcomes("ab", noise={"a": [0.1]}) == {"a": "wrong"}
    assert outcomes("a", noise={"a": [2 * HALF]}) == {}
    assert outcomes("a", noise={"a": [0.1]}, tried={"unordered": True}) == {}


@pytest.mark.parametrize(
    ("second", "expected"),
    [({"a": FAR, FIRST_VARIANT: SAME}, "wrong"), ({"a": SAME, FIRST_VARIANT: FAR}, "warning"), (None, "drifted")],
)
def test_a_second_variant_says_which_is_the_odd_one(second, expected):
    own = variants(a=[{"a": FAR}, *filter(None, [second])])
    assert outcomes("a", variants=own, tried={"any_warps": True}) == {"a": expected}
    assert outcomes("a", variants=own) == {}


def test_the_old_version_is_right_unless_it_was_launched_otherwise():
    assert outcomes("ab O", anchor="a") == {"a": "wrong", "b": "wrong"}
    assert outcomes("ab O", anchor="a", inexact="other blocks") == {"a": "unjudged", "b": "unjudged"}
    assert outcomes("aO b", anchor="b") == {"b": "wrong"}


def record(seed=1, block=64, stages=2, **fields):
    keywords = {"BLOCK": str(block), "num_stages": str(stages)}
    return Launch("k", ["seed", "BLOCK"], ["BLOCK"], [str(seed)], keywords, name="k", **fields)


@pytest.mark.parametrize(
    ("known", "offered", "expected"),
    [
        ([record(block=32), record()], record(), 1),
        ([record(block=32)], record(), 0),
        ([record(seed=2)], record(), None),
        ([record(block=32, tuning="x"), record(tuning="x")], record(stages=3, tuning="x"), 1),
        ([record(block=32, tuning="x")], record(tuning="x"), None),
        ([record(generated=True)], record(block=32, generated=True), None),
    ],
)
def test_which_launch_of_another_release_is_the_same_one(known, offered, expected):
    assert pairing.counterpart(offered, "new", [{"old": each} for each in known]) == expected
    other = dataclasses.replace(offered, grid=[7])
    assert pairing.counterpart(offered, "new", [{"old": each, "new": other} for each in known]) is None


@pytest.mark.parametrize(
    ("compares", "covered", "verdict"), [(True, set(), "partial"), (True, {"1"}, "passed"), (False, set(), "passed")]
)
def test_a_launch_that_was_made_and_never_tried_is_counted_as_not_judged(compares, covered, verdict):
    own = Result(case="test_k", environment="a", target="sm_90", mode="gpu", verdict="passed", run="r")
    cell = case_cell.cell(
        case_cell.Ended(own, {"1": Launch(name="k")}, covered, {"1": "k"}), [], compares=compares, trust=Trust()
    )
    assert (cell.verdict, cell.launches.seen, cell.launches.unjudged) == (verdict, 1, ["k"])
    assert [(each.kernel, each.outcome) for each in cell.launch_list] == [("k", "unjudged")]


@pytest.mark.parametrize(("wrong", "named"), [("b", "b"), ("ab", None)])
def test_a_failed_check_names_a_kernel_only_if_no_other_is_wrong(wrong, named):
    kernels = [Kernel(name, {}, "compiled", 0) for name in "abc"]
    own = Result("case", "run", "e", "sm_90", "gpu", "wrong", Failure("wrong-numbers", "check", "grad q"), kernels)

    def tried(name):
        verdict, counts = "wrong" if name in wrong else "passed", Launches(1, None, compared=1)
        result = Result("", "run", "e", "sm_90", "gpu", verdict, None, [Kernel(name, {}, verdict, 0)], launches=counts)
        if name in wrong:
            result.failure = Failure("miscompiled", "launch", "differs", kernel=name, config={})
            counts.findings = [Finding("wrong", name, name, {}, "differs")]
        return case_cell.OfLaunch(Launch(name=name), result, True)

    cell = case_cell.cell(
        case_cell.Ended(own, {}, set(), {}), list(map(tried, "abc")), compares=True, trust=Trust(passed=["f"])
    )
    assert (cell.failure.message, cell.failure.kernel) == ("grad q", named)
    assert f"wrong results in {', '.join(wrong)}." in cell.failure.advice
    assert [each.name for each in cell.failed_kernels] == list(wrong)
    assert [each.outcome == "wrong" for each in cell.launch_list] == [name in wrong for name in "abc"]


@pytest.mark.parametrize(("earlier", "compiled"), [(0, [{}, {"num_warps": 2}]), (1, [{}])])
def test_only_an_autotuners_first_configuration_has_its_variant_compiled_in_advance(earlier, compiled):
    asked, launch = [], Launch()

    async def ask(request, seconds=None):
        asked.append(request.options)
        return Attempt(Result("", "", "a", "sm_90", "gpu", "compiled"), Tried(any_warps=request.examine))

    server = SimpleNamespace(ask=ask, writer=SimpleNamespace(platform=SimpleNamespace(mode="gpu")))
    sides = {"a": Side(Environment("a", "a", "a", None, None), launch)}
    siblings = [Measures(launch, sides)] * earlier
    asyncio.run(
        LaunchComparison(Offer(launch, None, None), sides, {"a": server}, Path(), True, siblings).run("no data")
    )
    assert asked == compiled


@pytest.mark.parametrize("records", ["xy", "xxy", "xyx", "yxy"])
def test_no_side_finds_poison_in_a_storage_that_its_own_record_reads(records):
    launches = {name: Launch(name=name, storages=[Storage(64, "float32")]) for name in "xy"}
    poisoned = []

    async def ask(request, seconds=None):
        unread = [0] if request.launch.name == records[0] else []
        start = Start([it for it in request.start.poisoned if it in unread or not request.examine])
        poisoned.extend(start.poisoned)
        return Attempt(
            Result("", "", "a", "sm_90", "interpret", "passed"),
            Tried(start, {"0": [None]} if request.compare else {}, outputs=[None], unread=unread),
        )

    server = mock.Mock(ask=ask, let_go=mock.AsyncMock())
    server.untried.return_value = Result("", "", "a", "sm_90", "interpret", "compiled")
    sides = {str(place): Side(Environment("a", "a", "a", None, None), launches[it]) for place, it in enumerate(records)}
    comparison = LaunchComparison(Offer(launches["x"], None, None), sides, dict.fromkeys(sides, server), Path())
    measures = asyncio.run(comparison.run(lambda folder: asyncio.sleep(0, [])))
    assert (measures.ran, poisoned) == (list(sides), [])


@pytest.mark.parametrize(("generated", "drifted", "blamed"), [(True, 0, True), (True, 1, False), (False, 0, False)])
def test_a_compiled_case_that_is_wrong_with_every_launch_in_agreement_points_at_torch(generated, drifted, blamed):
    own = Result("case", "run", "a", "sm_90", "gpu", "wrong", Failure("wrong-numbers", "test", "not close"))
    tried = Result("", "run", "a", "sm_90", "gpu", "passed", launches=Launches(1, None, compared=1, drifted=drifted))
    launches = [case_cell.OfLaunch(Launch(name="k", generated=generated), tried, False)]
    cell = case_cell.cell(case_cell.Ended(own, {}, set(), {}), launches, compares=True, trust=Trust())
    assert (cell.verdict, "points at torch" in (cell.failure.advice or "")) == ("wrong", blamed)


@pytest.mark.parametrize("passed", [[], ["c"]])
def test_agreement_does_not_clear_a_launch_whose_case_is_wrong(passed):
    own = Result("case", "run", "a", "sm_90", "gpu", "wrong", Failure("wrong-numbers", "test", "not close"))
    tried = Result("", "run", "a", "sm_90", "gpu", "passed", launches=Launches(1, None, compared=1))
    ended, trust = case_cell.Ended(own, {}, set(), {}), Trust(passed=passed, failed=["a", "b"])
    cell = case_cell.cell(ended, [case_cell.OfLaunch(Launch(name="k"), tried, False)], compares=True, trust=trust)
    assert [each.outcome for each in cell.launch_list] == ["unjudged"]
    assert ("wrong on every release" in (cell.failure.advice or "")) == (not passed)
