"""The kinds of change that `workaround` tries, and that it takes the one which costs least."""

import dataclasses
import re
import shutil

import pytest

from support import SAMPLES, Observed, compat
from triton_compat.core.model import Code, Failure, Kernel, LaunchTime, Result, Results
from triton_compat.harness.protocol import rewriting
from triton_compat.harness.protocol.changes import Change, LaunchSite
from triton_compat.matrix import environments
from triton_compat.matrix.launches.stored import read
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.workarounds import requests, switches
from triton_compat.matrix.workarounds.candidates import candidates
from triton_compat.matrix.workarounds.costs import CostReference
from triton_compat.matrix.workarounds.edits import in_words
from triton_compat.matrix.workarounds.search import Search
from triton_compat.matrix.workarounds.trials import Trial, TrialRequest, Trials
from triton_compat.reports.analysis.siblings import working_sibling


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reported")
    shutil.copy(SAMPLES / "workarounds" / "test_reported.py", folder)
    (folder / "pytest.ini").touch()
    targets = [f"--arch={each}" for each in ("H100", "MI325X", "T4")]
    process = compat("run", "test_reported.py", "--triton=3.6.0", "--mode=compile", *targets, cwd=folder)
    return Observed(folder / "compat-report", process)


def workaround(seen, case, arch):
    return compat("workaround", seen.folder, case, "--triton=3.6.0", f"--arch={arch}", cwd=seen.folder.parent)


def with_a_candidate(request, scratch, is_wanted):
    """The unchanged trial, and that of the first candidate whose first change is wanted."""
    trials = Trials(scratch, 1)
    (unchanged,) = trials.run(request)
    changes = next(each.changes for each in candidates(unchanged) if is_wanted(each.changes[0]))
    return unchanged, *trials.run(dataclasses.replace(request, changes=changes))


def request_for(path, triton, target, case):
    settings = Settings(paths=(f"{path}::{case}",), triton=(triton,), mode="compile", arch=(target,))
    return TrialRequest(settings, environments.plan(settings, "compile", None).columns[0], (f"{path}::{case}",), target)


def test_a_hint_goes_before_the_tensor_cores_do(reported):
    said = workaround(reported, "specialised_warps", "H100").stdout
    answer, _, others = said.partition("Workaround:")[2].partition("Also works:")
    assert "+    for start in tl.range(0, K, BK, warp_specialize=False):" in answer, said
    assert "wgmma instructions, loads of 128 bits, 0 bytes of spills" in answer
    assert re.search(
        r"num_warps=2 at most \[test_reported.py:29\], with [\d,]+ bytes of spills in place of 0,"
        " mma instructions in place of wgmma",
        others,
    )


def test_only_the_argument_that_needs_it_is_not_specialised(reported):
    said = workaround(reported, "stride_that", "H100").stdout
    assert '    +@triton.jit(do_not_specialize=["step"])\n' in said, said


def test_where_nothing_helps_it_finds_a_release_and_repeats_nothing(reported):
    process = workaround(reported, "product_of_bytes", "T4")
    tried, _, answer = process.stdout.partition("No workaround was found.")
    assert process.returncode == 1 and "Tried 3.4.0 with no change: compile-error" in tried, process.stdout
    assert "Another release works: on 3.2.0" in answer and not re.search("block size|num_warps", answer)


def test_a_switch_of_amds_reaches_the_worker(reported, tmp_path, monkeypatch):
    monkeypatch.chdir(reported.folder.parent)
    cell = reported.cell("test_pointer_from_a_branch", target="gfx942")
    request = requests.request_for([cell], reported.results, reported.folder, None)
    unchanged, changed = with_a_candidate(request, tmp_path, lambda change: change.kind == "switch")
    assert (unchanged.result.verdict, changed.result.verdict) == ("compile-error", "compiled")
    assert in_words(changed.changes, []) == ["set the environment variable AMDGCN_USE_BUFFER_OPS=0"]


@pytest.mark.parametrize(
    ("kernel", "target", "kind"),
    [("looped", "sm_90", "hint"), ("hop", "sm_90", "general"), ("previous_state", "gfx942", "switch")],
)
def test_a_stored_launch_takes_the_same_changes(reported, tmp_path, monkeypatch, kernel, target, kind):
    monkeypatch.chdir(reported.folder.parent)
    cell = reported.cell("test_stride_that_a_loop_assigns", target=target)
    own = [each for each in read(reported.folder).launches if each.launch.name == kernel]
    request = requests.request_for([cell], reported.results, reported.folder, None)
    request = dataclasses.replace(request, stored=(own[0],), cases=(f"test_reported.py::{kernel}",))
    unchanged, changed = with_a_candidate(request, tmp_path, lambda change: change.kind == kind)
    assert (unchanged.result.verdict, changed.result.verdict) == ("compile-error", "compiled")


def test_the_ptxas_of_another_release_knows_a_new_card(reported, tmp_path, monkeypatch):
    monkeypatch.chdir(reported.folder.parent)
    request = request_for("test_reported.py", "3.5.1", "sm_121", "test_pointer_from_a_branch")
    unchanged, changed = with_a_candidate(request, tmp_path, lambda change: change.kind == "switch")
    assert "'sm_121a' is not defined" in unchanged.result.failure.message and changed.result.verdict == "compiled"
    assert f"That is ptxas {changed.ptxas.split()[0]}," in switches.effect(changed.changes[0])


