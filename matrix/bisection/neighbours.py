"""Compiles the case's kernels alone on the two neighbouring builds, and says where their IR parts."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from triton_compat.core.architectures import maker
from triton_compat.core.errors import CompatError
from triton_compat.core.model import Kernel, Result
from triton_compat.matrix.bisection.bisection import Found, Step
from triton_compat.matrix.bisection.ir import STAGES, Divergence, first_difference
from triton_compat.matrix.environments import Store, home
from triton_compat.matrix.reproducer.script import load_launch, render
from triton_compat.matrix.reproducer.trial import Trial, run_trial

_MOST_LINES = 40
_WIDEST_LINE = 200


def describe_ir(found: Found, folder: Path, timeout: float) -> Iterator[str]:
    good, bad = found.good_and_bad
    assert good.result is not None and bad.result is not None
    if bad.result.mode == "interpret":
        yield "The interpreter makes no IR to compare."
        return
    suspects = _suspects(bad.result)
    if not suspects:
        yield "No kernel was reached, so there is no IR to compare."
    differences = []
    for name, launch, kernel in suspects:
        launches = {bad.name: launch, good.name: _counterpart(good.result, kernel) or launch}
        try:
            trials = {
                step.name: _compile(step, launches[step.name], bad.result.target, folder, timeout)
                for step in (found.before, found.after)
            }
        except CompatError as error:
            yield f"{name}: the IR could not be compared: {error}"
            continue
        if not trials[good.name].ir or (not trials[bad.name].ir and trials[bad.name].status == 0):
            yield f"{name}: the IR could not be compared, because the kernel does not compile outside its test."
            continue
        difference = first_difference({build: trial.ir for build, trial in trials.items()})
        yield f"{name}: {_summary(difference, bad.name, trials[bad.name], bad.result.target)}"
        if difference and difference.lines:
            differences.append(difference)
    if differences:
        lines = min(differences, key=lambda each: STAGES.index(each.stage)).lines
        yield from (f"  {line[:_WIDEST_LINE]}" for line in lines[:_MOST_LINES])
        if len(lines) > _MOST_LINES:
            yield f"  ... and {len(lines) - _MOST_LINES} more lines"


def _suspects(bad: Result) -> list[tuple[str, str, Kernel | None]]:
    """The name and launch record of the kernel that failed. Bad numbers may come from any kernel of the case."""
    failure = bad.failure
    blamed = [k for k in bad.kernels if failure and (k.name, k.config) == (failure.kernel, failure.config)]
    if failure and failure.kernel and failure.launch and bad.verdict != "wrong":
        return [(failure.kernel, failure.launch, blamed[0] if blamed else None)]
    one_of_each: dict[str, tuple[str, str, Kernel | None]] = {}
    for kernel in blamed + bad.kernels:
        if kernel.launch and not kernel.skipped:
            one_of_each.setdefault(kernel.name, (kernel.name, kernel.launch, kernel))
    return list(one_of_each.values())


def _counterpart(good: Result, kernel: Kernel | None) -> str | None:
    """The good build's own record of this kernel: a library may choose its source by Triton's version."""
    same = (
        k
        for k in good.kernels
        if kernel and (k.name, k.config, k.signature) == (kernel.name, kernel.config, kernel.signature)
    )
    return next((each.launch for each in same), None)


def _compile(step: Step, launch: str, target: str, folder: Path, timeout: float) -> Trial:
    script = render(load_launch(folder, launch), step.environment, target)
    with Store(home()).provide(step.column) as built:
        return run_trial(script, built, gpu=None, timeout=timeout)


def _summary(difference: Divergence | None, bad_name: str, bad: Trial, target: str) -> str:
    if difference is None:
        return f"the IR is the same at every stage that was reached, up to {max(bad.ir, key=STAGES.index)}."
    if difference.stopped:
        return f"the first IR stage that differs is {difference.stage}, which {difference.stopped} does not finish."
    stages = (*STAGES[:3], "amdgcn" if maker(target) == "amd" else "ptx")
    unfinished = next((stage for stage in stages if stage not in bad.ir), None)
    stops = f" {bad_name} then fails to make {unfinished}." if unfinished else ""
    return f"the first IR stage that differs is {difference.stage}.{stops}"
