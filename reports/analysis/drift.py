"""Measures how far each output has moved from the anchor's, and whether rounding and noise explain that.

The anchor is the oldest release on which the case passed, unless `--anchor` names another. The distance comes from a
saved sample of the output, so a change in a few elements of a large tensor may show only in its digest.
"""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from packaging.version import InvalidVersion, Version

from triton_compat.core.errors import UsageError
from triton_compat.core.model import Cell, Environment, Output, Result, Results
from triton_compat.core.ordering import age, describe, environments_in_order
from triton_compat.core.wording import listed
from triton_compat.reports.analysis.completeness import missing_shards
from triton_compat.reports.folder import baseline_for, load

IN_BASELINE = " (baseline)"  # follows the id of an environment of the baseline
PASSING = ("passed", "drifted")

_FEW = 32  # fewer elements than this can be near the reference, or near each other, by luck
_EPSILONS = {
    "float8_e5m2": 2.0**-2,
    "float8_e4m3fn": 2.0**-3,
    "bfloat16": 2.0**-7,
    "float16": 2.0**-10,
    # Approximate `exp` and division, and another order of a sum, each cost the wide dtypes several of their last bits.
    "float32": 2.0**-19,
    "float64": 2.0**-48,
}

Values = NDArray[np.float64]


@dataclass
class _Cell:
    """This is a cell, with the folder that holds its saved outputs."""

    result: Result
    environment: Environment
    folder: Path
    in_baseline: bool


def measured(results: Results, folder: Path, anchor: str | None = None, baseline: Path | None = None) -> Results:
    """Return a copy in which each output is measured against its anchor, and cells that moved too far are `drifted`."""
    results = replace(results, results=list(map(_unmeasured, results.results)))
    moved = _moved(results, folder, anchor, baseline_for(baseline, folder))
    cells = [
        replace(each, verdict="drifted") if each.cell in moved and each.verdict in PASSING else each
        for each in results.results
    ]
    return replace(results, results=cells)


def _moved(results: Results, folder: Path, anchor: str | None, baseline: Path | None) -> set[Cell]:
    """Measure the outputs of every cell, and return the cells that have moved too far.

    The anchor's own cell is compared with the baseline's cell for that environment, so that an edit shows as drift too.
    """
    earlier = load(baseline) if baseline else None
    if anchor is not None and not missing_shards(results):  # another shard may have it
        check_anchor(anchor, [*results.environments, *(earlier.environments if earlier else ())])
    now = _by_case(results, folder, in_baseline=False)
    then = _by_case(earlier, baseline, in_baseline=True) if earlier and baseline else {}
    moved = set()
    for key, cells in now.items():
        candidates = [each for each in (*cells, *then.get(key, ())) if _can_anchor(each, anchor)]
        # The sort is stable: of two equally old builds this run's comes first, since its kernels are surely the same.
        candidates.sort(key=lambda each: age(each.environment))
        for cell in cells:
            others = candidates
            if candidates and candidates[0] is cell:
                others = [
                    each for each in candidates if each.in_baseline and each.environment.id == cell.environment.id
                ]
            if others and _measure(cell, others[0]):
                moved.add(cell.result.cell)
            elif not candidates and anchor is not None and cell.result.verdict in PASSING:
                cell.result.remark("drift", f"Drift: not measured, as the case has no passing cell on {anchor}")
    return moved


def _unmeasured(result: Result) -> Result:
    """Return a cell as it was before it was measured.

    The drift of its launches stays, as that was judged as they ran.
    """
    outputs = [replace(each, drift=None, drift_allowed=None, anchor=None, identical=None) for each in result.outputs]
    by_outputs = result.verdict == "drifted" and not (result.launches and result.launches.drifted)
    copy = replace(result, outputs=outputs, verdict="passed" if by_outputs else result.verdict)
    copy.forget("drift")
    return copy


def _by_case(results: Results, folder: Path, *, in_baseline: bool) -> dict[tuple[object, ...], list[_Cell]]:
    """Group the cells that have numbers and may be compared with each other, the oldest first."""
    ordered = {each.id: (position, each) for position, each in enumerate(environments_in_order(results))}
    groups: dict[tuple[object, ...], list[_Cell]] = defaultdict(list)
    for result in sorted(results.results, key=lambda each: ordered[each.environment][0]):
        if result.outputs:
            cell = _Cell(result, ordered[result.environment][1], folder, in_baseline)
            groups[result.case, result.mode, result.target, result.gpu].append(cell)
    return groups


def _can_anchor(cell: _Cell, anchor: str | None) -> bool:
    return cell.result.verdict in PASSING and (anchor is None or is_anchor(cell.environment, anchor))


