"""Reads the shape of the statement that a frame is running. Names play no part in it."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import types
from collections.abc import Iterable

from triton_compat.harness.adapters import frames

_CHOICES = (ast.BoolOp, ast.IfExp, ast.comprehension, ast.NamedExpr, ast.Lambda)
_EXITS = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom)
_TRUTH_TESTS = ("POP_JUMP", "JUMP_IF", "UNARY_NOT", "TO_BOOL")


def lines(frame: types.FrameType) -> range | None:
    """Return the statement's lines, if it has no `return` or `yield`, and so leaves its results in variables."""
    return _own_lines(_running(frame))


def lines_of_try(frame: types.FrameType) -> range | None:
    """Return the lines of the function's innermost `try` with an `except`, if it has no `return` and no `yield`."""
    around = _around(frame.f_code.co_filename, frame.f_lineno)
    own = [each for each in around if each.lineno >= frame.f_code.co_firstlineno and _has_handlers(each)]
    return _own_lines(own[-1] if own else None)


def asserted_answer(frame: types.FrameType) -> bool | None:
    """Return True in `assert x` and False in `assert not x`, if it is `x` that the frame is asking about."""
    statement = _running(frame)
    if not isinstance(statement, ast.Assert) or not frames.is_at(frame, _TRUTH_TESTS):
        return None
    test = statement.test
    operand = _without_not(test)
    others = [operand, *([statement.msg] if statement.msg else [])]
    return None if any(_holds(each, ast.Not, *_CHOICES) for each in others) else operand is test


def is_a_plain_test(frame: types.FrameType) -> bool:
    """Tell whether the frame asks for an `if` or an `assert` with at most one chain of `and` or of `or`."""
    statement = next(iter(_on_the_line(frame.f_code.co_filename, frame.f_lineno)), None)
    if not isinstance(statement, (ast.If, ast.Assert)) or not frames.is_at(frame, _TRUTH_TESTS):
        return False
    test = _without_not(statement.test)
    operands = test.values if isinstance(test, ast.BoolOp) else [test]
    return not any(_holds(_without_not(operand), ast.Not, *_CHOICES) for operand in operands)


def assigned(frame: types.FrameType) -> set[str] | None:
    """Return the variables that the statement assigns, or None if it also assigns to an attribute or an item."""
    statement = _running(frame)
    targets = [
        node
        for node in ast.walk(statement or ast.Pass())
        if isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del))
    ]
    return _names(targets) if statement and all(isinstance(node, ast.Name) for node in targets) else None


def has_a_choice(frame: types.FrameType, besides: tuple[str, int]) -> bool:
    """Tell whether the frame's line can go more than one way. The `if` or `assert` at `besides` is left out."""
    here = _on_the_line(frame.f_code.co_filename, frame.f_lineno)
    return not here or any(
        _chooses(each) for each in here if each not in _on_the_line(*besides)[:1] or not _tests(each)
    )


def can_only_raise(frame: types.FrameType) -> bool:
    """Tell whether the frame is in a branch that ends in `raise`, and has no other way out."""
    choices = (each for each in _around(frame.f_code.co_filename, frame.f_lineno) if isinstance(each, ast.If))
    return any(
        frame.f_code.co_firstlineno <= choice.lineno < block[0].lineno <= frame.f_lineno < _lines(block[-1]).stop
        for choice in choices
        for block in (choice.body, choice.orelse)
        if block and _ends_in_raise(block)
    )


def may_catch(frame: types.FrameType) -> bool:
    """Tell whether the frame is in a block that can act on an exception, as it may be if it has no source."""
    around = _around(frame.f_code.co_filename, frame.f_lineno)
    return not around or any(map(_catches, around))


def has_handlers(frame: types.FrameType) -> bool:
    return any(map(_has_handlers, _around(frame.f_code.co_filename, frame.f_lineno)))


@functools.cache
def tests_identity(file: str) -> bool:
    """Tell whether the file has an `is True` or an `is False`, which no proxy can answer."""
    return any(
        isinstance(operator, (ast.Is, ast.IsNot)) and isinstance(side, ast.Constant) and isinstance(side.value, bool)
        for comparison in _comparisons(file)
        for operator in comparison.ops
        for side in (comparison.left, *comparison.comparators)
    )


