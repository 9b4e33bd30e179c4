"""Shortens cells when the page would be too large. Each says so, and what failed is the last to go."""

from __future__ import annotations

from msgspec.structs import replace

from triton_compat.core.model import STANDING, Output, Result
from triton_compat.reports.analysis import speed

NOTE = "To keep this page small, some kernels or figures of this cell are left out; results.json has them all."
MOST_FAILING = 10  # kernels, launches and outputs


def _fewer_figures(cell: Result) -> Result:
    """Among the outputs within tolerance, drop those of forced configurations, and the others' statistics."""
    outputs = [_bare(each) if each.within else each for each in cell.outputs if not (each.within and each.config)]
    return _noting(cell, replace(cell, outputs=outputs))


def _extremes_alone(cell: Result) -> Result:
    """Keep what fails, or else the largest kernel, the first output and the launch that lost the most time."""
    largest = sorted(cell.kernels, key=lambda kernel: kernel.shared_bytes or 0)[-1:]
    failing = [kernel for kernel in cell.kernels if STANDING[kernel.verdict] == "fails" and kernel not in largest]
    outputs = [each for each in cell.outputs if not each.within] or list(map(_bare, cell.outputs[:1]))
    times = sorted(cell.times, key=lambda each: speed.total([each]).rise)[-1:]
    kernels = failing[:MOST_FAILING] + largest
    launches = [each for each in cell.launch_list if each.outcome not in ("agrees", "compiled")][:MOST_FAILING]
    abridged = replace(cell, kernels=kernels, outputs=outputs[:MOST_FAILING], times=times, launch_list=launches)
    return _noting(cell, abridged)


def _bare(output: Output) -> Output:
    return replace(output, max_abs=None, mean_abs=None, relative_rms=None, worst_index=None, noise=None)


def _noting(cell: Result, abridged: Result) -> Result:
    return cell if abridged == cell else replace(abridged, notes=[*cell.notes, NOTE])


ABRIDGEMENTS = (_fewer_figures, _extremes_alone)
