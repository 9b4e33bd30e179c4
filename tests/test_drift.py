"""Drift and slowdowns, from results folders made to measure."""

import hashlib
import io

import msgspec
import numpy as np
import pytest

from triton_compat.core.errors import UsageError
from triton_compat.core.model import Environment, Output, Result, Results, Run, Timing
from triton_compat.reports.analysis import drift, slowdown
from triton_compat.reports.attachments import attach
from triton_compat.reports.folder import write

EXACT = np.random.RandomState(0).standard_normal(496)


def off_by(error, seed=1, values=EXACT):
    return values * (1 + error * np.random.RandomState(seed).standard_normal(len(values)))


def output(folder, values, reference=EXACT, dtype="float32", **fields):
    rows = np.stack([values, reference]).astype(np.float32)
    data = io.BytesIO()
    np.save(data, rows)
    saved, digest = attach(folder, "outputs", data.getvalue(), ".npy"), hashlib.sha256(rows[0]).hexdigest()
    fields = {"input_digest": "same", "shape": [len(values)], **fields}
    return Output("out", 0.0, 0.01, dtype=dtype, digest=digest, saved=saved, **fields)


def cell(version, *outputs, verdict="passed", mode="gpu", gpu="H100", timings=()):
    return Result("case", "run", version, "sm_90", mode, verdict, outputs=[*outputs], timings=[*timings], gpu=gpu)


def results_of(*cells, shard=None):
    versions = dict.fromkeys(each.environment for each in cells)
    environments = [Environment(version, f"column {version}", version, "2.11", "3.11") for version in versions]
    run = Run("run", "2026-01-01T00:00:00+00:00", "H100", None, shard, len(cells), complete=True)
    return Results(runs=[run], environments=environments, results=list(cells))


def measured(folder, *cells, anchor=None, baseline=None):
    return drift.measured(results_of(*cells), folder, anchor, baseline).results


def verdicts(folder, *cells, **options):
    return [each.verdict for each in measured(folder, *cells, **options)]


def test_the_anchor_is_the_oldest_release_that_passed(tmp_path):
    cells = [
        cell("3.10.0", output(tmp_path, EXACT * 1.001)),
        cell("3.0.0", output(tmp_path, EXACT * 2, within=False), verdict="wrong"),
        cell("3.2.0", output(tmp_path, EXACT)),
        cell("3.6.0", output(tmp_path, EXACT)),
    ]
    cells = measured(tmp_path, *cells)
    assert [each.verdict for each in cells] == ["drifted", "wrong", "passed", "passed"]
    found = [(each.outputs[0].anchor, each.outputs[0].identical, each.outputs[0].drift) for each in cells]
    assert found == [
        ("3.2.0", False, pytest.approx(1e-3, rel=0.01)),
        ("3.2.0", False, pytest.approx(1)),
        (None, None, None),
        ("3.2.0", True, 0),
    ]


def test_applying_again_changes_nothing_and_another_anchor_sets_it_back(tmp_path):
    cells = [cell("3.2.0", output(tmp_path, EXACT)), cell("3.6.0", output(tmp_path, EXACT * 1.001))]
    given = msgspec.json.encode(cells)
    once = measured(tmp_path, *cells)
    assert (msgspec.json.encode(cells), measured(tmp_path, *once)) == (given, once)
    for anchor in ("3.6", "3.6.0", "column 3.6.0"):
        old, new = measured(tmp_path, *once, anchor=anchor)
        assert (old.verdict, new.verdict, new.notes, new.outputs[0].drift) == ("drifted", "passed", [], None)


def test_an_unknown_anchor_is_refused_unless_another_shard_may_have_it(tmp_path):
    alone = cell("3.2.0", output(tmp_path, EXACT))
    with pytest.raises(UsageError, match=r"--anchor 3\.3 .*3\.2\.0"):
        verdicts(tmp_path, alone, anchor="3.3")
    (alone,) = drift.measured(results_of(alone, shard="1/2"), tmp_path, "3.3").results
    assert "not measured" in alone.notes[0]


def as_fp16(values):
    return values.astype(np.float16)


@pytest.mark.parametrize(
    ("before", "after", "fields"),
    [
        pytest.param(off_by(1e-3, 1), off_by(1e-3, 2), {}, id="as accurate, but rounded otherwise"),
        pytest.param(EXACT, off_by(2e-7), {}, id="last bits"),
        pytest.param(EXACT, off_by(1e-4), {"noise": 1e-4}, id="atomics, or another configuration"),
        pytest.param(EXACT, off_by(1e-3), {"reference": off_by(1e-3)}, id="the reference moved too"),
        pytest.param(EXACT, EXACT * 2, {"input_digest": "other"}, id="other inputs"),
        pytest.param(EXACT, EXACT * 2, {"within": False}, id="assert not allclose"),
    ],
)
def test_what_is_not_drift(tmp_path, before, after, fields):
    cells = [cell("3.2.0", output(tmp_path, before)), cell("3.6.0", output(tmp_path, after, **fields))]
    assert verdicts(tmp_path, *cells) == ["passed", "passed"]


