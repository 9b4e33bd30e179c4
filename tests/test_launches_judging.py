"""The rules of docs/launches.md, on results folders whose sketches are made to measure."""

import math
from dataclasses import replace

import msgspec
import pytest
from result_tables import command, environment, saved, table

from triton_compat.core.model import Kernel, Launches
from triton_compat.harness.protocol import sketches
from triton_compat.harness.protocol.events import KernelId, Replay, Variant, Written
from triton_compat.matrix.verdicts.launches import saving
from triton_compat.matrix.verdicts.revision import apply_drift
from triton_compat.reports.folder import load
from triton_compat.reports.merge import merge

RELEASES = ["3.2.0", "3.6.0", "3.10.0"]
FAR = 0.8


def tensor(distance=0.0, dtype="float32", nans=0):
    """That far from `tensor()`, and as long."""
    angle = 2 * math.asin(distance / 2)
    projection = [math.cos(angle), math.sin(angle), *[0.0] * 10]
    return sketches.Sketch(dtype, f"{distance} {nans}", 1.0, projection, [nans, 0, 0])


def launch(off=0.0, name="scale", *, x=0.0, dtype="float32", nans=0, noise=0.0, rounding=0.0, warps=None, **fields):
    """With 4 warps it reads X, which is off by `x`, and writes Y. `warps` says how far off Y is with other numbers."""
    return Replay(
        KernelId(name, {"num_warps": 4}),
        key=name,
        inputs={"X": tensor(x, dtype)},
        outputs={"Y": Written(tensor(off, dtype, nans), noise, rounding)},
        rounding=sketches.rounding(dtype),
        variants=[Variant({"num_warps": n}, {"Y": tensor(each, dtype)}) for n, each in (warps or {}).items()],
        **fields,
    )


def stored(folder, *cells, releases=RELEASES, own=None, **fields):
    """One case. Each release has a launch or a list of them, and the verdict in `own`: by default, `passed`."""
    fields = {"mode": "gpu", "gpu": "H100"} | fields
    results = table(releases[: len(cells)], {"t.py::a": own or "passed " * len(cells)}, **fields)
    for result, cell in zip(results.results, cells, strict=True):
        replays = cell if isinstance(cell, list) else [cell]
        kernels = {replay.key: replay.kernel for replay in replays}.values()
        result.kernels = [Kernel(kernel.name, kernel.config, "passed", 0) for kernel in kernels]
        result.launches = Launches(len(kernels), saving.save(replays, folder))
    return results


@pytest.fixture
def judge(tmp_path):
    def run(*cells, anchor=None, baseline=None, **fields):
        results = stored(tmp_path, *cells, **fields)
        apply_drift(results, tmp_path, anchor, baseline)
        return results.results

    return run


def verdicts(cells):
    return " ".join(cell.verdict for cell in cells)


def counts(cell):
    return cell.launches.compared, cell.launches.drifted, cell.launches.wrong


@pytest.mark.parametrize(
    ("off", "fields", "verdict"),
    [
        pytest.param(0, {}, "passed", id="the same bits"),
        pytest.param(2e-5, {}, "passed", id="the last bits of fp32"),
        pytest.param(5e-3, {"dtype": "bfloat16"}, "passed", id="the last bit of bf16"),
        pytest.param(5e-3, {}, "drifted", id="as much in fp32"),
        pytest.param(1.9e-3, {"rounding": 1e-3}, "passed", id="under twice the rounding"),
        pytest.param(2.1e-3, {"rounding": 1e-3}, "drifted", id="over twice the rounding"),
        pytest.param(2.9e-4, {"rounding": 1e-4, "noise": 5e-5}, "passed", id="under twice rounding and noise"),
        pytest.param(3.1e-4, {"rounding": 1e-4, "noise": 5e-5}, "drifted", id="over twice rounding and noise"),
        pytest.param(0.019, {}, "drifted", id="under 2%"),
        pytest.param(0.021, {}, "wrong", id="over 2%"),
        pytest.param(0.07, {"rounding": 0.01}, "drifted", id="under 4 times what is explained"),
        pytest.param(0.09, {"rounding": 0.01}, "wrong", id="over 4 times what is explained"),
        pytest.param(1e-6, {"dtype": "int32"}, "wrong", id="integers do not round"),
    ],
)
def test_the_distance_decides(judge, off, fields, verdict):
    cells = judge(launch(**fields), launch(**fields), launch(off, **fields))
    assert verdicts(cells) == f"passed passed {verdict}"
    assert counts(cells[2]) == (1, verdict == "drifted", verdict == "wrong")


