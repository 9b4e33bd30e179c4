"""Turns what a worker's start left behind into its cases, and the verdicts of the files that it could not import."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

from msgspec.structs import replace

from triton_compat.core import causes
from triton_compat.core.errors import UsageError
from triton_compat.core.model import Failure, Result
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.cases import function_of
from triton_compat.matrix.verdicts import full_disk, verdict
from triton_compat.matrix.verdicts.facts import Facts
from triton_compat.matrix.verdicts.writer import Writer

EVERY_CASE = ""  # the node id of a failure that came before any test file


class BrokenEnvironment(Exception):
    """The environment was built, but it cannot import torch and Triton, or cannot launch a trivial kernel."""


@dataclass(kw_only=True)
class CaseList(events.Collected):
    """What a worker has collected, with the results of the files that it could not."""

    uncollected: list[Result]  # each stands for the cases under its node id
    ptxas: str | None

    def fixtures_in_common(self, case: str, other: str) -> int:
        return len(set(self.fixtures.get(case, ())) & set(self.fixtures.get(other, ())))

    def order_of(self, case: str) -> tuple[str, str] | None:
        return self.orders.get(function_of(case))


def case_list(facts: Facts, writer: Writer, fatal: dict[str, Result]) -> CaseList | None:
    """Return the cases, or None if a test file killed the worker. That file joins `fatal`, and is then left out."""
    started, refused, found = facts.last(events.Started), facts.last(events.Refused), facts.last(events.Collected)
    if started is None:
        raise BrokenEnvironment(_why_broken(_fault(facts, facts.last_stage("import"))))
    if refused is not None and refused.blame == "usage" and not full_disk.is_full(facts.folder):
        message = refused.raised.chain[0][1]
        hint = "" if "after --" in message else "\nA plugin that your pytest settings need is installed with --with."
        raise UsageError(f"pytest stopped before any test:\n{message}{hint}")
    if found is not None:
        uncollected = [*fatal.values(), *_uncollected(facts, writer, found.root)]
        return CaseList(**vars(found), uncollected=uncollected, ptxas=started.ptxas)
    last = facts.last(events.Collecting)
    fault = _fault(facts, events.Stage("import", last.log_offset if last else 0))
    if last is not None and refused is None and last.path not in fatal:
        fatal[last.path] = _failed(last.node, fault, facts, writer, os.curdir)
        return None
    return CaseList("", [], uncollected=[_failed(EVERY_CASE, fault, facts, writer, os.getcwd())], ptxas=started.ptxas)


def worth_retrying(facts: Facts) -> bool:
    """Return whether the machine ended a worker's start, in a way that may not happen again."""
    if facts.last(events.Collected):
        return False
    return causes.CAUSES[_diagnose(_fault(facts, facts.last_stage("import"))).cause].retry


def at_import(facts: Facts) -> dict[str, list[events.Event]]:
    """Return the limits that were met and the kernels that failed, by the node that was being collected."""
    found: dict[str, list[events.Event]] = defaultdict(list)
    final = {id(kernel) for kernel in verdict.kernels_of(facts) if not kernel.skipped}
    node = EVERY_CASE
    for event in facts.events:
        if isinstance(event, events.Collecting):
            node = event.node
        elif isinstance(event, events.Limit) or (id(event) in final and verdict.is_failed_kernel(event)):
            found[node].append(event)
    return found


def before_each_case(facts: Facts, cases: CaseList) -> Callable[[str], list[events.Event]]:
    """Return a function that gives the events of the import which bear on a case.

    A kernel's failure that an import caught may have chosen the path of the file's tests. If no case is under that
    node, the import may have been a library's or a conftest's, which any case can use.
    """
    found = at_import(facts)
    known = [*cases.cases, *(result.case for result in cases.uncollected)]
    kernels = {node: own for node, each in found.items() if (own := list(filter(verdict.is_failed_kernel, each)))}
    limits = [(node, each) for node, own in found.items() for each in own if isinstance(each, events.Limit)]
    everywhere = {node for node in found if not any(_is_under(case, node) for case in known)}

    def of(case: str) -> list[events.Event]:
        met = [limit for node, limit in limits if limit.lasting or node in everywhere or _is_under(case, node)]
        failed = [own for node, own in kernels.items() if node in everywhere or _is_under(case, node)]
        return [*met, *chain(*failed)]

    return of


def _is_under(case: str, node: str) -> bool:
    return case == node or case.startswith((f"{node}/", f"{node}::"))


def _uncollected(facts: Facts, writer: Writer, root: str) -> Iterator[Result]:
    found = at_import(facts)
    for event in facts.all(events.Uncollected):
        own = Facts(facts.folder, [*found.get(event.node.partition("::")[0], [])])
        if event.raised is not None:
            yield _failed(event.node, verdict.raised_fault(event.raised, launched=False), own, writer, root)
        elif event.skipped is None:
            yield replace(writer.blank(event.node, "skipped", "No selected test has this name"), not_found=True)
        else:
            result = writer.blank(event.node, "skipped", f"Skipped: {event.skipped}")
            result.kernels = writer.kernels(result, own, root)
            result.idle = verdict.is_idle(result, own)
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
    advice = (
        "" if failure.cause == "unknown" or fault.raised.origin == "ours" else f" {causes.CAUSES[failure.cause].advice}"
    )
    return f"It does not work on this machine, before any test: {failure.message.rstrip('.')}.{advice}"
