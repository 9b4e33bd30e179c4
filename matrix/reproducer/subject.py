"""Finds the failure to reproduce in a results folder, and the environments that do not have it."""

from __future__ import annotations

from dataclasses import dataclass

from triton_compat.core.errors import CompatError, UsageError
from triton_compat.core.model import STANDING, Environment, Failure, Result, Results, Verdict
from triton_compat.core.ordering import environments_in_order
from triton_compat.core.wording import listed
from triton_compat.matrix.rerun import environment_of, matching_cells

WHEN_KEPT = "A run keeps those of a @triton.jit launch, up to 32 MiB, if the comparison of launches finds it wrong."


@dataclass(frozen=True)
class Subject:
    environment: Environment
    result: Result
    failure: Failure  # the case's, or that of a configuration which the autotuner skipped
    verdict: Verdict  # of that failure


def find_subjects(results: Results, case: str, triton: str, arch: str | None) -> list[Subject]:
    """Return one or more failures that match and have a kernel to write out, the best to report first."""
    cells = matching_cells(results, case, triton, arch)
    subjects = [
        Subject(environment_of(cell, results), cell, failure, cell.verdict)
        for cell in cells
        if (failure := _failure(cell))
    ]
    subjects += [
        Subject(environment_of(cell, results), cell, kernel.failure, kernel.verdict)
        for cell in cells
        for kernel in cell.kernels
        if kernel.failure and kernel.skipped and cell.failure is None
    ]
    if not subjects:
        verdicts = listed(dict.fromkeys(cell.verdict for cell in cells)) or "not run"
        raise UsageError(f"{case} has no failure on {triton} to reproduce: it is {verdicts} there")
    usable = [subject for subject in subjects if subject.failure.launch]
    if not usable:
        failure = subjects[0].failure
        if subjects[0].result.found("wrong"):
            raise CompatError(f"these results do not have the tensors of {failure.kernel}. {WHEN_KEPT}")
        raise CompatError(f"there is no kernel to write out: {case} failed in stage {failure.stage}. {failure.message}")
    return sorted(usable, key=lambda each: (each.result.standing != "fails", each.result.mode == "interpret"))


def _failure(cell: Result) -> Failure | None:
    """Return the cell's failure. For a failed check, that is the failure of the first launch that was found wrong."""
    finding = next(iter(cell.found("wrong")), None)
    if finding is None or cell.launches is None or cell.verdict not in ("wrong", "flaky"):
        return cell.failure
    failure = finding.failure
    failure.launch = next((each.launch for each in cell.launches.tensors if each.key == finding.key), None)
    return failure if failure.launch else cell.failure


def where_it_holds(subject: Subject, results: Results) -> list[Environment]:
    """Return the environments in which the case has the kernel and that holds, the nearest of its series first."""
    order, own = environments_in_order(results), subject.environment
    name, wanted = subject.failure.kernel, subject.result.cell

    def holds(cell: Result) -> bool:
        kernels = [each for each in cell.kernels if each.name == name]
        return bool(kernels) and all(STANDING[each.verdict] == "holds" for each in kernels)

    ids = {it.environment for it in results.results if it.cell._replace(environment=own.id) == wanted and holds(it)}
    found = (each for each in order if each.id in ids - {own.id})
    return sorted(found, key=lambda each: (each.series != own.series, abs(order.index(each) - order.index(own))))