@functools.cache
def compared_types(code: types.CodeType) -> set[str]:
    """Return the names in each comparison of a `type(...)` that this code itself makes."""
    own = {line for _, line in dis.findlinestarts(code)}
    return _names(each for each in _comparisons(code.co_filename) if each.lineno in own and "type" in _names([each]))


def leads_to(frame: types.FrameType, name: str) -> bool:
    """Tell whether the running statement uses this name, or assigns a variable that a statement uses beside it."""
    here = _on_the_line(frame.f_code.co_filename, frame.f_lineno)[-1:]
    return bool(here) and _leads_to(here[0], frame.f_code.co_filename, name)


@functools.cache
def _leads_to(statement: ast.stmt, file: str, name: str) -> bool:
    using = _using(file, name)
    return statement in using or bool(_assigned(ast.walk(statement)) & _names(using))


@functools.cache
def _using(file: str, name: str) -> list[ast.stmt]:
    """Return the file's statements that have this name in them, and hold no other statement."""
    return [each for each in _statements(file) if not hasattr(each, "body") and name in ast.unparse(each)]


@functools.cache
def _comparisons(file: str) -> set[ast.Compare]:
    return {node for statement in _statements(file) for node in ast.walk(statement) if isinstance(node, ast.Compare)}


def _running(frame: types.FrameType) -> ast.stmt | None:
    """Return the running statement, or None if there is no source or the line leaves it open which one runs."""
    around = _around(frame.f_code.co_filename, frame.f_lineno)
    if len(around) > 1 and around[-1].lineno <= around[-2].lineno:  # `if a: b`, or `a; b`
        return None
    return around[-1] if around else None


@functools.cache
def _around(file: str, line: int) -> list[ast.stmt]:
    """Return the statements that span a line, outermost first."""
    return [statement for statement in _statements(file) if line in _lines(statement)]


@functools.cache
def _statements(file: str) -> list[ast.stmt]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # the code was made from something else than this file
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]


def _on_the_line(file: str, line: int) -> list[ast.stmt]:
    around = _around(file, line)
    return [each for each in around if each.lineno == line or each is around[-1]]


def _tests(statement: ast.stmt) -> bool:
    return isinstance(statement, (ast.If, ast.Assert))


def _chooses(statement: ast.stmt) -> bool:
    if hasattr(statement, "handlers") or hasattr(statement, "items"):  # `try` and `with`
        return False
    return (
        _tests(statement) or hasattr(statement, "body") or hasattr(statement, "cases") or _holds(statement, *_CHOICES)
    )


def _has_handlers(statement: ast.stmt) -> bool:
    return bool(getattr(statement, "handlers", ()))


def _catches(statement: ast.stmt) -> bool:
    return _has_handlers(statement) or hasattr(statement, "items") or _finally_reacts(statement)


@functools.cache
def _finally_reacts(statement: ast.stmt) -> bool:
    """Tell whether a `finally` can end an exception, or can tell from a variable how far the `try` has come."""
    if not (final := getattr(statement, "finalbody", ())):
        return False
    tried = [node for step in getattr(statement, "body", ()) for node in ast.walk(step)]
    last = [node for step in final for node in ast.walk(step)]
    assigned = _assigned(tried) - _assigned([node for node in last if isinstance(node, ast.Name)])
    calls = [node.value for node in tried if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)]
    changed = _names(call.func for call in calls)  # as by `done.append(step)`
    tested = _names([node.test for node in last if isinstance(node, (ast.If, ast.IfExp, ast.While))])
    asks = any(isinstance(node, ast.Attribute) and node.attr in ("exc_info", "exception") for node in last)
    leaves = any(isinstance(node, _EXITS) for node in last)
    return leaves or asks or bool(assigned & _names(final) or tested & changed)


def _assigned(nodes: Iterable[ast.AST]) -> set[str]:
    return _names(node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store))


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    return {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}


def _without_not(test: ast.expr) -> ast.expr:
    return test.operand if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not) else test


def _ends_in_raise(block: list[ast.stmt]) -> bool:
    return isinstance(block[-1], ast.Raise) and not any(_holds(step, *_EXITS) for step in block)


def _own_lines(statement: ast.stmt | None) -> range | None:
    return None if statement is None or _holds(statement, ast.Return, ast.Yield, ast.YieldFrom) else _lines(statement)


def _lines(statement: ast.stmt) -> range:
    return range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)


@functools.cache
def _holds(node: ast.AST, *kinds: type) -> bool:
    return any(isinstance(part, kinds) for part in ast.walk(node))
