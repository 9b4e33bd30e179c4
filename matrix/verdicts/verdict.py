"""Decides the verdict of one case from its facts."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from triton_compat.core import causes
from triton_compat.core.causes.evidence import COMPILER_STAGES
from triton_compat.core.causes.location import GENERATED
from triton_compat.core.model import Result, Verdict
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Mode
from triton_compat.matrix.verdicts.facts import Facts

_DUMPED_FRAME = re.compile(r'^  File "(.+)", line (\d+) in ', re.MULTILINE)
_ALARM = re.compile("Failed: Timeout")  # pytest-timeout's
# This is what pytest-timeout's thread, and pytest's own `faulthandler_timeout`, write as they end the process.
_WATCHDOG = re.compile(r"\+ Timeout \++\s*\Z|^Timeout \([\d:.]+\)!$", re.MULTILINE)
_DEVICE = frozenset({"load", "launch"})


class Fault(NamedTuple):
    """Something that went wrong: an exception, or the end of a process."""

    verdict: Verdict
    raised: events.Raised
    status: int | None = None


@dataclass
class Decision:
    verdict: Verdict
    fault: Fault | None = None
    notes: list[str] = field(default_factory=list)


def decide(facts: Facts, mode: Mode) -> Decision:
    """Decide the verdict. A fault of ours or of the machine, even a caught one, may have caused all that followed."""
    if machines := next((fault for fault in faults_of(facts) if fault.verdict == "untested"), None):
        return Decision("untested", machines)
    return within_limits(_as_observed(facts, mode), facts, mode)


def faults_of(facts: Facts) -> list[Fault]:
    """Return all that went wrong in a case, whatever came of it."""
    faults = [raised_fault(each.raised, launched=False) for each in facts.all(events.Outcome) if each.raised]
    if facts.last(events.Finished) is None:
        faults.append(death(facts, facts.last_stage()))
    return faults + [fault for kernel in kernels_of(facts) if (fault := kernel_fault(kernel))]


def within_limits(decision: Decision, facts: Facts, mode: Mode) -> Decision:
    """Return what is left of a decision, given what the case could not show."""
    limits = facts.all(events.Limit)
    reasons = [limit.reason for limit in sorted(limits, key=lambda limit: limit.kind == "note")]
    decision.notes[:0] = dict.fromkeys(reasons)
    kinds = {limit.kind for limit in limits}
    guessed = _guessed_before_failing(facts)
    if decision.verdict in ("skipped", "untested") or kinds <= {"note"}:
        return decision
    if not guessed and _stands(decision, facts, mode):
        return decision
    if decision.fault is not None and not guessed:
        kind, message = decision.fault.raised.chain[0] if decision.fault.raised.chain else ("", "")
        ending = f"{kind}: {message.strip().partition(chr(10))[0]}" if kind else decision.verdict
        decision.notes.append(f"The test then ended with {ending}")
    unobserved = "untested" in kinds or not facts.all(events.Kernel)
    if unobserved:
        return Decision("untested", None, decision.notes)
    return Decision("partial", decision.fault if guessed else None, decision.notes)


def only_sampled(result: Result, facts: Facts) -> bool:
    """Return whether some configurations were left out, and nothing else keeps the case from an answer."""
    others = {limit.kind for limit in facts.all(events.Limit)} - {"sampled", "note"}
    left_out = any(tuning.tried < tuning.total for tuning in facts.all(events.Tuning))
    return left_out and not (others and result.verdict == "partial")


def is_idle(result: Result, facts: Facts) -> bool:
    """Return whether the test skipped itself or ended with no kernel, and no stand-in had a part in that."""
    if result.kernel_failed or result.machine_fault or {each.kind for each in facts.all(events.Limit)} - {"note"}:
        return False
    outcomes = {(each.phase, each.outcome) for each in facts.all(events.Outcome)}
    if result.verdict == "skipped":
        return not result.kernels or any(outcome == "skipped" for _, outcome in outcomes)
    return result.verdict == "untested" and not result.kernels and ("call", "passed") in outcomes


def rests_on_inductor(result: Result, facts: Facts) -> bool:
    """Return whether the case holds for the kernels that this torch writes, or fails in one or in writing them."""
    if result.standing == "unknown" or facts.last(events.Generated) is None:
        return False
    if result.standing == "holds":
        return True
    fault = decide(facts, result.mode).fault
    return fault is not None and (fault.raised.stage == "inductor" or is_generated(fault.raised.kernel))


def is_generated(kernel: events.KernelId | None) -> bool:
    return kernel is not None and (kernel.source is None or bool(re.search(GENERATED, kernel.source.file)))


def by_chance(result: Result, facts: Facts) -> bool:
    """Return whether a limit on time or memory had a part in the result."""
    return bool(facts.stop) or any(kernel.verdict == "timeout" for kernel in result.kernels)


def kernels_of(facts: Facts) -> list[events.Kernel]:
    """Return the last event of each specialisation."""
    return list({identity(event.kernel): event for event in facts.all(events.Kernel)}.values())


def identity(kernel: events.KernelId | None) -> object:
    file = kernel and kernel.source and kernel.source.file
    return kernel and (kernel.name, kernel.signature, tuple(kernel.config.items()), file)


def kernel_fault(kernel: events.Kernel) -> Fault | None:
    if kernel.died is not None:
        stage = events.Stage(kernel.died.stage, 0, kernel.kernel, kernel.died.failure_file)
        return _crash(_ending(stage, kernel.died.stderr), kernel.died.status)
    return None if kernel.raised is None else raised_fault(kernel.raised, launched=False)


def is_failed_kernel(event: events.Event) -> bool:
    return isinstance(event, events.Kernel) and (event.died is not None or event.raised is not None)


def raised_fault(raised: events.Raised, *, launched: bool) -> Fault:
    texts = [f"{kind}: {message}" for kind, message in raised.chain]
    if any(map(_ALARM.match, texts)):
        return Fault("timeout", raised)
    links = (causes.Evidence("error", raised.stage, [link], raised.stderr) for link in raised.chain)
    if raised.origin is not None or any(map(_says_nothing, links)):
        return Fault("untested", raised)
    if any(kind == "OutOfResources" for kind, _ in raised.chain[:1]):
        return Fault("out-of-resources", raised)
    if raised.stage in COMPILER_STAGES or raised.stage == "inductor":
        return Fault("compile-error", raised)
    if raised.stage in _DEVICE:
        return Fault("launch-error", raised)
    if raised.assertion and launched and raised.stage in ("test", "check", "teardown"):
        return Fault("wrong", raised)
    return Fault("error", raised)


def death(facts: Facts, stage: events.Stage) -> Fault:
    """Return the fault of a process that did not reach its end, and was last seen entering `stage`."""
    raised = _ending(stage, facts.log(stage.log_offset))
    if facts.stop is None and facts.status == 1 and _WATCHDOG.search(raised.stderr):
        raised.chain = [("Timeout", "did not finish within the time that the project's pytest settings allow")]
        return Fault("timeout", raised)
    if facts.stop is None:
        return _crash(raised, facts.status)
    timed_out = facts.stop.limit == "time"
    raised.chain = [("Timeout" if timed_out else "MemoryLimit", facts.stop.message)]
    return Fault("timeout" if timed_out else "crash", raised)


def _crash(raised: events.Raised, status: int | None) -> Fault:
    machines = _says_nothing(causes.Evidence("crash", raised.stage, (), raised.stderr, status))
    return Fault("untested" if machines else "crash", raised, status)


def _says_nothing(evidence: causes.Evidence) -> bool:
    """Return whether the failure is no evidence on the release."""
    cause = causes.CAUSES[causes.diagnose(evidence).cause]
    return cause.machines_fault or cause.verdict == "untested"


def _ending(stage: events.Stage, stderr: str) -> events.Raised:
    """Describe the end of a process, with the call stack that `faulthandler` wrote."""
    frames = [events.Source(file, int(line)) for file, line in reversed(_DUMPED_FRAME.findall(stderr))]
    return events.Raised(stage.stage, [], frames, stderr, kernel=stage.kernel, failure_file=stage.failure_file)


def _as_observed(facts: Facts, mode: Mode) -> Decision:
    kernels, outcomes = kernels_of(facts), facts.all(events.Outcome)
    launched = any(kernel.reached == "launched" for kernel in kernels)
    failed = next((outcome for outcome in outcomes if outcome.outcome == "failed"), None)
    for overrun in facts.all(events.Overrun)[:1]:  # whatever else went wrong may have come of it
        raised = events.Raised("launch", [("Overrun", overrun.message)], [], kernel=overrun.kernel)
        return Decision("wrong", Fault("wrong", raised))
    unskipped = [met for kernel in kernels if not kernel.skipped and (met := kernel_fault(kernel))]
    crashed = next((fault for fault in unskipped if fault.verdict == "crash"), None)
    if crashed and facts.last(events.Aborted):
        return Decision("crash", crashed)
    if failed is not None:
        raised = failed.raised or events.Raised("test", [("Failed", failed.reason)], [])
        fault = raised_fault(raised, launched=launched)
        if fault.verdict == "wrong" and _repeats_disagree(facts):
            fault = Fault("flaky", raised)
        return Decision(fault.verdict, fault)
    if facts.last(events.Finished) is None:
        fault = death(facts, facts.last_stage())
        return Decision(fault.verdict, fault)
    if crashed:
        return Decision("crash", crashed)
    if left := next((outcome for outcome in outcomes if outcome.outcome != "passed"), None):
        expected = raised_fault(left.raised, launched=launched) if left.raised else None
        what = "The test expected this failure" if left.outcome == "xfailed" else "The test skipped itself"
        return Decision("skipped", expected, [f"{what}: {left.reason}" if left.reason else what])
    if unskipped:
        return Decision("skipped", unskipped[0], ["A kernel failed, but its error did not fail the test"])
    if not any(outcome.phase == "call" for outcome in outcomes):
        return Decision("untested", notes=["pytest did not call the test"])
    if launched and mode != "compile":
        return Decision("passed")
    if any(kernel.reached != "nothing" for kernel in kernels):
        return Decision("compiled")
    return Decision("untested", notes=["The test launched no Triton kernel"])


def _stands(decision: Decision, facts: Facts, mode: Mode) -> bool:
    """Return whether a failure is the release's, whatever else the case could not show."""
    if decision.fault is None:
        return False
    if not (_limited(facts, "partial") or _limited(facts, "untested")):
        return True
    if mode == "gpu":
        return decision.fault.raised.stage != "inductor" or not _limited(facts, "untested")
    if mode == "interpret":
        return not _limited(facts, "untested")
    if decision.fault.raised.stage not in (*COMPILER_STAGES, *_DEVICE):
        return False
    return decision.verdict in ("crash", "timeout") or any(map(kernel_fault, kernels_of(facts)))


def _guessed_before_failing(facts: Facts) -> bool:
    for event in facts.events:
        if isinstance(event, events.Outcome) and event.outcome == "failed":
            return False
        if isinstance(event, events.Limit) and event.kind == "guessed":
            return True
    return False


def _limited(facts: Facts, kind: str) -> bool:
    return any(limit.kind == kind for limit in facts.all(events.Limit))


def _repeats_disagree(facts: Facts) -> bool:
    """Return whether each output that was outside tolerance was also inside it once."""
    checks = facts.all(events.Numbers)
    outside = {(check.name, identity(check.kernel)) for check in checks if not check.within}
    return bool(outside) and outside <= {(check.name, identity(check.kernel)) for check in checks if check.within}
