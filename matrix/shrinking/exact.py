"""Lists the steps that leave what a kernel computes as it is. Each function yields its boldest first."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any

from triton_compat.harness.protocol.launches import Value
from triton_compat.matrix.shrinking import trees
from triton_compat.matrix.shrinking.draft import Draft, assigned_in, drop_parameters, names_in, parsed, value_of

# A step changes a copy of the draft. It also gets a function that finds any node of the original in that copy.
Step = Callable[[Draft, Callable[[Any], Any]], object]

_WIDEST_LINE = 104  # beyond its indentation


def replacing(changes: Sequence[tuple[ast.AST, Any]]) -> Step:
    """Make a step that replaces each node: by a copy of a node or of statements, or by what a function makes of it."""

    def step(draft: Draft, in_copy: Callable[[Any], Any]) -> None:
        own = {in_copy(old): new(in_copy(old)) if callable(new) else deepcopy(new) for old, new in changes}
        trees.substitute(draft.tree, own)

    return step


def in_halves(changes: Sequence[tuple[ast.AST, Any]], smallest: int = 1) -> Iterator[Step]:
    """Yield a step with all the changes at once, and then steps with ever fewer together."""
    size = len(changes)
    while size >= smallest:
        yield from (replacing(changes[start : start + size]) for start in range(0, len(changes), size))
        size = -(-size // 2) if size > 1 else 0


def dead_branches(draft: Draft) -> Iterator[Step]:
    found: list[tuple[ast.AST, Any]] = []
    for node in (node for function in draft.functions for node in ast.walk(function)):
        if isinstance(node, ast.If | ast.IfExp) and (test := value_of(node.test)) and test.literal:
            side = "body" if test.literal.startswith("tl.") or ast.literal_eval(test.literal) else "orelse"
            found.append((node, lambda own, side=side: getattr(own, side)))
    return in_halves(found)


def constants(draft: Draft) -> Iterator[Step]:
    """Write constants in the place of expressions. A call that gives `None` stays, since it is made for its effect."""
    found: list[tuple[ast.AST, Any]] = []

    def search(node: ast.AST) -> None:
        value = value_of(node)
        if value and value.literal and (value.literal != "None" or isinstance(node, ast.Name)):
            if ast.unparse(node) != value.literal and not isinstance(getattr(node, "ctx", None), ast.Store):
                found.append((node, parsed(value.literal, value)))
        else:
            for child in ast.iter_child_nodes(node):
                search(child)

    for function in draft.functions:
        for statement in function.body:
            search(statement)
    return in_halves(found, len(found) // 16 + 1)


def scalars(draft: Draft) -> Iterator[Step]:
    """Write the number that a parameter is given in its place."""
    found: list[list[tuple[ast.AST, Any]]] = []
    for name in set(draft.parameters).intersection(draft.arguments) - {*assigned_in(draft.kernel)}:
        if isinstance(value := parsed(draft.arguments[name], Value(draft.arguments[name])), ast.Constant):
            found.append([(use, value) for use in trees.uses(draft.kernel, name)])
    found.sort(key=lambda own: [(it.lineno, it.col_offset) for it, _ in own if isinstance(it, ast.Name)])
    yield replacing([*itertools.chain(*found)])
    yield from map(replacing, found)


def plain_names(draft: Draft) -> Iterator[Step]:
    """Write `helper` for `module.helper`, where the module is only there to hold it."""
    held = [each for each in draft.tree.body if isinstance(each, ast.Assign) and isinstance(each.value, ast.Name)]
    names = {ast.unparse(each.targets[0]): each.value for each in held}
    nodes = (it for it in trees.all_expressions(draft) if isinstance(it, ast.Attribute | ast.Name))
    return in_halves([(it, names[text]) for it in nodes if (text := ast.unparse(it)) in names])


def helpers(draft: Draft) -> Iterator[Step]:
    """Write a helper out at all its calls."""
    for helper in draft.functions[1:]:
        returns = [node for node in ast.walk(helper) if isinstance(node, ast.Return)]
        if returns in ([], helper.body[-1:]):
            yield lambda own, in_copy, helper=helper: _inline(own, in_copy(helper))  # type: ignore[misc]


def parameters(draft: Draft) -> Iterator[Step]:
    """Drop the parameters that a helper does not use. `tidy` drops the kernel's."""

    def without_unused(own: Draft, helper: ast.FunctionDef) -> None:
        names, used = [each.arg for each in helper.args.args], names_in(*helper.body)
        for call in _calls(helper, own.tree):
            call.args = [value for name, value in zip(names, call.args, strict=False) if name in used]
            call.keywords = [each for each in call.keywords if each.arg in used]
        drop_parameters(helper, set(names) - used)

    for helper in draft.functions[1:]:
        yield lambda own, in_copy, helper=helper: without_unused(own, in_copy(helper))  # type: ignore[misc]


