"""Judges a trial's launches against the results that were trusted when the case was found wrong."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from triton_compat.core.model import Failure, Finding, Result, Results
from triton_compat.harness.protocol.events import Replay
from triton_compat.matrix.verdicts.launches import gaps, saving


@dataclass(frozen=True)
class Trusted:
    case: str
    finding: Finding
    replay: Replay


def trusted_for(cell: Result, results: Results, folder: Path) -> list[Trusted]:
    """For each launch that is wrong in `cell`, the replay of the side that was right."""
    return [
        Trusted(cell.case, finding, replay)
        for finding in cell.found("wrong")
        for other in results.results
        if other.launches and other.cell == cell.cell._replace(environment=str(finding.against))
        for replay in saving.load(folder, other.launches.saved)
        if replay.key == finding.key and not replay.shared
    ]


def judge(result: Result, folder: Path, trusted: Trusted) -> None:
    """A change gives a launch another key, so it is found again by its kernel and its inputs."""
    replays = saving.load(folder, result.launches.saved) if result.launches else []
    own = [each for each in replays if (each.kernel.name, each.shared) == (trusted.finding.kernel, False)]
    kinds = {
        gaps.between(each, trusted.replay).kind for each in own if each.outputs.keys() == trusted.replay.outputs.keys()
    }
    if result.standing != "holds" or result.mode != "gpu":
        return
    finding = trusted.finding
    if "large" in kinds:
        message = f"{finding.argument} of {finding.kernel} still differs from the trusted result"
        result.verdict = "wrong"
        result.failure = Failure("miscompiled", "launch", message, f"miscompiled-{finding.kernel}")
        result.failure.kernel, result.failure.config = finding.kernel, own[0].kernel.config
    elif not kinds & {"none", "small"}:
        result.verdict = "partial"
        result.notes.insert(0, f"{finding.kernel} could not be compared with the trusted result")
