"""Takes the answer from the cells of `check` where the Python around a kernel might have acted otherwise.

That Python runs on only one release and one card. Below, `own` is the build that the program ran with.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from triton_compat.core.model import MissingName, Result
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix.environments import Built
from triton_compat.matrix.launches.places import case_of


def with_missing_names(
    cells: Sequence[Result], launches: Iterable[Launch], missing: Sequence[MissingName], own: Built | None
) -> list[Result]:
    """Make a cell `partial` if its kernel's files use, outside any kernel, a name that its release lacks.

    A line that the program's own release could not run either is evidently never reached, and does not count.
    """
    files: dict[str, set[str]] = defaultdict(set)
    for launch in launches:
        files[case_of(launch)] |= {place.file for place in (*launch.places.values(), launch.site) if place}
    dead = {(each.name, each.source) for each in missing if own and each.environment == own.record.id}
    uses = [each for each in missing if not (each.kernel or each.conditional or (each.name, each.source) in dead)]

    def doubted(cell: Result) -> Result:
        for use in uses:
            if use.environment == cell.environment and use.source.file in files[cell.case]:
                where = f"{use.source.file}:{use.source.line}"
                return _doubted(cell, f"Outside any kernel, {where} uses {use.name}, which this release lacks")
        return cell

    return [doubted(cell) if cell.standing == "holds" else cell for cell in cells]


def with_alternatives(
    cells: Sequence[Result], launches: Iterable[Launch], files: Mapping[str, Path], own: Built | None
) -> list[Result]:
    """Make a kernel `partial` on the other releases if both sides of a branch define it, or one of its helpers.

    That is how a program follows Triton's version. `files` has the user's files, by their short paths.
    """
    twice = {name: _defined_twice(file) for name, file in files.items()}
    why = "is one of two definitions, and only `run` shows which is chosen here"
    reasons = {
        case_of(launch): f"{place.file}:{place.line} {why}"
        for launch in launches
        for place in launch.places.values()
        if place.line in twice.get(place.file, ())
    }
    return [
        _doubted(cell, reasons[cell.case])
        if cell.case in reasons and not (own and cell.environment == own.record.id)
        else cell
        for cell in cells
    ]


def with_other_cards(cells: Sequence[Result], target: str, place: str) -> list[Result]:
    """Make the cells of other cards `partial`, since the program ran for `target` and asked about the card at `place`.

    A failure that the kernel has on `target` too stands.
    """
    there = {(cell.case, cell.environment, cell.verdict) for cell in cells if cell.target == target}
    why = f"The program ran for {target} and asked about the card at {place}. Check it with this --arch alone"
    return [
        cell
        if cell.target == target or (cell.standing == "fails" and (cell.case, cell.environment, cell.verdict) in there)
        else _doubted(cell, why)
        for cell in cells
    ]


def _doubted(cell: Result, why: str) -> Result:
    if cell.standing == "unknown":
        return cell
    failed = [f"As it was recorded, it fails: {cell.failure.message}"] if cell.failure else []
    return replace(cell, verdict="partial", failure=None, notes=[why, *failed, *cell.notes])


def _defined_twice(file: Path) -> set[int]:
    """Return the first lines of the functions that more than one arm of an `if` or a `try` defines."""
    try:
        nodes = ast.walk(ast.parse(file.read_bytes()))
    except (OSError, SyntaxError, ValueError):
        return set()
    lines = set()
    for branch in (node for node in nodes if isinstance(node, ast.If | ast.Try)):
        handlers = getattr(branch, "handlers", [])
        arms = [*branch.body, *branch.orelse, *(each for handler in handlers for each in handler.body)]
        functions = [each for each in arms if isinstance(each, ast.FunctionDef)]
        lines |= {one.lineno for one in functions for other in functions if one is not other and one.name == other.name}
    return lines
