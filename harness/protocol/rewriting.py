"""Edits a kernel's text. A trial compiles the same text that the answer of `workaround` shows."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from triton_compat.harness.protocol.changes import Change

Position = tuple[int, int]  # a line from 1, and a column in bytes of UTF-8, as `ast` counts them
IN_THE_TEXT = ("constant", "general", "hint")
# The keywords of `tl.range` that bear only on how a loop is compiled, each with the value that turns it off.
_HINTS = {"warp_specialize": False, "flatten": False, "num_stages": 1, "loop_unroll_factor": 1}


class Splice(NamedTuple):
    start: Position
    end: Position
    text: str


def function_in(source: str, line: int | None = None) -> ast.FunctionDef | None:
    """Return the function whose `def` is on that line, or the first one if no line is given."""
    functions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    return next((node for node in functions if line in (None, node.lineno)), None)


def rewritten(source: str, changes: Sequence[Change], line: int | None = None) -> str:
    """Return the source with the changes made. Every line keeps its number."""
    function = function_in(source, line)
    return spliced(source, splices_for(function, changes)) if function else source


def splices_for(function: ast.FunctionDef, changes: Sequence[Change]) -> list[Splice]:
    found = list(_not_specialising(function, [each.name for each in changes if each.kind == "general"]))
    for change in changes:
        if change.kind == "constant" and (annotation := integer_types(function).get(change.name)):
            found.append(Splice(end(annotation.value), end(annotation), ".constexpr"))
        for value in (each.value for each in _hints(function) if (change.kind, change.name) == ("hint", each.arg)):
            found.append(Splice(start(value), end(value), str(change.value) + "\n" * (end(value)[0] - value.lineno)))
    return found


def integer_types(function: ast.FunctionDef) -> dict[str, ast.Attribute]:
    """Return the annotations such as `tl.int64`, by their parameter."""
    return {
        each.arg: each.annotation
        for each in function.args.args
        if isinstance(each.annotation, ast.Attribute) and re.fullmatch(r"u?int\d+", each.annotation.attr)
    }


def without_hints(function: ast.FunctionDef, file: str, line: int) -> list[Change]:
    """Return a change that turns off each hint that the loops of this function have."""
    names = dict.fromkeys(str(each.arg) for each in _hints(function))
    return [Change("hint", name, _HINTS[name], function.name, file, line) for name in names]


def _hints(function: ast.FunctionDef) -> Iterator[ast.keyword]:
    for loop in ast.walk(function):
        if isinstance(loop, ast.For) and isinstance(loop.iter, ast.Call):
            for each in loop.iter.keywords:
                if each.arg in _HINTS and ast.unparse(each.value) != str(_HINTS[each.arg]):
                    yield each


def _not_specialising(function: ast.FunctionDef, names: Sequence[str]) -> Iterator[Splice]:
    quoted = ", ".join(f'"{name}"' for name in names)
    for decorator in function.decorator_list if names else ():
        if not ast.unparse(decorator.func if isinstance(decorator, ast.Call) else decorator).endswith("jit"):
            continue
        if not isinstance(decorator, ast.Call):
            yield Splice(end(decorator), end(decorator), f"(do_not_specialize=[{quoted}])")
        elif given := next((each.value for each in decorator.keywords if each.arg == "do_not_specialize"), None):
            if isinstance(given, (ast.List, ast.Tuple)) and given.elts:
                yield Splice(end(given.elts[-1]), end(given.elts[-1]), f", {quoted}")
            else:
                yield from (Splice(start(given), start(given), "[*"), Splice(end(given), end(given), f", {quoted}]"))
        elif decorator.keywords:
            yield Splice(end(decorator.keywords[-1]), end(decorator.keywords[-1]), f", do_not_specialize=[{quoted}]")
        else:
            yield Splice(end(decorator.func), end(decorator), f"(do_not_specialize=[{quoted}])")


def spliced(source: str, each_splice: Sequence[Splice]) -> str:
    data = source.encode()
    lines = data.split(b"\n")

    def offset(position: Position) -> int:
        return sum(len(line) + 1 for line in lines[: position[0] - 1]) + position[1]

    for splice in sorted(each_splice, reverse=True):
        data = data[: offset(splice.start)] + splice.text.encode() + data[offset(splice.end) :]
    return data.decode()


def start(node: ast.expr) -> Position:
    return node.lineno, node.col_offset


def end(node: ast.expr | ast.keyword) -> Position:
    return node.end_lineno or node.lineno, node.end_col_offset or 0
