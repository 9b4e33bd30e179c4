"""Finds where a `@jit` function is defined, and which other `@jit` functions it refers to."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import sys
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

from triton_compat.harness.protocol import events

_JIT_CLASSES = {"JITFunction", "JITCallable", "InterpretedFunction"}


def is_jit(value: object) -> bool:
    return any(base.__name__ in _JIT_CLASSES for base in type(value).__mro__)


def innermost(kernel: Any) -> Any:
    """Return the `@jit` function under any autotuners and heuristics, or None."""
    while not is_jit(kernel):
        kernel = getattr(kernel, "__dict__", {}).get("fn")
        if kernel is None:
            return None
    return kernel


def original(function: Any) -> Any:
    """Return the hand-written kernel of which Inductor has made this copy, or else the function itself."""
    tables = sys.modules.get("torch._higher_order_ops.triton_kernel_wrap")
    if tables is None or not str(function.fn.__module__).startswith("torch._inductor"):
        return function
    traced = map(innermost, tables.kernel_side_table.id_to_kernel.values())
    return next((each for each in traced if each and each.fn.__name__ == function.fn.__name__), function)


def definition(function: Any) -> events.Source:
    return def_line(inspect.unwrap(original(function).fn))


def def_line(python_function: Any) -> events.Source:
    """Return the line of the function's `def`, which comes after its decorators."""
    code = python_function.__code__
    lines = linecache.getlines(code.co_filename)
    for number, line in enumerate(lines[code.co_firstlineno - 1 :], code.co_firstlineno):
        if line.lstrip().startswith("def "):
            return events.Source(code.co_filename, number, line.strip())
    return events.Source(code.co_filename, code.co_firstlineno)


def uses(function: Any, arguments: Iterable[Any] = ()) -> list[tuple[str, str]]:
    """Return the file and name of each `@jit` function that this one reaches or is handed, but for Triton's own."""
    function = original(function)
    reached = _closure([function, *filter(is_jit, arguments)])
    return sorted({(other.fn.__code__.co_filename, other.fn.__name__) for other in reached if other is not function})


def _closure(functions: list[Any]) -> list[Any]:
    triton = type(functions[0]).__module__.partition(".")[0]
    reached = {id(function): function for function in functions}
    pending = list(functions)
    while pending:
        for value in _references(pending.pop().fn).values():
            if is_jit(value) and id(value) not in reached and not str(value.fn.__module__).startswith(f"{triton}."):
                reached[id(value)] = value
                pending.append(value)
    return list(reached.values())


def _references(python_function: Any) -> dict[str, Any]:
    """Return what the function's global and enclosed names stand for now, also through a module or a class."""
    enclosed = {}
    for name, cell in zip(python_function.__code__.co_freevars, python_function.__closure__ or ()):
        with suppress(ValueError):  # a variable that is not assigned yet
            enclosed[name] = cell.cell_contents

    found = {}
    for first, *attributes in _dotted_names(python_function):
        scope = enclosed if first in enclosed else python_function.__globals__
        if first not in scope or first in python_function.__code__.co_varnames:
            continue
        name, value = first, scope[first]
        for attribute in attributes:
            if not isinstance(value, (ModuleType, type)) or not hasattr(value, attribute):
                break
            name, value = f"{name}.{attribute}", getattr(value, attribute)
        found[name] = value
    return found


@functools.cache
def _dotted_names(python_function: Any) -> set[tuple[str, ...]]:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(python_function)))
    except (OSError, SyntaxError):  # generated code, which Triton was handed as text
        return set()
    statements = getattr(tree.body[0], "body", [])
    return {name for statement in statements for name in _names_in(statement)}


def _names_in(statement: ast.AST) -> Iterator[tuple[str, ...]]:
    for node in ast.walk(statement):
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            yield (node.id, *attributes)
