"""Finds the line of a kernel that the compiler points at."""

import ast
import linecache
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from triton_compat.core.causes import native, replacements
from triton_compat.core.causes.evidence import COMPILER_STAGES, Evidence

FRONT_END_ERRORS = ("CompilationError", "CompileTimeAssertionFailure", "UnsupportedLanguageConstruct")
GENERATED = r"(?:^|/)c[a-z0-9]{51}\.py$"  # a file that Inductor wrote, which is gone after the run

_EXCERPT = re.compile(r"(?:^|\n|at \d+:\d+:)(?!at \d+:\d+:)(?P<line>.*)\n *\^(?:\n|$)")
_PLACE = re.compile(r'"(?P<quoted>[^"]+)":(?P<line>\d+)|^(?P<bare>[^"]+?):(?P<number>\d+)')


class KernelLine(NamedTuple):
    """MLIR gives a file and a line. The front end gives the text alone: it counts lines from the `def`."""

    file: str | None
    line: int | None
    text: str | None


def split_excerpt(message: str) -> tuple[str | None, str]:
    """Split an error of the front end into the source line above its caret, and the reason below it."""
    match = _EXCERPT.search(message)
    return (match["line"].strip(), message[match.end() :].strip()) if match else (None, message)


def kernel_lines(evidence: Evidence) -> list[KernelLine]:
    """Return the line that failed, and then the lines that called it. The first may be in Triton's own library."""
    excerpts = [split_excerpt(text)[0] for name, text in reversed(evidence.chain) if name in FRONT_END_ERRORS]
    if any(excerpts):
        return [KernelLine(None, None, text) for text in excerpts if text]
    diagnostic = native.first_diagnostic(evidence.stderr)
    if diagnostic is None or evidence.stage not in (*COMPILER_STAGES, "inductor"):
        return []
    return [
        KernelLine(place["bare"] or _unescaped(place["quoted"]), int(place["line"] or place["number"]), None)
        for place in _PLACE.finditer(diagnostic["where"] or "")
    ]


def _unescaped(path: str) -> str:
    """Decode a path in which MLIR has written each byte that is not ASCII as a backslash and two hexadecimal digits."""
    return unquote(path.replace("%", "%25").replace("\\", "%"))


def pointed_at(evidence: Evidence, functions: Sequence[tuple[str, str]]) -> Iterator[tuple[str, int]]:
    """Yield the files and lines of a failure, the innermost first.

    Quoted lines are looked for in `functions`, which has the file and the name of the kernel and of those it calls.
    """
    for file, line, text in kernel_lines(evidence):
        if file and line and not re.search(GENERATED, file):
            yield file, line
        elif text := text or linecache.getline(file or "", line or 0).strip():
            yield from ((file, number) for file, number, code in _code(functions) if code.strip() == text)
    # Some releases meet a missing name while they hash the kernel, and then quote no line.
    for _, message in evidence.chain if evidence.stage in COMPILER_STAGES else ():
        if name := replacements.missing_name(message).rpartition(".")[2]:
            use = re.compile(rf"[^#]*\.{re.escape(name)}\b")
            yield from ((file, number) for file, number, code in _code(functions) if use.match(code))


def _code(functions: Sequence[tuple[str, str]]) -> Iterator[tuple[str, int, str]]:
    for file, name in functions:
        lines = linecache.getlines(file)
        try:
            tree = ast.parse("".join(lines))
        except (SyntaxError, ValueError):  # the environment's Python may be newer than ours
            yield from ((file, number, code) for number, code in enumerate(lines, 1))
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef) and node.name == name:
                yield from ((file, at, lines[at - 1]) for at in range(node.lineno, (node.end_lineno or 0) + 1))
