"""Edits a kernel's syntax tree, and tidies it after each edit."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any

from triton_compat.harness.protocol.launches import Value, expressions
from triton_compat.matrix.shrinking.draft import Draft, assigned_in, names_in, parsed

Block = list[ast.stmt]
Assignment = ast.Assign | ast.AugAssign | ast.AnnAssign
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


def blocks(node: ast.AST) -> Iterator[Block]:
    """Yield each list of statements, the outermost first."""
    for each in ast.walk(node):
        if isinstance(each, ast.stmt):
            yield from filter(None, (getattr(each, name, None) for name in ("body", "orelse")))


def statements(draft: Draft) -> list[ast.stmt]:
    return [each for function in draft.functions for block in blocks(function) for each in block]


def all_expressions(draft: Draft) -> list[ast.expr]:
    return [each for function in draft.functions for each in expressions(function)]


def substitute(root: ast.AST, changes: Mapping[Any, ast.AST | Block]) -> None:
    """Replace nodes. A list of statements may take the place of one statement."""

    class Substitution(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            if node not in changes:
                return self.generic_visit(node)
            if not isinstance(new := changes[node], list):
                return new
            return self.generic_visit(ast.Module(list(new), [])).body  # type: ignore[attr-defined]

    Substitution().generic_visit(root)


def uses(root: ast.AST, name: str) -> list[ast.Name]:
    every = (each for each in ast.walk(root) if isinstance(each, ast.Name))
    return [each for each in every if each.id == name and isinstance(each.ctx, ast.Load)]


def put_in(root: ast.AST, values: Mapping[str, ast.expr]) -> None:
    """Put each value in the place of every use of its name."""
    substitute(root, {use: deepcopy(value) for name, value in values.items() for use in uses(root, name)})


def tile(shape: list[int]) -> str:
    """Return an expression for the offsets of a dense block."""
    terms, stride = [], 1
    for axis, length in reversed(list(enumerate(shape))):
        index = ", ".join(":" if each == axis else "None" for each in range(len(shape)))
        terms.append(f"tl.arange(0, {length})" + f"[{index}]" * (len(shape) > 1) + f" * {stride}" * (stride > 1))
        stride *= length
    return " + ".join(reversed(terms)) or "0"


def tidy(draft: Draft, *, keep_unused: bool) -> None:
    """Remove what an edit has left without its inputs and, unless `keep_unused`, the variables that nothing needs."""
    known = draft.globals
    for function in draft.functions:
        _Arithmetic().visit(function)
        _drop_undefined(function.body, known - {*assigned_in(function)} | {each.arg for each in function.args.args})
        while _drop_empty(function.body) or (not keep_unused and _drop_unused(function)):
            pass
        function.body = function.body or [ast.Pass()]
    draft.drop_parameters(set(draft.parameters) - names_in(*draft.kernel.body))
    draft.drop_unused_definitions()


def _header(statement: ast.stmt) -> list[ast.AST]:
    """Return all of a simple statement, or the first line of a compound one."""
    if not hasattr(statement, "body"):
        return [statement]
    return [each for each in ast.iter_child_nodes(statement) if not isinstance(each, ast.stmt)]


def _drop_undefined(block: Block, defined: set[str]) -> None:
    for statement in list(block):
        header = _header(statement)
        inner = (it.target for each in header for it in ast.walk(each) if isinstance(it, ast.comprehension))
        if names_in(*header) <= defined | {*assigned_in(*inner)}:
            defined.update(assigned_in(*header))
            for name in ("body", "orelse"):
                _drop_undefined(getattr(statement, name, []), defined)
        else:
            block.remove(statement)


def _drop_empty(block: Block) -> bool:
    before, changed = len(block), False
    for statement in block:
        for name in ("body", "orelse"):
            changed |= _drop_empty(getattr(statement, name, []))
        if isinstance(statement, ast.If) and statement.orelse and not statement.body:
            statement.test = ast.UnaryOp(ast.Not(), statement.test)
            statement.body, statement.orelse = statement.orelse, []
    block[:] = [each for each in block if getattr(each, "body", True) and not _does_nothing(each)]
    return changed or len(block) < before


def _does_nothing(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign):
        return ast.unparse(statement.targets[0]) == ast.unparse(statement.value)
    return isinstance(statement, ast.Pass) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )


def _drop_unused(function: ast.FunctionDef) -> bool:
    every = [each for block in blocks(function) for each in block]
    unused = [each for each in every if isinstance(each, Assignment) and "atomic" not in ast.unparse(each)]
    needed = names_in(*(part for each in every if each not in unused for part in _header(each)))
    while found := [each for each in unused if needed.intersection(assigned_in(each))]:
        needed |= names_in(*found)
        unused = [each for each in unused if each not in found]
    substitute(function, {each: [] for each in unused})
    return bool(unused)


class _Arithmetic(ast.NodeTransformer):
    """Works out the arithmetic that is left where a constant has taken the place of a name."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        left, right = (_integer(each) for each in (node.left, node.right))
        if type(node.op) not in _ARITHMETIC:
            return node
        if left is not None and right is not None:
            result = str(_ARITHMETIC[type(node.op)](left, right))
            return parsed(result, Value(result))
        neutral = int(isinstance(node.op, ast.Mult))
        if right == neutral:
            return node.left
        return node.right if left == neutral and not isinstance(node.op, ast.Sub) else node


def _integer(node: ast.expr) -> int | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int else None
