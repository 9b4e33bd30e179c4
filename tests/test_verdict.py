"""What was not observed never holds, and what our stand-ins caused is never a release's failure."""

import pytest

from triton_compat.harness.protocol.events import (
    Aborted,
    Death,
    Finished,
    Kernel,
    KernelId,
    Limit,
    Numbers,
    Outcome,
    Raised,
    Source,
    Stage,
    Started,
)
from triton_compat.matrix.verdicts.facts import Facts, Stop
from triton_compat.matrix.verdicts.verdict import decide

K = KernelId("k")
COMPILED, LAUNCHED = Kernel(K, "compiled"), Kernel(K, "launched")
PASSES = [Outcome("call", "passed"), Finished()]
SAMPLED, GUESSED, OURS = (Limit(kind, "why") for kind in ("sampled", "partial", "untested"))
IN_A_PASS = Raised("ttgir", [("RuntimeError", "PassManager::run failed")], [])
FULL = Raised("llir", [("RuntimeError", "could not compile"), ("OSError", "[Errno 27] File too large")], [])
DIED = Kernel(K, "nothing", died=Death("llir", -6, "LLVM ERROR: bad cast"))
REFUSED = Kernel(K, "nothing", raised=IN_A_PASS)


def fails(raised):
    return [Outcome("call", "failed", raised=raised), Finished()]


def asserts(stage):
    return fails(Raised(stage, [("AssertionError", "")], [], assertion=True))


def checks(*within):
    return [Numbers("out", each, {}) for each in within]


@pytest.mark.parametrize(
    ("mode", "events", "verdict"),
    [
        ("gpu", [LAUNCHED, *PASSES], "passed"),
        ("gpu", [COMPILED, *PASSES], "compiled"),
        ("gpu", PASSES, "untested"),
        ("gpu", [LAUNCHED, Outcome("call", "passed")], "crash"),
        ("gpu", [LAUNCHED, Outcome("setup", "passed"), Finished()], "untested"),
        ("gpu", [LAUNCHED, *asserts("test")], "wrong"),
        ("gpu", asserts("test"), "error"),
        ("gpu", [LAUNCHED, *asserts("reference")], "error"),
        ("gpu", [LAUNCHED, *checks(True, False), *asserts("check")], "flaky"),
        ("gpu", [LAUNCHED, *checks(False, False), *asserts("check")], "wrong"),
        ("gpu", [LAUNCHED, GUESSED, *PASSES], "partial"),
        ("gpu", [LAUNCHED, GUESSED, *asserts("test")], "wrong"),
        ("compile", [LAUNCHED, *PASSES], "compiled"),
        ("compile", [COMPILED, SAMPLED, *PASSES], "partial"),
        ("compile", [COMPILED, SAMPLED, *asserts("test")], "error"),
        ("compile", [COMPILED, GUESSED, *asserts("test")], "partial"),
        ("compile", [GUESSED, *PASSES], "untested"),
        ("compile", [GUESSED, REFUSED, *fails(IN_A_PASS)], "compile-error"),
        ("compile", [GUESSED, Stage("llir", 0)], "crash"),
        ("compile", [COMPILED, GUESSED, Stage("test", 0)], "partial"),
        ("compile", [COMPILED, OURS, *asserts("test")], "untested"),
        ("compile", [REFUSED, *PASSES], "skipped"),
        ("compile", [Kernel(KernelId("other"), "nothing", IN_A_PASS, skipped=True), COMPILED, *PASSES], "compiled"),
        ("compile", fails(Raised("llir", [("Failed", "Timeout (>5.0s) from pytest-timeout.")], [])), "timeout"),
        ("compile", fails(Raised("ptxas", [("PTXASError", "`ptxas` failed with error code -9")], [])), "untested"),
        ("compile", fails(Raised("ttir", [("OSError", "[Errno 28] No space left on device")], [])), "untested"),
        ("compile", [GUESSED, COMPILED, *fails(FULL)], "untested"),
        ("compile", [Kernel(KernelId("other"), "nothing", FULL, skipped=True), COMPILED, *PASSES], "untested"),
        ("compile", [Outcome("call", "xfailed", raised=FULL), Finished()], "untested"),
        ("compile", [Kernel(K, "nothing", died=Death("llir", -9, "")), *PASSES], "untested"),
        ("compile", [Kernel(K, "nothing", died=Death("llir", -6, "LLVM ERROR: out of memory")), *PASSES], "untested"),
        ("compile", [DIED, *PASSES], "crash"),
        ("gpu", [DIED, *fails(IN_A_PASS)], "compile-error"),
        ("gpu", [DIED, Aborted(), *fails(Raised("test", [("_CompilerAborted", "")], []))], "crash"),
        ("gpu", [DIED, Aborted(), Outcome("call", "xfailed"), Finished()], "crash"),
        ("interpret", [LAUNCHED, OURS, *asserts("check")], "untested"),
        ("interpret", [LAUNCHED, OURS, *PASSES], "untested"),
    ],
)
def test_verdict(tmp_path, mode, events, verdict):
    (tmp_path / "log").touch()
    assert decide(Facts(tmp_path, events, status=0), mode).verdict == verdict


def test_a_timeout_names_the_stage_and_the_kernel(tmp_path):
    (tmp_path / "log").touch()
    decision = decide(Facts(tmp_path, [Stage("ptxas", 0, K)], -9, Stop("time", "too long")), "compile")
    assert (decision.verdict, decision.fault.raised.stage, decision.fault.raised.kernel) == ("timeout", "ptxas", K)


def test_the_kernel_with_which_a_worker_tries_the_gpu_is_not_of_the_project(tmp_path):
    ours, theirs = (Stage("launch", 0, KernelId("k", source=Source(file, 1))) for file in ("probe.py", "ops.py"))
    assert Facts(tmp_path, [ours, Started(None), theirs]).source_files() == {"ops.py"}
    assert Facts(tmp_path, [theirs]).source_files() == {"ops.py"}