def test_a_nan_on_one_side_is_wrong(judge):
    assert verdicts(judge(launch(), launch(), launch(nans=1))) == "passed passed wrong"


def test_a_wrong_cell_names_the_kernel_the_argument_and_the_distance(judge):
    right = [launch(name="first"), launch(name="second")]
    *_, cell = judge(right, right, [launch(name="first"), launch(0.5, "second")])
    assert (cell.failure.cause, cell.failure.kernel) == ("miscompiled", "second")
    assert cell.failure.message.startswith("Y of second(num_warps=4) differs by 50% from what it is on 3.6.0")
    assert [kernel.verdict for kernel in cell.kernels] == ["passed", "wrong"]
    assert counts(cell) == (2, 0, 1)


def test_a_kernel_whose_inputs_already_differ_is_not_blamed(judge):
    def chain(off):
        return [launch(off, "writer"), launch(off, "reader", x=off, sources=[["writer", "Y"]])]

    *_, cell = judge(chain(0.0), chain(0.0), chain(FAR))
    assert [finding.kernel for finding in cell.found("wrong")] == ["writer"]
    assert cell.launches.unjudged == ["reader"]


@pytest.mark.parametrize(("again", "wrong"), [(FAR, 1), (0.0, 0)])
def test_a_launch_on_identical_inputs_settles_a_suspect(judge, again, wrong):
    right = [launch(), launch(shared=True)]
    *_, cell = judge(right, right, [launch(FAR, x=FAR), launch(again, shared=True)])
    assert (cell.verdict, counts(cell)) == ("wrong" if wrong else "passed", (1, 0, wrong))


@pytest.mark.parametrize("odd", range(3))
def test_most_releases_outvote_any_one(judge, odd):
    cells = judge(*(launch(FAR if place == odd else 0.0) for place in range(3)))
    assert [cell.verdict for cell in cells] == ["wrong" if place == odd else "passed" for place in range(3)]
    assert "most releases agree" in cells[odd].failure.message


def test_one_release_with_two_torches_has_one_vote(judge):
    columns = [environment("3.2.0", torch=torch) for torch in ("2.6.0", "2.11.0", "2.13.0")] + RELEASES[1:]
    cells = judge(*[launch(FAR)] * 3, launch(), launch(), releases=columns)
    assert verdicts(cells) == "wrong wrong wrong passed passed"


def test_most_releases_outrank_the_anchor(judge):
    assert verdicts(judge(launch(), launch(), launch(FAR), anchor="3.10.0")) == "passed passed wrong"


def test_other_warps_outrank_most_releases(judge):
    miscompiled = launch(FAR, warps={8: 0.0})
    cells = judge(launch(), miscompiled, miscompiled)
    assert verdicts(cells) == "passed wrong wrong"
    assert "the same result with other warps" in cells[2].failure.message


def test_the_tests_own_checks_outrank_other_warps_and_most_releases(judge):
    failing = launch(FAR)
    right, _, wrong = judge(launch(warps={8: FAR}, referenced=True), failing, failing, own="passed wrong wrong")
    assert (right.verdict, counts(right)) == ("passed", (1, 0, 0))
    assert "the test's own checks hold there" in wrong.found("wrong")[0].text
    assert wrong.failure.message == "the message of a wrong"


def test_another_anchor_turns_the_verdicts_round_and_judging_again_changes_nothing(tmp_path):
    results = stored(tmp_path, [launch(), launch(name="drifts")], [launch(FAR), launch(0.01, "drifts")])
    for anchor, expected in (("3.2.0", "passed wrong"), ("3.6", "wrong passed")):
        apply_drift(results, tmp_path, anchor)
        once = msgspec.json.encode(results)
        apply_drift(results, tmp_path, anchor)
        assert (verdicts(results.results), msgspec.json.encode(results)) == (expected, once)
    cleared = results.results[1]
    assert (cleared.failure, cleared.notes, cleared.kernels[0].verdict) == (None, [], "passed")


@pytest.mark.parametrize(("anchor", "expected"), [(None, "drifted passed"), ("3.10.0", "passed drifted")])
def test_drift_is_measured_from_the_anchor_or_the_oldest_release(judge, anchor, expected):
    assert verdicts(judge(launch(), launch(0.01), releases=["3.10.0", "3.2.0"], anchor=anchor)) == expected


