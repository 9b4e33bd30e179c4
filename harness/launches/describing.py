"""Watches Triton's front end, to learn the type or the constant value of each expression of a kernel."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from triton_compat.harness.adapters.patching import Function, find, wrap
from triton_compat.harness.protocol.launches import Value, expressions


class _Described(BaseException):
    """This ends the compile after its front end."""


def values(triton: ModuleType, compile: Callable[[], object]) -> dict[str, list[Value | None]]:
    """Return the values of each function's expressions, by its name and in the order of `expressions`.

    An expression has no value if it was not reached, or if it had several. The front end may fail on the way. This
    changes Triton, so the process must be a fork.
    """
    seen: dict[str, list[list[Value | None]]] = {}
    found: dict[ast.AST, list[Value | None]] = {}
    depth = 0

    def visit(original: Function, generator: Any, node: Any) -> Any:
        nonlocal depth
        if isinstance(node, ast.FunctionDef):
            own = expressions(node)
            found.update(zip(own, seen.setdefault(node.name, [[] for _ in own])))
        depth += 1
        result = original(generator, node)
        depth -= 1
        if node in found:
            found[node].append(_value(result, triton.language))
        if not depth:
            raise _Described
        return result

    wrap(
        find(triton, "compiler.code_generator:CodeGenerator") or find(triton, "compiler:CodeGenerator"), "visit", visit
    )
    with suppress(Exception, _Described):
        compile()
    return {
        name: [each[0] if each and each.count(each[0]) == len(each) else None for each in own]
        for name, own in seen.items()
    }


def _value(result: Any, tl: Any) -> Value | None:
    if not isinstance(result, tl.tensor):
        return Value(literal) if (literal := _literal(result, tl)) else None
    pointee = getattr(result.dtype, "element_ty", None)
    shape = [int(getattr(size, "value", size)) for size in result.shape] if result.type.is_block() else []
    dtype = _literal(result.dtype if pointee is None else pointee, tl)
    return Value(None, dtype or str(result.type), shape, pointee is not None)


def _literal(value: Any, tl: Any) -> str | None:
    while isinstance(value, tl.constexpr):
        value = value.value
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return repr(value)
    if type(value) is tl.dtype:
        return next(
            (f"tl.{name}" for name, known in vars(tl).items() if type(known) is tl.dtype and known == value), None
        )
    return None