def is_anchor(environment: Environment, anchor: str) -> bool:
    with suppress(InvalidVersion):
        if Version(anchor) == Version(environment.triton or ""):
            return True
    return anchor in (environment.id, environment.column, environment.triton)


def check_anchor(anchor: str, environments: list[Environment]) -> None:
    """Refuse an anchor that is the version, column or id of none of these."""
    if not any(is_anchor(environment, anchor) for environment in environments):
        known = listed(dict.fromkeys(map(describe, environments)))
        raise UsageError(f"--anchor {anchor} is none of the versions and columns here: {known}")


def _measure(cell: _Cell, anchor: _Cell) -> bool:
    """Store each output's drift from the anchor's, and tell whether any has moved too far."""
    mark = IN_BASELINE if anchor.in_baseline else ""
    anchored = {output.name: output for output in anchor.result.outputs if output.digest and output.within}
    moved, other_inputs = [], []
    for output in cell.result.outputs:
        before = anchored.get(output.name)
        if before is None or output.digest is None:
            continue
        if output.input_digest is None or (output.input_digest, output.shape) != (before.input_digest, before.shape):
            other_inputs.append(output.name)
            continue
        output.anchor, output.identical = anchor.environment.id + mark, output.digest == before.digest
        samples = _sample(cell.folder, output), _sample(anchor.folder, before)
        if samples[0] is None or samples[1] is None or samples[0].shape != samples[1].shape:
            output.drift = 0.0 if output.identical else None
            continue
        output.drift, output.drift_allowed = _distances(output, before, samples[0], samples[1])
        if output.within and output.has_drifted:
            moved.append(f"{output.name} by {output.drift:.2g} (rounding and noise: {output.drift_allowed:.2g})")
    origin = describe(anchor.environment) + mark
    if moved and cell.result.verdict in PASSING:
        cell.result.remark("drift", f"Drift: moved from {origin}: {listed(moved, 5)}")
    if other_inputs:
        cell.result.remark(
            "drift", f"Drift: not measured for {listed(other_inputs, 5)}, as the input digest is not that of {origin}"
        )
    return bool(moved)


def _sample(folder: Path, output: Output) -> Values | None:
    """Load the kernel's values and the reference's as two rows, or return None if the file is gone or damaged."""
    if output.saved is None:
        return None
    try:
        rows = np.asarray(np.load(folder / output.saved, allow_pickle=False), dtype=np.float64)
    except (OSError, ValueError, EOFError):
        return None
    return rows if rows.ndim == 2 and len(rows) == 2 else None


def _distances(output: Output, before: Output, now: Values, then: Values) -> tuple[float, float]:
    """Return how far the output has moved and how far it may, both as an RMS relative to the anchor's values."""
    finite = np.isfinite(now).all(axis=0) & np.isfinite(then).all(axis=0)
    now, then = now[:, finite], then[:, finite]
    size = float(np.linalg.norm(then[0]) or np.linalg.norm(now[0])) or 1.0

    def apart(first: Values, second: Values) -> float:
        return float(np.linalg.norm(first - second)) / size

    # Two results that are equally accurate, but round differently, are 1.4 times their own error apart.
    own_errors = 2.5 * min(apart(now[0], now[1]), apart(then[0], then[1]))
    # Half of the last place of every element, or all of it where a few elements outweigh the rest.
    weight = np.clip(3 * np.abs(then[0]).max(initial=0.0) / size, 0.5, 1.0)
    last_place = float(weight) * _epsilon(output, np.concatenate([now[0], then[0]]))
    rounding = max(own_errors, last_place)
    if now.shape[1] < _FEW and output.dtype in _EPSILONS:
        rounding = max(rounding, _relative_allowance(output, size) / 2)
    noise = 2 * max(output.noise or 0.0, before.noise or 0.0)
    # What moves the reference too, such as data that the digest does not cover, is not the release's doing.
    return apart(now[0], then[0]), rounding + noise + 2 * apart(now[1], then[1])


def _relative_allowance(output: Output, size: float) -> float:
    """Return the error that the output's check allows, relative to its values.

    `compare` allows a relative error, and a test's own check, which has no `reference_error`, an absolute one.
    """
    return (output.allowed or 0.0) / (size if output.reference_error is None else 1.0)


def _epsilon(output: Output, values: Values) -> float:
    """Return the last place of the output's dtype, or of a narrower one that holds all its values.

    Tests often compare `out.float()`, which hides the type that the kernel wrote.
    """
    if output.dtype == "float32":
        spare_bits = np.bitwise_or.reduce(values.astype(np.float32).view(np.uint32))
        for dtype, unused in (("bfloat16", 0xFFFF), ("float16", 0x1FFF)):
            if not spare_bits & unused:
                return _EPSILONS[dtype]
    return _EPSILONS.get(output.dtype or "", 0.0)
