"""Who is blamed when the results of one launch differ, from made-up distances."""

import pytest

from triton_compat.harness.protocol.launches import Launch, Storage, Tried, View
from triton_compat.matrix.launches.judging import OLD_VERSION, Measures, judge

HALF = 2.0**-11


def outcomes(groups, distance=0.9, anchor=None, dtype="float16", tried=(), **measured):
    """`groups` are words such as "ab c": releases a and b gave the same bits, and c others."""
    launch = Launch(storages=[Storage(64, dtype)], views=[View("Out", "", 0)])
    members = {word[0]: [OLD_VERSION if each == "O" else each for each in word] for word in groups.split()}
    members = {own[0]: own for own in members.values()}
    apart = {frozenset((one, other)): [distance] for one in members for other in members if one != other}
    measures = Measures(launch, Tried(**{"rounding": HALF, **dict(tried)}), members, apart, **measured)
    return {name: each.outcome for name, each in judge(measures, anchor, {each: each for each in "abcd"}).items()}


@pytest.mark.parametrize(
    ("distance", "measured", "expected"),
    [
        (2 * HALF, {}, {}),
        (0.01, {}, {"b": "drifted"}),
        (0.01, {"rounding": [[0.006], [None]]}, {}),
        (0.03, {}, {"b": "wrong"}),
        (0.9, {"rounding": [[0.5]]}, {"b": "unjudged"}),
        (0.1, {"noise": {"b": [0.08]}}, {"b": "unjudged"}),
        (0.9, {"unmeasured": True}, {"b": "unjudged"}),
        (0.9, {"tried": {"ambiguous": "it draws random numbers"}}, {"b": "unjudged"}),
        (1e-6, {"dtype": "int32", "tried": {"rounding": 0.0}}, {"b": "wrong"}),
    ],
)
def test_how_large_a_difference_must_be(distance, measured, expected):
    assert outcomes("a b", distance, "a", **measured) == expected


def test_evidence_outranks_the_anchor_and_with_neither_both_sides_are_unknown():
    assert outcomes("a b") == {"a": "unjudged", "b": "unjudged"}
    assert outcomes("a bc", anchor="a") == {"a": "wrong"}
    assert outcomes("ad bc", anchor="a") == {"b": "wrong", "c": "wrong"}
    gives_way = {"b": {"a": [None], "b": [0.9]}, "a": {"a": [None], "b": [0.9]}}
    assert outcomes("a bc", anchor="b", variants=gives_way) == {"b": "wrong", "c": "wrong"}


def test_the_old_version_is_right_unless_it_was_launched_otherwise():
    assert outcomes("ab O", anchor="a") == {"a": "wrong", "b": "wrong"}
    assert outcomes("ab O", anchor="a", inexact="other blocks") == {"a": "unjudged", "b": "unjudged"}
    assert outcomes("aO b", anchor="b") == {"b": "wrong"}
