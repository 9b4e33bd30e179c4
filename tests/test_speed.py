"""From turns at a launch to totals, gates and signs. The times are made up, and the binaries are real."""

import asyncio
import dataclasses
import itertools
import shutil
import sys
from subprocess import PIPE, Popen

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import SAMPLES, Observed, compat
from triton_compat.core.model import Code, Environment, Kernel, LaunchTime, Result, Results, Run
from triton_compat.harness.protocol import launches
from triton_compat.harness.protocol.locks import GpuLock
from triton_compat.matrix.launches import times
from triton_compat.matrix.launches.measures import Measures, Side
from triton_compat.matrix.launches.stored import read
from triton_compat.matrix.launches.timing import Timer
from triton_compat.matrix.launches.turns import BUSY, STEADY, UNSTEADY, Turn, time_of
from triton_compat.matrix.workarounds import requests
from triton_compat.matrix.workarounds.candidates import for_speed
from triton_compat.matrix.workarounds.edits import edits
from triton_compat.matrix.workarounds.trials import Trials
from triton_compat.reports.analysis import judgement
from triton_compat.reports.folder import load
from triton_compat.reports.pin import pin
from triton_compat.reports.publish import publish

US = 1e-6
RELEASES = ("3.2.0", "3.4.0", "3.6.0")


def turn(microseconds, spoilt=None):
    return Turn([microseconds * US] * 9, spoilt)


def measures_of(sides, config=(), failing=(), same=(), **fields):
    """`sides` has the microseconds of each, or None for one that ran and has no time."""
    launch = launches.Launch(name="k", keywords={name: str(value) for name, value in dict(config).items()}, **fields)
    measures = Measures(launch, {name: Side(Environment(name, name, name, None, None), launch) for name in sides})
    measures.groups = {"all": list(sides)}
    for name, microseconds in sides.items():
        verdict = "wrong" if name in failing else "passed"
        kernel = Kernel("k", dict(config), verdict, 0, code=Code("mma", 16 if name == "b" else 128, False))
        measures.results[name] = Result("", "run", name, "sm_90", "gpu", verdict, kernels=[kernel])
        measures.digests[name] = "same" if name in same else name
        if microseconds:
            measures.turns.setdefault(measures.binary_of(name), [turn(microseconds)] * 2)
    return measures


def cell_times(own, earlier, *launched):
    timed = [times.Timed(each.launch, runs, times.on_each_side(each, each.results)) for each, runs in launched]
    return times.of_cell(timed, own, earlier)


def test_runs_and_turns_that_were_interrupted_do_not_count():
    interrupted = Turn([100 * US] * 7 + [2100 * US] * 2)
    time = time_of([interrupted, turn(180), turn(100.5)])
    assert (time.seconds, time.is_within(STEADY)) == (100 * US, True) and time.margin < 1.5 * US


@pytest.mark.parametrize(
    ("turns", "why"),
    [
        ([turn(100, BUSY), turn(100, BUSY), turn(100)], BUSY),
        ([turn(100, BUSY), turn(100), turn(100)], None),
        ([turn(100), turn(150)], UNSTEADY),
    ],
)
def test_when_a_time_is_unclear(turns, why):
    assert time_of(turns).unclear == why


def settle(shared, alone=None, siblings=(), same=()):
    """Each of `shared` and `alone` gives the microseconds of a side's turns. Returns what was done, and the times."""
    measures, done = measures_of(dict.fromkeys(shared), same=same), []
    supply = {side: itertools.cycle(own) for side, own in shared.items()}

    def tried(side):
        return launches.Tried(turn=launches.TimedRuns([next(supply[side]) * US] * 9, "no card", busy=False))

    async def run(side):
        done.append(side)
        return tried(side)

    async def take_the_card(use):
        done.append({"quiet": "!", "alone": "!!"}[use])
        supply.update({side: itertools.cycle(own) for side, own in alone.items()})

    timing = Timer(measures, siblings, run, take_the_card if alone else None)
    for side in filter(timing.wants, shared):
        timing.add(side, tried(side))
    asyncio.run(timing.settle())
    return "".join(done), [round(measures.time_of(side).seconds / US) for side in shared]


