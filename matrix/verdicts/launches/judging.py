"""Puts the findings on a case's launches into its cells."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from triton_compat.core.model import Cell, Failure, Finding, Outcome, Result, Results, Source
from triton_compat.core.wording import listed
from triton_compat.matrix.verdicts.launches import witnesses
from triton_compat.matrix.verdicts.launches.findings import ALONE, Hearing
from triton_compat.matrix.verdicts.launches.sides import Trust
from triton_compat.matrix.verdicts.launches.witnesses import Witness
from triton_compat.reports.folder import load

_NOTE = "Launches: "
_MOST_FINDINGS = 3  # of each outcome, in a cell
_MOST_SUSPECTS = 4  # in a case
_OVERRULED = ("passed", "drifted", "partial")


def judge(results: Results, folder: Path, trust: Trust, baseline: Path | None) -> None:
    """Make `wrong` each cell that holds and has a wrong launch, or undo that where it no longer has."""
    for group in witnesses.groups(results, folder, load(baseline) if baseline else None, baseline):
        hearings = _hearings(group, trust)
        for witness in group:
            if witness.own and not witness.in_baseline:  # without its file, a cell stays as it was judged
                found = [hearings[key].finding(witness) for key in witness.own]
                _record(witness, found, {each.id for each in group if each.own})


def suspects(results: Results, folder: Path) -> dict[Cell, dict[str, bool]]:
    """For each cell, the launches that are worth making again on shared inputs, and whether with variants."""
    found: dict[Cell, dict[str, bool]] = defaultdict(dict)
    for group in witnesses.groups(results, folder, None, None):
        hearings = _hearings(group, Trust())
        open_ones = [key for key, hearing in hearings.items() if any(map(hearing.is_suspect, hearing.present))]
        for key in _varied(open_ones, group)[:_MOST_SUSPECTS]:
            for each in hearings[key].present:
                found[each.result.cell][key] = not hearings[key].has_a_reference
    return dict(found)


def first_wrong(results: Results, folder: Path) -> set[tuple[str, str]]:
    """The case and the key of each cell's first wrong launch."""
    found = set()
    for group in witnesses.groups(results, folder, None, None):
        hearings = _hearings(group, Trust())
        for witness in group:
            findings = filter(None, (hearings[key].finding(witness) for key in witness.own))
            found.update([(witness.result.case, each.key) for each in findings if each.outcome == "wrong"][:1])
    return found


def _hearings(group: list[Witness], trust: Trust) -> dict[str, Hearing]:
    keys = dict.fromkeys(key for each in group if not each.in_baseline for key in each.own)
    return {key: Hearing(group, key, trust) for key in keys}


def _varied(keys: list[str], group: list[Witness]) -> list[str]:
    """Each kernel's first comes before any kernel's second."""
    firsts: dict[str, str] = {}
    for key in keys:
        firsts.setdefault(next(each.own[key].kernel.name for each in group if key in each.own), key)
    return list(dict.fromkeys([*firsts.values(), *keys]))


def _record(witness: Witness, found: list[Finding | None], heard: set[str]) -> None:
    result, launches = witness.result, witness.result.launches
    assert launches is not None
    # A finding stands until the side that it rests on is heard again, which a baseline may never be.
    standing = {each.key: each for each in launches.findings if each.against and each.against not in heard}
    findings = [
        each
        for key, new in zip(witness.own, found, strict=True)
        if (each := standing[key] if key in standing and not (new and new.outcome == "wrong") else new)
    ]
    by_outcome = defaultdict(list)
    for finding in findings:
        by_outcome[finding.outcome].append(finding)
    launches.compared = len(witness.own) - len(by_outcome["unjudged"])
    launches.drifted, launches.wrong = len(by_outcome["drifted"]), len(by_outcome["wrong"])
    launches.unjudged = list(dict.fromkeys(each.kernel for each in by_outcome["unjudged"]))
    told: tuple[Outcome, ...] = ("wrong", "drifted", "warning")
    launches.findings = [each for outcome in told for each in by_outcome[outcome][:_MOST_FINDINGS]]
    _overrule(witness, by_outcome["wrong"])
    own = result.failure.message if result.failure else None
    result.notes = [note for note in result.notes if not note.startswith(_NOTE)]
    result.notes += [f"{_NOTE}{each.message}" for each in launches.findings if each.message != own]
    result.notes += _unjudged(by_outcome["unjudged"], launches.seen - len(witness.own), alone=len(heard) == 1)


def _unjudged(findings: list[Finding], left_out: int, *, alone: bool) -> list[str]:
    """With one release, it needs no saying that most launches have no counterpart."""
    kernels = defaultdict(list)
    for finding in findings:
        if not (alone and finding.text == ALONE):
            kernels[finding.text].append(finding.kernel)
    notes = [
        f"{_NOTE}{len(names)} could not be judged ({listed(dict.fromkeys(names), 3)}): {why}"
        for why, names in kernels.items()
    ]
    return notes + [f"{_NOTE}{left_out} more did not fit in the results"] * bool(left_out)


def _overrule(witness: Witness, wrong: list[Finding]) -> None:
    result, launches = witness.result, witness.result.launches
    assert launches is not None
    if launches.overruled:
        result.verdict, result.failure, launches.overruled = launches.overruled, None, None
        _mark_kernels(result, [])
    if not wrong or result.verdict not in _OVERRULED:
        return
    first = wrong[0]
    source = witness.own[first.key].kernel.source
    launches.overruled, result.verdict = result.own_verdict, "wrong"
    result.failure = Failure("miscompiled", "launch", first.message, f"miscompiled-{first.kernel}")
    result.failure.kernel, result.failure.config = first.kernel, first.config
    result.failure.source = Source(source.file, source.line, source.text) if source else None
    result.failure.launch = next((each.launch for each in launches.tensors if each.key == first.key), None)
    _mark_kernels(result, wrong)


def _mark_kernels(result: Result, wrong: list[Finding]) -> None:
    """In a cell that holds, only this can have made a kernel `wrong`."""
    for kernel in result.kernels:
        if any((each.kernel, each.config) == (kernel.name, kernel.config) for each in wrong):
            kernel.verdict = "wrong"
        elif kernel.verdict == "wrong":
            kernel.verdict = "passed"
