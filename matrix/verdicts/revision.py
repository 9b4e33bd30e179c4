"""Decides the verdicts that take more than one result to tell."""

from collections.abc import Sequence

from msgspec.structs import replace

from triton_compat.core.model import SEVERITY, Result


def after_repeat(first: Result, second: Result) -> Result:
    if first.verdict == second.verdict:
        return second
    worse = max(first, second, key=lambda result: SEVERITY[result.verdict])
    worse = replace(worse, notes=[*worse.notes, f"It was {first.verdict}, and {second.verdict} when run again"])
    if {first.standing, second.standing} == {"holds", "fails"}:
        return replace(worse, verdict="flaky", sometimes=worse.sometimes or worse.verdict)
    return worse


def with_own_needs(cells: Sequence[Result]) -> list[Result]:
    """Turn a missing package into an error where the same case holds without it in another environment."""
    got_by = {(cell.case, cell.target, cell.mode) for cell in cells if cell.standing == "holds"}
    return [
        replace(cell, verdict="error", notes=["In another environment, the case does not need what is missing here"])
        if _lacks_package(cell) and (cell.case, cell.target, cell.mode) in got_by
        else cell
        for cell in cells
    ]


def _lacks_package(cell: Result) -> bool:
    return cell.verdict == "untested" and cell.failure is not None and cell.failure.cause == "missing-package"