def test_times_that_agree_need_one_turn_and_a_difference_needs_two():
    assert settle({"a": [100], "b": [100]}) == ("", [100, 100])
    assert settle({"a": [100], "b": [110]}) == ("baab", [100, 110])
    assert settle({"a": [100], "b": [110, 100, 100]}) == ("ba", [100, 100])


def test_a_binary_is_timed_once_for_all_sides_that_have_it():
    assert settle({"a": [100], "b": [900]}, same="ab") == ("", [100, 100])


def test_the_card_is_taken_for_a_long_kernel_that_differs_and_for_an_unsteady_one():
    quiet = {"a": [5000], "b": [5000]}
    assert settle({"a": [5000], "b": [7000]}, quiet) == ("!ba", [5000, 5000])
    assert settle({"a": [50], "b": [70, 80, 90, 100, 110]}, {"a": [50], "b": [60]}) == ("baabbaab!baab", [50, 60])


def test_every_other_worker_is_waited_for_only_if_a_pause_does_not_help():
    unsteady = {"a": [5000], "b": [7000, 8000, 9000, 10000]}
    assert settle(unsteady, unsteady)[0] == "!baabbaab!!baabbaab"


def test_a_configuration_that_no_release_would_choose_gets_no_more_turns():
    best = [measures_of({"a": 50, "b": 200})]
    assert settle({"a": [100], "b": [300]}, siblings=best)[0] == ""
    assert settle({"a": [100], "b": [150]}, siblings=best)[0] == "baab"


def test_a_launch_is_compared_with_the_first_release_on_which_it_is_right():
    (time,) = cell_times("b", ["old", "a"], (measures_of({"old": 10, "a": 100, "b": 220}, failing=["old"]), 20))
    assert (time.against, time.runs, time.seconds / time.before) == ("a", 20, pytest.approx(2.2))
    assert time.changes == ["loads of 16 bits in place of 128"]


def test_a_missing_time_is_not_passed_over():
    (time,) = cell_times("b", ["old", "a"], (measures_of({"old": None, "a": 100, "b": 100}), 1))
    assert (time.against, time.before) == ("old", None) and time.unclear


def test_each_release_has_its_fastest_configuration():
    small = measures_of({"a": 100, "b": 400}, {"BLOCK": 1}, tuning="call")
    large = measures_of({"a": 300, "b": 150}, {"BLOCK": 2}, tuning="call")
    later = measures_of({"a": 10, "b": 40}, {"BLOCK": 1}, tuning="other sizes", grid=[2], triton="triton==3.2.0")
    first, second = cell_times("b", ["a"], (small, 5), (large, 0), (later, 1))
    assert (first.runs, first.config, first.seconds / first.before) == (5, {"BLOCK": 2}, pytest.approx(1.5))
    assert first.changes[0] == "BLOCK=2 as its fastest configuration" and not first.unclear
    assert "would choose another configuration" in second.unclear


def launch(kernel, before, now, runs=1, margin=0.01, **fields):
    seconds = [each and each * US for each in (now, before)]
    return LaunchTime(kernel, {}, runs, seconds[0], RELEASES[0], seconds[1], margin * (before or 0) * US, **fields)


def published(folder, *timed, verdict="passed", shard=None, **options):
    """The newest release has these launches."""
    environments = [Environment(each, each, each, "2.11.0", "3.12") for each in RELEASES[::2]]
    old, new = (Result("case", "run", each.id, "sm_90", "gpu", "passed", idle=False) for each in environments)
    old.times = [LaunchTime(each.kernel, {}, each.runs, each.before) for each in timed]
    new.times, new.verdict = list(timed), verdict
    run = Run("run", "2026-01-01T00:00:00+00:00", "H100", "580", shard, 2, True, releases=list(RELEASES[::2]))
    return publish(Results(runs=[run], environments=environments, results=[old, new]), folder, **options)


