"""`workaround` recommends no change that breaks another case, or that changes what a kernel computes."""

import dataclasses
import shutil

import pytest

from support import SAMPLES, Observed, compat
from triton_compat.harness.protocol.changes import AGREES, DIFFERS, Change, LaunchSite
from triton_compat.matrix.launches.stored import read
from triton_compat.matrix.rerun import environment_of
from triton_compat.matrix.workarounds import requests, wording
from triton_compat.matrix.workarounds.candidates import candidates
from triton_compat.matrix.workarounds.harm import Harm
from triton_compat.matrix.workarounds.search import Search
from triton_compat.matrix.workarounds.trials import Trial, Trials

SAMPLE = SAMPLES / "workarounds" / "test_harm.py"


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("harm")
    shutil.copy(SAMPLE, folder)
    (folder / "pytest.ini").touch()
    options = ["--triton=3.6.0", "--triton=3.9.0", "--mode=compile", "--arch=sm_86"]
    return Observed(folder / "compat-report", compat("run", SAMPLE.name, *options, cwd=folder))


@pytest.fixture
def trials(seen, tmp_path, monkeypatch):
    monkeypatch.chdir(seen.folder.parent)
    return Trials(tmp_path, 2)


def workaround(seen, case, triton):
    process = compat("workaround", seen.folder, case, f"--triton={triton}", cwd=seen.folder.parent)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def line_of(text):
    return next(number for number, line in enumerate(SAMPLE.read_text().splitlines(), 1) if text in line)


def change(seen, text, kernel, name, value, kind="argument"):
    return Change(kind, name, value, kernel, str(seen.folder.parent / SAMPLE.name), line_of(text))


def review(seen, trials, case, *changes):
    """What is found of changes that are taken to have made the case hold."""
    cell = seen.cell(case, "3.6.0")
    request = requests.request_for([cell], seen.results, seen.folder, None)
    harm = Harm(trials, request, cell, seen.results, seen.folder)
    is_harmless = harm.is_harmless(Trial(changes, [cell], []))
    assert is_harmless == (harm.reviews[changes].objection is None)
    return harm.reviews[changes]


def test_an_edit_of_a_shared_line_is_a_limit_and_its_cost_is_told(seen):
    said = workaround(seen, "test_deep", "3.6.0")
    assert f"Tried to launch product with num_stages=4 at most [test_harm.py:{line_of('product[')}]" in said
    assert "BK=step, num_stages=min(stages, 4))\n" in said, said
    assert "tried on 1 other case that it may reach on this release and card, and broke none.\n" in said
    assert "Not checked: it may also reach 2 cells of other releases" in said
    assert "product has a shallower pipeline, with num_stages=4 in place of 5" in said
    assert "no sign of being slower" not in said


def test_a_change_that_breaks_a_case_which_held_is_refused(seen, trials):
    assert seen.cell("test_wide", "3.6.0").verdict == "compiled"
    objection = review(seen, trials, "test_deep", change(seen, "product[", "product", "num_stages", 4)).objection
    assert objection.is_seen and "test_wide becomes out-of-resources" in objection.reason


def test_of_two_flags_only_the_one_that_keeps_the_results_is_flipped(seen):
    answer, _, refused = workaround(seen, "test_flags", "3.9.0").partition("Workaround:")[2].partition("Harmful:")
    assert "+    copy[(1,)](zeros(16), zeros(16), True, BLOCK_POINTER=False)" in answer
    assert "in the interpreter of 3.6.0" in answer and "DOUBLE" not in answer
    assert "DOUBLE=False" in refused and "16 of the 16 elements that copy stores in Y differ" in refused


def test_the_step_of_a_loop_is_halved_though_the_grid_ignores_it(seen, trials):
    (unchanged,) = trials.run(requests.request_for([seen.cell("test_deep", "3.6.0")], seen.results, seen.folder, None))
    halved = next(each.changes for each in candidates(unchanged) if each.changes[0].name == "BK")
    found = review(seen, trials, "test_deep", *halved)
    assert (halved[0].value, found.objection, found.interpreter) == (128, None, "3.6.0")


def test_a_block_that_is_a_window_in_another_case_is_refused(seen, trials):
    objection = review(seen, trials, "test_block", change(seen, "centre[", "centre", "BLOCK", 16)).objection
    assert objection.is_seen and "changes the results of test_harm.py::test_window" in objection.reason


def test_the_interpreter_vouches_only_for_what_it_saw(seen, trials):
    changes = (
        change(seen, "centre[", "centre", "BLOCK", 16),
        change(seen, "def sums", "sums", "BLOCK", 16, "configurations"),
        change(seen, "total[(1,)](zeros(32, dtype=torch.int32)", "total", "BLOCK", 16),
        change(seen, "total[(1,)](zeros(32, dtype=torch.bfloat16)", "total", "BLOCK", 16),
        change(seen, "square[", "square", "FAST", True),
    )
    expected = {
        "test_block": ("passed", AGREES),
        "test_tuned": ("untested", f"{DIFFERS}1 of the 1 elements that sums stores in Y"),
        "test_integers": ("untested", "total reads integers that are all zero"),
        "test_bf16": ("untested", "Triton's interpreter computes wrongly in bf16"),
        "test_precision": ("untested", "square then multiplies in another precision, which the interpreter ignores"),
    }
    cells = [seen.cell(case, "3.6.0") for case in expected]
    request = requests.interpreting(cells, seen.results, environment_of(cells[0], seen.results))
    (trial,) = trials.run(dataclasses.replace(request, changes=changes))
    assert [(each.verdict, each.notes[0]) for each in trial.results] == list(expected.values())


def test_each_constant_is_either_tried_or_named(seen):
    cell = seen.cell("test_deep", "3.6.0")
    sites = [LaunchSite("product", "a.py", 9, "a.py", 2, [], {"BK": 64, "GROUPS": 48, "SMALL": 16, "FAST": True})]

    class AlwaysFailing:
        width = 1

        def run(self, request):
            return [Trial(request.changes, [cell], sites)]

    request = requests.request_for([cell], seen.results, seen.folder, None)
    search = Search(AlwaysFailing(), request, Trial((), [cell], sites), lambda trial: None, None, lambda trial: True)
    assert search.run() == []
    tried = {(each.name, each.value) for changes in search.tried for each in changes if each.sets_a_constant}
    assert tried == {("BK", 32), ("BK", 16), ("FAST", False)}
    assert "Not tried: another value of GROUPS, SMALL." in " ".join(wording.nothing_found(search, [], None))


def test_a_constant_of_a_stored_launch_is_only_mentioned(seen, trials):
    cell = seen.cell("test_flags", "3.9.0")
    own = tuple(each for each in read(seen.folder).launches if each.launch.name == "copy")
    request = requests.request_for([cell], seen.results, seen.folder, None)
    request = dataclasses.replace(request, stored=own[:1], cases=("test_harm.py::copy",))
    (unchanged,) = trials.run(request)
    flipped = next(each.changes for each in candidates(unchanged) if each.changes[0].name == "DOUBLE")
    (changed,) = trials.run(dataclasses.replace(request, changes=flipped))
    harm = Harm(trials, request, cell, seen.results, seen.folder)
    assert changed.result.verdict == "compiled" and not harm.is_harmless(changed)
    (said,) = wording.objections(harm, trials.launches)
    assert said.startswith("Unverified: launch copy with DOUBLE=False") and "takes the results of `run`" in said
