"""Chooses what the page and the terminal call verdicts, environments and their standing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from triton_compat.core.causes import CAUSES, Cause, advice_for
from triton_compat.core.model import VERDICTS, Environment, Mark, Result, Results
from triton_compat.core.ordering import targets_in_order
from triton_compat.core.wording import brief, counted, listed
from triton_compat.reports.analysis.siblings import working_sibling
from triton_compat.reports.analysis.standing import Assessment
from triton_compat.reports.analysis.summary import FailureGroup
from triton_compat.reports.pin import Pin, pin
from triton_compat.reports.render import by_kernel

ABSENT = "not-observed"
_NO_RESULT = Mark("unknown", "_", "∅", "These results have nothing for this cell: it was not run, or not collected.")
_NOTHING_TO_REPRODUCE = "Here, `reproduce` has nothing to work from, since no launch was recorded."
_ORDER = ("holds", "unknown", "fails")
MARKS: dict[str, Mark] = dict(
    sorted([*VERDICTS.items(), (ABSENT, _NO_RESULT)], key=lambda entry: _ORDER.index(entry[1].standing))
)


class Name(NamedTuple):
    """An environment is named by its Triton, and by what sets it apart from others with the same."""

    triton: str
    rest: str

    def __str__(self) -> str:
        return f"{self.triton} ({self.rest})" if self.rest else self.triton


def verdict_of(cell: Result | None) -> str:
    return ABSENT if cell is None else cell.verdict


def names(environments: Sequence[Environment]) -> dict[str, Name]:
    """Name each environment, by its id. What they all share, such as one torch, is left out."""
    traits = {each.id: _traits(each) for each in environments}
    shared = set.intersection(*map(set, traits.values())) if traits else set()
    found = {}
    for each in environments:
        asked = each.column.removesuffix(f", {each.series}").removesuffix(f", {brief(each.series)}")
        exact = [each.triton] if each.triton and each.triton not in asked else []
        found[each.id] = Name(
            asked, brief(", ".join(exact + [trait for trait in traits[each.id] if trait not in shared]))
        )
    uses = Counter(found.values())
    return {key: name if uses[name] == 1 else Name(name.triton, key) for key, name in found.items()}


def _traits(environment: Environment) -> list[str]:
    torch = [f"torch {environment.torch.partition('+')[0]}"] if environment.torch else []
    return torch + [part for part in environment.series.split(", ") if part and not part.startswith("torch ")]


def standing_word(column: Assessment) -> str:
    """Say no more than was seen. A column `passes` only if every case that holds ran on a GPU."""
    if column.standing == "fails":
        return "fails"
    if column.error is not None:
        return "not built"
    if column.standing == "unknown":
        return "unfinished" if replace(column, unfinished=False).standing == "holds" else "unknown"
    modes = {cell.mode for cell in column.holding}
    if modes == {"interpret"}:
        return "interprets"
    if "gpu" not in modes:
        return "compiles"
    return "passes" if modes == {"gpu"} and "compiled" not in column.verdicts else "holds"


def counts(column: Assessment) -> list[tuple[str, int]]:
    """Count a column's cells by verdict, the worst first."""
    found: list[tuple[str, int]] = [*column.verdicts.items(), (ABSENT, len(column.absent))]
    return [(verdict, count) for name in reversed(MARKS) for verdict, count in found if verdict == name and count]


def history(group: FailureGroup, named: dict[str, Name]) -> str:
    """Say where and since when one bug shows."""
    uses = Counter(name.triton for name in named.values())
    brief = {key: name.triton if uses[name.triton] == 1 else str(name) for key, name in named.items()}
    first, last = brief[group.since.id], brief[group.environments[-1].id]
    count = len(group.environments)
    where = {1: f"on {first}", 2: f"on {first} and {last}"}.get(count, f"on {count} environments, {first} to {last}")
    before = f"; last good {brief[group.last_good.id]}" if group.last_good else ""
    after = f"; holds from {brief[group.fixed_in.id]}" if group.fixed_in else ""
    return where + before + after