def test_the_total_weighs_each_launch_and_names_losses_and_gains_by_their_size(tmp_path):
    timed = [launch("rare", 100, 300), launch("hot", 10, 15, 100, changes=["no more pipelining"])]
    results = published(tmp_path, *timed, launch("better", 600, 300), launch("same", 300, 302)).results
    (total,) = load(tmp_path).speeds
    assert (total.seconds, total.before) == pytest.approx((2402 * US, 2000 * US))
    assert [each.kernel for each in total.kernels] == ["hot", "better", "rare"]
    assert results.results[1].notes[0] == "Slower: hot takes 1.50 ± 0.01 times as long as on 3.2.0"
    assert results.results[1].verdict == "passed"
    assert pin(results).caveats == ["kernels take 20% longer on 3.6.0 than on 3.2.0"]
    said = compat("report", tmp_path, "--out", tmp_path).stdout
    headline = "Time in kernels on 3.6.0: +20.1% ± 1.0% (2.4 ms against 2 ms on 3.2.0, over 4 distinct launches)"
    page = (tmp_path / "index.html").read_text()
    assert headline in page and "+25.0%" in page and "-15.0%" in page
    assert "It had 50% of the time, and takes 1.50 ± 0.01 times as long. It has no more pipelining." in page
    for text in (said, (tmp_path / "summary.md").read_text()):
        assert headline in text
        assert "takes 1.50 ± 0.01 times as long, which adds 25.0% of the total. It has no more pipelining." in text
        assert "takes 0.50 ± 0.01 times as long, which saves 15.0% of the total." in text


def test_the_pin_names_a_slower_release_that_is_itself_the_anchor(tmp_path):
    results = published(tmp_path, launch("k", 100, 100)).results
    old, new = results.results
    old.times, new.times = [launch("k", 220, 100)], [LaunchTime("k", {}, 1, 220 * US)]
    old.times[0].against = new.environment
    assert pin(results).caveats == ["kernels take 120% longer on 3.6.0 than on 3.2.0"]


@pytest.mark.parametrize(
    ("timed", "fields", "code"),
    [
        ([launch("k", 100, 103)], {}, 0),
        ([launch("k", 100, 107)], {}, 1),
        ([launch("k", 100, 104.5)], {}, 3),
        ([launch("k", 100, 300), launch("other", 1000, 700)], {}, 0),
        ([launch("k", 100, 100, unclear=BUSY)], {}, 3),
        ([launch("k", 100, 150, unclear=BUSY)], {}, 3),
        ([launch("k", 100, 100), launch("tiny", 1, 1, unclear=BUSY)], {}, 0),
        ([launch("k", 100, 100), launch("large", None, None, unclear="no memory")], {}, 3),
        ([launch("k", 100, 100), launch("large", None, None, unclear="no memory")], {"allow_unknown": ["case"]}, 0),
        ([launch("k", 100, 100)], {"verdict": "crash"}, 3),
        ([launch("k", 100, 100)], {"verdict": "partial"}, 3),
        ([], {}, 3),
        ([launch("k", 100, 200)], {"shard": "1/2"}, 0),
    ],
)
def test_the_gate_is_met_only_on_evidence(tmp_path, timed, fields, code):
    outcome = published(tmp_path, *timed, max_slowdown=5, **fields)
    assert outcome.exit_code == code, outcome.reasons
    assert ("--max-slowdown 5" in " ".join(outcome.reasons)) == bool(code)
    assert "--max-slowdown 5" in (tmp_path / "junit.xml").read_text()


def test_report_applies_the_gate_to_stored_times(tmp_path):
    published(tmp_path, launch("k", 100, 120))
    codes = [
        compat("report", tmp_path, "--out", tmp_path, f"--max-slowdown={each}").returncode for each in ("10%", 30, "x")
    ]
    assert codes == [1, 0, 2]