@pytest.mark.parametrize(
    ("warps", "verdict", "outcomes"),
    [
        pytest.param({2: 0.0, 8: 0.0}, "passed", [], id="all agree"),
        pytest.param({2: FAR, 8: FAR}, "wrong", ["wrong"], id="two against it"),
        pytest.param({8: FAR}, "drifted", ["drifted"], id="one against one"),
        pytest.param({2: 0.0, 8: FAR}, "passed", ["warning"], id="two for it"),
    ],
)
def test_a_lone_release_is_held_against_its_other_warps(judge, warps, verdict, outcomes):
    (cell,) = judge(launch(warps=warps))
    assert (cell.verdict, [finding.outcome for finding in cell.launches.findings]) == (verdict, outcomes)
    assert cell.launches.compared == 1


def test_a_lone_launch_is_not_counted_as_compared(judge):
    (cell,) = judge(launch())
    assert (counts(cell), cell.launches.unjudged) == ((0, 0, 0), ["scale"])


@pytest.mark.parametrize(
    ("odd", "why"),
    [
        (replace(launch(obstacle="it prints"), outputs={}), "it prints"),
        (launch(0.05, ambiguous="it draws random numbers"), "it draws random numbers"),
        (launch(0.05, rounding=0.2), "rounding alone changes its result as much"),
    ],
    ids=["not replayed", "more than one answer", "ill-conditioned"],
)
def test_what_cannot_be_judged_is_named_with_the_reason(judge, odd, why):
    right = [launch(name="plain"), launch()]
    *_, cell = judge(right, right, [launch(name="plain"), odd])
    assert (counts(cell), cell.launches.unjudged) == ((1, 0, 0), ["scale"])
    (note,) = cell.notes
    assert "1 could not be judged (scale)" in note and note.endswith(why)


@pytest.mark.parametrize(
    ("fields", "compared"),
    [({}, 1), ({"gpu": "H200"}, 0), ({"target": "sm_80"}, 0), ({"mode": "interpret"}, 0), ({"own": "untested"}, 0)],
    ids=["alike", "another card", "another target", "the interpreter", "untested"],
)
def test_only_observed_cells_of_one_card_and_mode_are_compared(tmp_path, fields, compared):
    old = stored(tmp_path, launch(), run="old", **fields)
    results = merge([old, stored(tmp_path, launch(FAR), releases=["3.6.0"], run="new")])
    apply_drift(results, tmp_path, "3.2.0")
    (cell,) = (cell for cell in results.results if cell.run == "new")
    assert counts(cell) == (compared, 0, compared)


def test_a_damaged_file_accuses_nobody_and_clears_nobody(tmp_path):
    results = stored(tmp_path, launch(), launch(FAR))
    apply_drift(results, tmp_path, "3.2.0")
    (tmp_path / results.results[0].launches.saved).write_bytes(b"\x1f\x8b")
    apply_drift(results, tmp_path, "3.2.0")
    assert verdicts(results.results) == "passed wrong"


@pytest.mark.parametrize(("off", "verdict", "code"), [(0.0, "passed", 0), (0.01, "drifted", 0), (FAR, "wrong", 1)])
def test_report_compares_launches_with_the_baseline_and_a_wrong_one_fails_the_gate(tmp_path, off, verdict, code):
    then, now = tmp_path / "then", tmp_path / "now"
    saved(then, stored(then, launch(), launch()))
    saved(now, stored(now, launch(off), releases=["3.10.0"]))
    assert command("report", now, "--out", now, "--baseline", then) == code
    (cell,) = load(now).results
    assert (cell.verdict, cell.launches.compared) == (verdict, 1)


def test_report_compares_the_launches_of_folders_that_it_merges(tmp_path):
    folders = [tmp_path / release for release in RELEASES]
    for folder, off in zip(folders, (0.0, FAR, 0.0), strict=True):
        saved(folder, stored(folder, launch(off), releases=[folder.name], run=folder.name))
    assert command("report", *folders, "--out", tmp_path / "out", "--require", ">=3.2") == 1
    assert {cell.run: cell.verdict for cell in load(tmp_path / "out").results} == {
        "3.2.0": "passed",
        "3.6.0": "wrong",
        "3.10.0": "passed",
    }