def _calls(helper: ast.FunctionDef, root: ast.AST) -> list[ast.Call]:
    return [each for each in ast.walk(root) if isinstance(each, ast.Call) and ast.unparse(each.func) == helper.name]


def variables(draft: Draft) -> Iterator[Step]:
    """Write a variable's value in its place, if it is only another name, or is used once in a line that stays short."""
    for function in draft.functions:
        assigned = [*assigned_in(function), *(each.arg for each in function.args.args)]
        for block in trees.blocks(function):
            for place, statement in enumerate(block):
                if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
                    continue
                name = ast.unparse(statement.targets[0] if isinstance(statement, ast.Assign) else statement.target)
                rest, value = block[place + 1 :], statement.value
                users = [each for each in rest if name in names_in(each)]
                uses = [use for each in users for use in trees.uses(each, name)]
                is_short = isinstance(value, ast.Name | ast.Constant)
                if not users or assigned.count(name) != 1 or not (is_short or len(uses) == 1):
                    continue
                between = rest[: rest.index(users[-1]) + hasattr(users[-1], "body")]
                lines = [line.strip() for each in users for line in ast.unparse(each).splitlines() if name in line]
                fits = max(map(len, lines)) + len(ast.unparse(value)) - len(name) <= _WIDEST_LINE
                moves_a_load = (
                    not is_short and "load" in ast.unparse(value) and any("store" in ast.unparse(it) for it in between)
                )
                if (fits or is_short) and not moves_a_load and names_in(value).isdisjoint(assigned_in(*between)):
                    yield replacing([(statement, []), *((use, value) for use in uses)])


def _inline(draft: Draft, helper: ast.FunctionDef) -> None:
    for function in draft.functions:
        for block in list(trees.blocks(function)) if function is not helper else ():
            for statement in [each for each in block if not hasattr(each, "body")]:
                for call in reversed(_calls(helper, statement)):
                    before, result = _written_out(
                        helper, call, draft.globals | {*assigned_in(function)} | names_in(function)
                    )
                    block[block.index(statement) : block.index(statement)] = before
                    trees.substitute(statement, {call: result})
                block[block.index(statement) : block.index(statement) + 1] = _unpacked(statement)


def _written_out(helper: ast.FunctionDef, call: ast.Call, taken: set[str]) -> tuple[trees.Block, ast.expr]:
    """Return the statements that do the call's work, and the expression that is its result."""
    body, parameters = ast.Module(deepcopy(helper.body), []), [each.arg for each in helper.args.args]
    given = dict(zip(reversed(parameters), reversed(helper.args.defaults), strict=False))
    given |= dict(zip(parameters, call.args, strict=False)) | {str(each.arg): each.value for each in call.keywords}
    assigned = assigned_in(body)
    direct = {
        name: value
        for name, value in given.items()
        if name not in assigned and (len(trees.uses(body, name)) < 2 or not isinstance(value, ast.Call | ast.BinOp))
    }
    names: dict[str, str] = {}
    for name in dict.fromkeys([*assigned, *given]):
        numbered = itertools.chain([name], (f"{name}{number}" for number in itertools.count(2)))
        names[name] = next(it for it in numbered if it not in taken and it not in names.values())
    for node in (node for node in ast.walk(body) if isinstance(node, ast.Name)):
        node.id = names.get(node.id, node.id)
    trees.put_in(body, {names[name]: value for name, value in direct.items()})
    bound = [_assignment(names[name], value) for name, value in given.items() if name not in direct]
    last = body.body.pop() if isinstance(body.body[-1], ast.Return) else None
    return [*bound, *body.body], getattr(last, "value", None) or ast.Constant(None)


def _unpacked(statement: ast.stmt) -> trees.Block:
    """Split `a, b = x, y` into two statements."""
    if isinstance(statement, ast.Assign):
        target, value = statement.targets[0], statement.value
        if (
            isinstance(target, ast.Tuple)
            and isinstance(value, ast.Tuple)
            and names_in(value).isdisjoint(assigned_in(target))
        ):
            return [_assignment(ast.unparse(one), other) for one, other in zip(target.elts, value.elts, strict=False)]
    return [statement]


def _assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


def tuples(draft: Draft) -> Iterator[Step]:
    """Split assignments of tuples, which is a gain where some of the names are not used."""
    for statement in trees.statements(draft):
        if len(parts := _unpacked(statement)) > 1:
            yield replacing([(statement, parts)])