def why_unknown(results: Results) -> list[tuple[int, str, str]]:
    """Count the cells that neither hold nor fail, by their verdict and its reason, the commonest first."""
    unknown = (result for result in results.results if result.standing == "unknown")
    reasons = Counter((each.verdict, each.notes[0] if each.notes else MARKS[each.verdict].meaning) for each in unknown)
    return [(count, verdict, reason) for (verdict, reason), count in reasons.most_common()]


def remarks(results: Results) -> dict[str, str]:
    """Return what changes no standing but is worth a look, by the name of the page's filter for it."""
    cells = results.results
    found = {
        "drifted": (sum(cell.verdict == "drifted" for cell in cells), "drifted from the anchor"),
        "slower": (sum(map(is_slower, cells)), "slower than an earlier build"),
        "skips-configurations": (sum(map(skips_configurations, cells)), "where the autotuner skips a failure"),
        "reused": (sum(cell.reused for cell in cells), "taken from the interrupted run"),
    }
    return {name: f"{counted(count, 'cell')} {text}" for name, (count, text) in found.items() if count}


def unofficial(environment: Environment) -> str | None:
    """Return a sentence if the environment's torch does not declare its Triton."""
    torch = f"torch {(environment.torch or '').partition('+')[0]}"
    own = f"ships with Triton {environment.paired_triton}" if environment.paired_triton else "ships with another Triton"
    return f"{torch} {own}, so this pair is unofficial." if environment.declared is False else None


def pins_by_target(results: Results) -> dict[str, Pin]:
    """Return a pin for each target that has one. That helps where no release holds for all targets."""
    targets = targets_in_order(results)
    pins = {target: pin(results, targets=[target]) for target in targets if len(targets) > 1}
    return {target: answer for target, answer in pins.items() if answer.requirement}


def is_slower(cell: Result) -> bool:
    return "slowdown" in cell.remarks


def skips_configurations(cell: Result) -> bool:
    return any(kernel.skipped for kernel in cell.kernels)


def cause_of(group: FailureGroup) -> Cause:
    """Return a group's cause. A folder from a later triton-compat may name one that this release lacks."""
    return CAUSES.get(group.failure.cause) or Cause(group.failure.cause, "", "")


def failed_kernels(cells: Iterable[Result]) -> list[str]:
    """Name the kernels that fail in these cells. Those that share a name get their files."""
    found = dict.fromkeys((name, file) for cell in cells for name, file, _ in by_kernel.failures(cell))
    uses = Counter(name for name, _ in found)
    return [f"{file}::{name}" if uses[name] > 1 else name for name, file in found]


def whereabouts(group: FailureGroup) -> str:
    """Name the first failure's line, kernel and pass, as far as they are known, and the other kernels that have it."""
    failure, others = group.failure, (each.failure for each in group.results)
    kernels = dict.fromkeys((each.kernel, each.kernel_file) for each in others if each and each.kernel)
    kernels.pop((str(failure.kernel), failure.kernel_file), None)
    parts = (
        failure.source and f"at {failure.source.file}:{failure.source.line}",
        failure.kernel and f"in the kernel {failure.kernel}",
        failure.compiler_pass and f"in the pass {failure.compiler_pass}",
        kernels and "and also in " + listed((f"{file}::{name}".removeprefix("::") for name, file in kernels), 3),
    )
    return ", ".join(part for part in parts if part)


def advice(cell: Result) -> str:
    """Return the advice for a cell's failure, and say so if it names a command that has nothing to work from."""
    if cell.failure is None:
        return ""
    text = advice_for(cell.failure, cell.mode)
    return f"{text} {_NOTHING_TO_REPRODUCE}" if "reproduce`" in text and not cell.failure.launch else text


def what_to_try(group: FailureGroup, results: Results) -> str:
    return " ".join(filter(None, [working_sibling(group.results[0], results), advice(group.results[0])]))
