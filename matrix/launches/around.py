"""The Python around a kernel runs on one release. Where it uses a name that another lacks, that one has no answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from triton_compat.core.model import MissingName, Result, Results
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix.environments import Built
from triton_compat.matrix.launches.findings import without_answer
from triton_compat.matrix.launches.places import case_of


def with_doubts(
    results: Results, launches: Iterable[Launch], missing: Sequence[MissingName], control: Built | None
) -> list[Result]:
    """A line that the program's own release, `control`, could not run either is evidently never reached."""
    files: dict[str, set[str]] = defaultdict(set)
    for launch in launches:
        files[case_of(launch)] |= {place.file for place in (*launch.places.values(), launch.site) if place}
    dead = {(each.name, each.source) for each in missing if control and each.environment == control.record.id}
    uses = [each for each in missing if not (each.kernel or each.conditional or (each.name, each.source) in dead)]

    def doubted(cell: Result) -> Result:
        for use in uses:
            if use.environment == cell.environment and use.source.file in files[cell.case]:
                where = f"{use.source.file}:{use.source.line}"
                return without_answer(cell, f"Outside any kernel, {where} uses {use.name}, which this release lacks")
        return cell

    return list(map(doubted, results.results))
