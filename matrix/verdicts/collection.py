"""From what a worker's start left behind to its cases, and the verdicts of the files that it could not import."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.cases import function_of
from triton_compat.matrix.verdicts import full_disk, verdict
from triton_compat.matrix.verdicts.facts import Facts
from triton_compat.matrix.verdicts.writer import Writer
from triton_compat.reports.analysis import causes
from triton_compat.reports.errors import UsageError
from triton_compat.reports.model import NO_SUCH_TEST, Failure, Result

EVERY_CASE = ""  # the node id of a failure that came before any test file


class BrokenEnvironment(Exception):
    """It was built, but it cannot import torch and Triton, or cannot launch a trivial kernel."""


@dataclass
class CaseList:
    root: str
    cases: list[str]
    uncollected: list[Result]  # each stands for the cases under its node id
    ptxas: str | None
    out_of_reach: dict[str, str] = field(default_factory=dict)  # cases that are not to be run, with the reason
    orders: dict[str, tuple[str, str]] = field(default_factory=dict)  # digests of each function's parameters and order
    fixtures: dict[str, list[int]] = field(default_factory=dict)  # the shared ones of each case, by number
    left_out: int = 0  # by --cases
    seconds: dict[str, float] = field(default_factory=dict)  # a guess, for some of the cases

    def fixtures_in_common(self, case: str, other: str) -> int:
        return len(set(self.fixtures.get(case, ())) & set(self.fixtures.get(other, ())))

    def order_of(self, case: str) -> tuple[str, str] | None:
        return self.orders.get(function_of(case))


def case_list(facts: Facts, writer: Writer, fatal: dict[str, Result]) -> CaseList | None:
    """None if importing a test file killed the worker. That file then joins `fatal`, for the next to leave out."""
    started, refused, found = facts.last(events.Started), facts.last(events.Refused), facts.last(events.Collected)
    if started is None:
        raise BrokenEnvironment(_why_broken(_fault(facts, facts.last(events.Stage) or events.Stage("import", 0))))
    if refused is not None and refused.blame == "usage" and not full_disk.is_full(facts.folder):
        message = refused.raised.chain[0][1]
        hint = "" if "after --" in message else "\nA plugin that your pytest settings need is installed with --with."
        raise UsageError(f"pytest stopped before any test:\n{message}{hint}")
    if found is not None:
        uncollected = [*fatal.values(), *_uncollected(facts, writer, found.root)]
        details = (found.out_of_reach, found.orders, found.fixtures, found.left_out, found.seconds)
        return CaseList(found.root, found.cases, uncollected, started.ptxas, *details)
    last = facts.last(events.Collecting)
    fault = _fault(facts, events.Stage("import", last.log_offset if last else 0))
    if last is not None and refused is None and last.path not in fatal:
        fatal[last.path] = _failed(last.node, fault, facts, writer, os.curdir)
        return None
    return CaseList("", [], [_failed(EVERY_CASE, fault, facts, writer, os.getcwd())], started.ptxas)


def worth_retrying(facts: Facts) -> bool:
    """Whether the machine ended a worker's start, in a way that may not happen again."""
    if facts.last(events.Collected):
        return False
    return causes.CAUSES[_diagnose(_fault(facts, facts.last(events.Stage) or events.Stage("import", 0))).cause].retry


def limits_at_import(facts: Facts) -> dict[str, list[events.Limit]]:
    """Those that were met while importing each test file."""
    limits: dict[str, list[events.Limit]] = {}
    node = EVERY_CASE
    for event in facts.events:
        if isinstance(event, events.Collecting):
            node = event.node
        elif isinstance(event, events.Limit):
            limits.setdefault(node, []).append(event)
    return limits


def _uncollected(facts: Facts, writer: Writer, root: str) -> Iterator[Result]:
    limits = limits_at_import(facts)
    for event in facts.all(events.Uncollected):
        if event.raised is not None:
            own = Facts(facts.folder, [*limits.get(event.node.partition("::")[0], [])])
            fault = full_disk.fault(facts) or verdict.raised_fault(event.raised, launched=False)
            yield _failed(event.node, fault, own, writer, root)
        else:
            reason = NO_SUCH_TEST if event.skipped is None else f"Skipped: {event.skipped}"
            result = writer.blank(event.node, "skipped", reason)
            met = limits.get(event.node.partition("::")[0], [])
            result.idle = event.skipped is not None and all(limit.kind == "note" for limit in met)
            yield result


def _fault(facts: Facts, stage: events.Stage) -> verdict.Fault:
    if fault := full_disk.fault(facts):
        return fault
    refused = facts.last(events.Refused)
    return verdict.raised_fault(refused.raised, launched=False) if refused else verdict.death(facts, stage)


def _failed(node: str, fault: verdict.Fault, facts: Facts, writer: Writer, root: str) -> Result:
    decision = verdict.within_limits(verdict.Decision(fault.verdict, fault), facts, writer.platform.mode)
    return writer.decided(EVERY_CASE if node == "." else node, decision, facts, root)


def _diagnose(fault: verdict.Fault) -> Failure:
    raised = fault.raised
    return causes.diagnose(causes.Evidence(fault.verdict, raised.stage, raised.chain, raised.stderr, fault.status))


def _why_broken(fault: verdict.Fault) -> str:
    failure = _diagnose(fault)
    advice = "" if failure.cause == "unknown" else f" {causes.CAUSES[failure.cause].advice}"
    return f"It does not work on this machine, before any test: {failure.message.rstrip('.')}.{advice}"