def test_another_ptxas_is_really_used_where_a_release_has_two(reported, tmp_path, monkeypatch):
    monkeypatch.chdir(reported.folder.parent)
    request = request_for("test_reported.py", "3.9.0", "sm_90", "test_pointer_from_a_branch")
    trials = Trials(tmp_path, 1)
    (own,) = trials.run(request)
    failure = Failure(cause="unknown", message="", stage="ptxas")
    changes = next(switches.other_assemblers(failure, "sm_90", own.ptxas))
    (changed,) = trials.run(dataclasses.replace(request, changes=changes))
    assert changes[0].value in changed.ptxas


def test_flex_attention_gets_kernel_options(tmp_path, monkeypatch):
    shutil.copy(SAMPLES / "workarounds" / "test_flex.py", tmp_path)
    (tmp_path / "pytest.ini").touch()
    monkeypatch.chdir(tmp_path)
    request = request_for("test_flex.py", "3.7.1", "sm_86", "test_wide_tiles")
    unchanged, changed = with_a_candidate(request, tmp_path, lambda it: (it.name, it.value) == ("BLOCK_M", 32))
    assert (unchanged.result.verdict, changed.result.verdict) == ("out-of-resources", "compiled")
    assert in_words(changed.changes, []) == ['call flex_attention with kernel_options={"BLOCK_M": 32, "BLOCK_N": 32}']


@pytest.mark.parametrize(
    ("decorator", "expected"),
    [
        ("jit", 'jit(do_not_specialize=["n"])'),
        ("jit()", 'jit(do_not_specialize=["n"])'),
        ("jit(debug=True,)", 'jit(debug=True, do_not_specialize=["n"],)'),
        ("jit(do_not_specialize=(0,))", 'jit(do_not_specialize=(0, "n",))'),
        ("jit(do_not_specialize=NAMES)", 'jit(do_not_specialize=[*NAMES, "n"])'),
    ],
)
def test_an_argument_joins_those_that_are_not_specialised(decorator, expected):
    rest = "\ndef kernel(é, n):\n    pass\n"
    assert rewriting.rewritten(f"@triton.{decorator}{rest}", [Change("general", "n")]) == f"@triton.{expected}{rest}"


def test_a_hint_of_several_lines_leaves_the_next_kernel_on_its_line():
    source = (
        "def one(A, B):\n    for i in tl.range(4, flatten=A\n        and B):\n        pass\ndef other():\n    pass\n"
    )
    (hint,) = rewriting.without_hints(rewriting.function_in(source), "a.py", 1)
    assert rewriting.rewritten(source, [hint]) == source.replace("A\n        and B", "False\n")


def test_a_run_names_the_sibling_that_keeps_the_tensor_cores():
    def kernel(warps, verdict, code=None):
        return Kernel("k", {"num_warps": warps}, verdict, 0, tuned=True, code=code)

    failed = Result("case", "run", "environment", "sm_90", "compile", "crash")
    failed.failure = Failure("native-crash", "ttgir", "abort", kernel="k", config={"num_warps": 4})
    failed.kernels = [kernel(2, "compiled", Code("mma", 128, True)), kernel(4, "crash")]
    failed.kernels.append(kernel(8, "compiled", Code("wgmma", 128, True)))
    assert "with num_warps=8 in" in working_sibling(failed, Results(runs=[], environments=[], results=[failed]))


class Bench:
    """Stands for a GPU, on which a kernel with eight warps is wrong unless it is given one of these changes."""

    width = 4

    def __init__(self, microseconds, by_chance=()):
        self.microseconds, self.by_chance, self.tried = microseconds, by_chance, []

    def run(self, *requests):
        return [self.trial(each.changes) for each in requests]

    def trial(self, changes):
        words = " ".join(f"{each.name}={each.value}" for each in changes)
        time = None if words in self.by_chance and words in self.tried else self.microseconds.get(words)
        self.tried.append(words)
        site = LaunchSite("k", "a.py", 9, "a.py", 2, [], {"num_warps": 8, "num_stages": 3})
        return Trial(changes, [on_a_gpu(time)], [site])


def on_a_gpu(microseconds):
    result = Result("case", "run", "environment", "sm_90", "gpu", "passed" if microseconds else "wrong")
    result.kernels = [Kernel("k", {}, result.verdict, 0, spills=0, code=Code("wgmma", 128, True))]
    result.times = [LaunchTime("k", {}, 1, microseconds and microseconds * 1e-6)]
    result.failure = None if microseconds else Failure("miscompiled", "check", "it differs", kernel="k")
    return result


@pytest.mark.parametrize(
    ("microseconds", "by_chance", "good", "best", "untried"),
    [
        ({"num_warps=4": 90, "num_stages=1": 50}, [], None, "num_stages=1", "num_warps=1"),
        ({"num_warps=4": 51, "num_stages=2": 50}, [], None, "num_warps=4", "DISABLE_PTXAS_OPT=1"),
        ({"num_warps=4": 90, "num_stages=2": 50}, ["num_stages=2"], None, "num_warps=4", "num_warps=1"),
        ({"num_warps=4": 50, "num_stages=4": 30}, [], 50, "num_warps=4", "num_stages=4"),
        ({"num_warps=4": 90, "DISABLE_MMA_V3=1": 60}, [], 50, "DISABLE_MMA_V3=1", "num_warps=1"),
    ],
)
def test_on_a_gpu_the_fastest_change_that_holds_twice_is_taken(microseconds, by_chance, good, best, untried):
    bench = Bench(microseconds, by_chance)
    reference = good and CostReference("on 3.6.0", on_a_gpu(good))
    request = TrialRequest(None, None, (), "sm_90")
    found = Search(bench, request, bench.trial(()), lambda trial: None, reference, lambda trial: True).run()
    assert [f"{each.name}={each.value}" for each in found[0].changes] == [best]
    assert untried not in bench.tried