def test_fp16_values_that_a_test_converted_have_fp16s_rounding(tmp_path):
    reference = as_fp16(EXACT)
    outputs = [output(tmp_path, as_fp16(values), reference) for values in (EXACT, off_by(1e-4), EXACT * 1.002)]
    assert verdicts(tmp_path, *map(cell, ["3.2", "3.3", "3.4"], outputs)) == ["passed", "passed", "drifted"]


def test_one_number_can_be_exact_by_luck(tmp_path):
    outputs = [output(tmp_path, [value], [1.1]) for value in (1.1, 1.101, 1.109)]
    assert verdicts(tmp_path, *map(cell, ["3.2", "3.3", "3.4"], outputs)) == ["passed", "passed", "drifted"]


def test_infinities_hide_no_drift(tmp_path):
    masked = np.where(EXACT > 1, -np.inf, EXACT)
    outputs = [output(tmp_path, values, masked) for values in (masked, masked * 1.001)]
    assert verdicts(tmp_path, *map(cell, ["3.2", "3.3"], outputs)) == ["passed", "drifted"]


@pytest.mark.parametrize("other", [{"gpu": "H200"}, {"mode": "interpret"}])
def test_other_gpus_and_the_interpreter_anchor_nothing(tmp_path, other):
    moved = cell("3.6.0", output(tmp_path, EXACT * 1.001))
    _, moved = measured(tmp_path, cell("3.2.0", output(tmp_path, EXACT), **other), moved)
    assert (moved.verdict, moved.outputs[0].drift) == ("passed", None)


@pytest.mark.parametrize("version", ["3.2.0", "3.6.0"])
def test_a_baseline_can_hold_the_anchor(tmp_path, version):
    baseline = tmp_path / "baseline"
    write(baseline, results_of(cell(version, output(baseline, EXACT))), {})
    moved = cell("3.6.0", output(tmp_path, EXACT * 1.001))
    (moved,) = measured(tmp_path, moved, baseline=baseline)
    assert (moved.verdict, moved.outputs[0].anchor) == ("drifted", f"{version} (baseline)")


@pytest.mark.parametrize("damage", [b"", b"\x93NUMPY\x01", b"\x80\x04K\x01."])
def test_a_damaged_sample_gives_no_figure(tmp_path, damage):
    cells = [cell("3.2.0", output(tmp_path, EXACT)), cell("3.6.0", output(tmp_path, EXACT * 1.001))]
    (tmp_path / cells[0].outputs[0].saved).write_bytes(damage)
    _, later = measured(tmp_path, *cells)
    assert (later.verdict, later.outputs[0].drift, later.outputs[0].identical) == ("passed", None, False)


def timed(version, microseconds, noise=0.5, **fields):
    return cell(version, timings=[Timing("forward", microseconds * 1e-6, noise * 1e-6)], **fields)


def flags(*cells, baseline=None):
    for _ in range(2):
        slowdown.apply(results_of(*cells), baseline)
    assert all(len(each.notes) == bool(each.timings[0].slower_than) for each in cells)
    return [each.timings[0].slower_than for each in cells]


def test_a_slowdown_is_flagged_on_the_release_that_brought_it():
    cells = [timed("3.2", 100), timed("3.3", 10, verdict="wrong"), timed("3.4", 150), timed("3.10", 151)]
    assert flags(*cells) == [None, None, "3.2", None]
    assert (cells[2].timings[0].slowdown, cells[2].verdict) == (pytest.approx(1.5), "passed")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(timed("3.2", 100), timed("3.3", 150, noise=20), id="noise"),
        pytest.param(timed("3.2", 100, noise=0), timed("3.3", 108, noise=0), id="a few percent"),
        pytest.param(timed("3.2", 3, noise=0), timed("3.3", 4.5, noise=0), id="a tick of the clock"),
        pytest.param(timed("3.2", 100, gpu="H200"), timed("3.3", 150), id="another GPU"),
    ],
)
def test_what_is_no_slowdown(before, after):
    assert flags(before, after) == [None, None]


def test_a_slowdown_against_the_baseline():
    assert flags(timed("3.6", 150), baseline=results_of(timed("3.6", 100))) == ["3.6 (baseline)"]