@given(st.floats(50, 200), st.floats(0, 0.2), st.floats(-1, 1), st.floats(1, 50))
def test_bisect_never_puts_a_build_on_the_wrong_side_of_the_limit(truth, margin, error, limit):
    def cell(time):
        return Result("case", "run", "new", "sm_90", "gpu", "passed", times=[time])

    measured = cell(launch("k", 100, truth + 99 * margin * error, margin=margin))
    wrong = "good" if truth > 100 + limit + 1e-6 else "bad" if truth < 100 + limit - 1e-6 else None
    assert judgement.judge(measured, cell(launch("k", 100, 300)), limit) != wrong


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    shutil.copytree(SAMPLES / "speed", folder := tmp_path_factory.mktemp("signs"), dirs_exist_ok=True)
    scripts = ["--script=slower_strides.py", "--script=swallowed_import.py"]
    words = ["test_t4_dot.py", *scripts, "--triton=3.4.0", "--triton=3.6.0", "--triton=3.2.0", "--arch=T4,H100"]
    return Observed(folder / "compat-report", compat("run", *words, "--mode=compile", "--max-slowdown=5", cwd=folder))


def test_without_a_gpu_the_signs_come_in_the_order_of_their_cost(compiled):
    jumps = compiled.results.jumps
    expected = [
        "paged_decode has no more tensor-core instructions",
        "swallowed_import.py launches fast_fill on 3.4.0, and not on 3.6.0",
        "swallowed_import.py launches fast_fill on 3.4.0, and not on 3.2.0",
    ]
    places = [next(at for at, line in enumerate(jumps) if text in line) for text in expected]
    assert places == sorted(places) and jumps[0] in compiled.process.stdout
    assert any("mm has no more tensor-core instructions" in line for line in jumps)
    assert any("paged_decode has loads of 16 bits" in line and "sm_90" in line for line in jumps)
    assert not any("shared memory" in line for line in jumps)
    notes = " ".join(note for each in RELEASES for note in compiled.cell("slower_strides.py", each, "sm_90").notes)
    assert "paged_decode has loads of 16 bits in place of 128, no more pipelining" in notes


def test_without_a_gpu_the_gate_has_no_answer(compiled):
    assert compiled.process.returncode == 3 and "--max-slowdown 5 has no answer" in compiled.process.stderr


@pytest.mark.parametrize("stored", [False, True])
def test_strides_of_one_that_become_constants_bring_the_wide_loads_back(compiled, stored, tmp_path, monkeypatch):
    monkeypatch.chdir(compiled.folder.parent)
    cell = compiled.cell("slower_strides.py", "3.6.0", "sm_90")
    request = requests.request_for([cell], compiled.results, compiled.folder, None)
    if stored:
        own = tuple(each for each in read(compiled.folder).launches if each.launch.name == "paged_decode")
        request = dataclasses.replace(request, stored=own, cases=("slower_strides.py::paged_decode",))
    trials = Trials(tmp_path, 1)
    (unchanged,) = trials.run(request)
    (changes,) = for_speed(unchanged.launches, cell)[0]
    (changed,) = trials.run(dataclasses.replace(request, changes=changes))
    assert [each.result.kernels[0].code.load_bits for each in (unchanged, changed)] == [16, 128]
    (edit,) = edits(changes, changed.launches)
    assert [line.split()[-2:] for line in edit.diff if line[0] == "+"] == [
        [f"{it}_dim:", "tl.constexpr,"] for it in "kv"
    ]


def test_a_quiet_card_stops_the_next_worker_and_does_not_wait_for_a_long_step(tmp_path):
    worker = "import sys; from triton_compat.harness.protocol.locks import GpuLock\n"
    worker += "GpuLock(sys.argv[1], lambda: print('waits', flush=True), lambda: True).hold('shared')\n"
    worker += "print('runs', flush=True); input()"
    command, pipes = [sys.executable, "-c", worker, tmp_path / "lock"], {"stdin": PIPE, "stdout": PIPE, "text": True}
    lock = GpuLock(str(tmp_path / "lock"), lambda: None, lambda: True)
    with Popen(command, **pipes) as slow:
        assert slow.stdout.readline() == "runs\n"
        lock.hold("quiet")
        with Popen(command, **pipes) as following:
            assert following.stdout.readline() == "waits\n"
            lock.hold("shared")
            assert following.communicate("\n")[0] == "runs\n"
        slow.communicate("\n")
