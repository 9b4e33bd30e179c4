"""Lists the cuts, which are steps that change what a kernel computes. Each function yields its boldest first."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from triton_compat.harness.protocol.launches import Storage, Value, View, expressions
from triton_compat.matrix.shrinking import trees
from triton_compat.matrix.shrinking.draft import Draft, assigned_in, names_in, parsed, value_of
from triton_compat.matrix.shrinking.exact import Step, in_halves, replacing

_SMALLEST_BLOCK = 16  # that tl.dot takes
_TENSOR = re.compile(r"make_tensor\(torch\.(\w+), ")
_STORED = {"tl.float16": 2, "tl.bfloat16": 2, "tl.float32": 4, "tl.int32": 4, "tl.int64": 8}  # with their bytes
_WRITES = re.compile(r"store|atomic")


def grid(draft: Draft) -> Iterator[Step]:
    def to(sizes: list[int]) -> Step:
        return lambda own, in_copy: setattr(own, "grid", sizes)

    yield to([1])
    for axis, size in enumerate(draft.grid):
        for smaller in sorted({1, 2, size // 16, size // 2} - {0}):
            yield to([*draft.grid[:axis], smaller, *draft.grid[axis + 1 :]])


def options(draft: Draft) -> Iterator[Step]:
    """Drop an option of the launch, the arguments of a decorator, or the annotation of a parameter."""
    for name in draft.arguments.keys() - {*draft.parameters}:
        yield lambda own, in_copy, name=name: own.arguments.pop(name)  # type: ignore[misc]
    for node in (node for each in draft.functions for node in each.decorator_list if isinstance(node, ast.Call)):
        yield replacing([(node, node.func)])
    yield from (replacing([(each, ast.arg(each.arg))]) for each in draft.kernel.args.args if each.annotation)


def effects(draft: Draft) -> Iterator[Step]:
    """Drop stores and other statements that give no value. With each goes all that only it needs."""
    return in_halves(
        [(each, []) for each in reversed(trees.statements(draft)) if isinstance(each, ast.Expr | ast.Assert)]
    )


def statements(draft: Draft) -> Iterator[Step]:
    """Drop one statement, whole blocks first. With an assignment goes all that needs its value."""
    every = trees.statements(draft)[::-1]
    every.sort(key=lambda each: -sum(isinstance(node, ast.stmt) for node in ast.walk(each)))
    return (replacing([(each, [])]) for each in every)


def runs_of_statements(draft: Draft) -> Iterator[Step]:
    for block in (block for function in draft.functions for block in trees.blocks(function)):
        yield from in_halves([(each, []) for each in reversed(block)], 4)


def compounds(draft: Draft) -> Iterator[Step]:
    """Keep only one side of a branch, or one round of a loop."""
    for statement in trees.statements(draft):
        if isinstance(statement, ast.For):
            for first in ("0", "tl.program_id(0)"):
                yield replacing(
                    [(statement, [*ast.parse(f"{ast.unparse(statement.target)} = {first}").body, *statement.body])]
                )
        elif isinstance(statement, ast.If | ast.While | ast.With):
            yield from (
                replacing([(statement, side)]) for side in (statement.body, getattr(statement, "orelse", [])) if side
            )


def early_ends(draft: Draft) -> Iterator[Step]:
    """Have the kernel store one of its variables and nothing else, at its end or where that is assigned."""
    found = [
        (statement, names[0], value)
        for block in trees.blocks(draft.kernel)
        for statement in block
        if isinstance(statement, ast.Assign | ast.AugAssign) and len(names := assigned_in(statement)) == 1
        if (value := value_of(statement.value)) and value.dtype in _STORED and value.shape and not value.pointer
        if any(isinstance(node, ast.Call) and "arange" not in ast.unparse(node) for node in ast.walk(statement.value))
    ]
    for statement, name, value in sorted(found, key=lambda each: "dot" not in ast.unparse(each[0])):
        yield _ending(statement, name, value, at_the_end=True)
        if statement not in draft.kernel.body:
            yield _ending(statement, name, value, at_the_end=False)


def _ending(statement: ast.stmt, name: str, value: Value, *, at_the_end: bool) -> Step:
    def step(draft: Draft, in_copy: Callable[[Any], Any]) -> None:
        kernel, own = draft.kernel, in_copy(statement)
        every = (each for block in trees.blocks(kernel) for each in block)
        trees.substitute(
            kernel, {each: [] for each in every if isinstance(each, ast.Expr) and _WRITES.search(ast.unparse(each))}
        )
        taken = names_in(kernel) | {*assigned_in(kernel)} | draft.globals
        out = next(each for each in ("Out", "Result", "Result2", "Result3") if each not in taken)
        draft.drop_parameters([out])
        block = kernel.body if at_the_end else next(each for each in trees.blocks(kernel) if own in each)
        store = ast.parse(f"tl.store({out} + {trees.tile(value.shape)}, {name})").body[0]
        block.insert(len(block) if at_the_end else block.index(own) + 1, store)
        count, dtype = math.prod(value.shape), str(value.dtype).removeprefix("tl.")
        kernel.args.args.insert(len(kernel.args.args) - len(kernel.args.defaults), ast.arg(out))
        draft.arguments[out] = _flat(dtype, count)
        draft.views[out] = [View(out, draft.arguments[out], len(draft.storages))]
        draft.storages.append(Storage(count * _STORED[str(value.dtype)], dtype))

    return step


def assignments(draft: Draft) -> Iterator[Step]:
    """Put a simpler value of the same type in the place of an assigned one, which may leave much unused."""
    for function in draft.functions:
        own = [each for block in trees.blocks(function) for each in block if isinstance(each, trees.Assignment)]
        for node in (each.value for each in sorted(own, key=lambda each: -getattr(each, "lineno", 0)) if each.value):
            yield from (replacing([(node, each)]) for each in _simpler(node, draft, function))


def parts(draft: Draft) -> Iterator[Step]:
    """Put a simpler expression in the place of any other, the outermost first."""
    for function in draft.functions:
        for node in expressions(function):
            yield from (replacing([(node, each)]) for each in _simpler(node, draft, function))


def arguments_of_calls(draft: Draft) -> Iterator[Step]:
    """Drop arguments of calls. Masks go first, each with its `other`, so that nothing is left to fill in."""
    calls = [node for node in trees.all_expressions(draft) if isinstance(node, ast.Call)]
    bare = [
        (call, lambda own, kept=kept: ast.Call(own.func, own.args[:kept], []))
        for call in calls
        if (kept := {"tl.load": 1, "tl.store": 2}.get(ast.unparse(call.func))) and call.args[kept:] + call.keywords
    ]
    yield from in_halves(bare)
    for call in calls:
        yield from (replacing([(keyword, None)]) for keyword in call.keywords)


def numbers(draft: Draft) -> Iterator[Step]:
    """Make sizes smaller. Those that are equal often have to be, so they change together."""
    nodes = [node for node in trees.all_expressions(draft) if isinstance(node, ast.Constant)]
    given = {name: int(draft.arguments[name]) for name in draft.parameters if draft.arguments.get(name, "").isdigit()}

    def to(old: int, new: int) -> Step:
        def step(own: Draft, in_copy: Callable[[Any], Any]) -> None:
            own.arguments |= {name: str(new) for name, value in given.items() if value == old}
            for node in nodes:
                in_copy(node).value = new if type(node.value) is int and node.value == old else node.value

        return step

    sizes = {node.value for node in nodes if type(node.value) is int} | {*given.values()}
    for size in sorted((each for each in sizes if each > _SMALLEST_BLOCK), reverse=True):
        yield from (to(size, new) for new in sorted({_SMALLEST_BLOCK, size // 8, size // 2}) if new >= _SMALLEST_BLOCK)


def tensors(draft: Draft, ends: dict[int, int]) -> Step:
    """Make each tensor a row that is just long enough. `ends` has the last byte that is used of each storage."""

    def step(own: Draft, in_copy: Callable[[Any], Any]) -> None:
        views = [view for name in own.parameters for view in own.views.get(name, ())]
        for number, end in ends.items():
            inside = [view for view in views if view.storage == number]
            storage = own.storages[number]
            if storage.mixed or not all(_TENSOR.match(own.arguments[view.name]) for view in inside):
                continue
            size = int(next(iter(re.findall(r"\d+", storage.dtype)), 8)) // 8
            count = max([-(-end // size), *(view.start + 1 for view in inside)])
            own.storages[number] = replace(storage, size=count * size)
            for view in inside:
                own.arguments[view.name] = _flat(storage.dtype, count - view.start, view.start * size % 16 // size)
                own.views[view.name] = [replace(view, layout=own.arguments[view.name])]

    return step


def _flat(dtype: str, count: int, offset: int = 0) -> str:
    return f"make_tensor(torch.{dtype}, ({count},), (1,){f', offset={offset}' * bool(offset)})"


def _simpler(node: ast.expr, draft: Draft, function: ast.FunctionDef) -> Iterator[ast.expr]:
    """Yield what could replace an expression.

    If its type is unknown, as when the front end fails, any operand may do.
    """
    value = value_of(node)
    if value is None:
        if isinstance(node, ast.BinOp | ast.BoolOp | ast.IfExp | ast.Call):
            operands = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
            yield from (each for each in operands if isinstance(each, ast.expr) and not isinstance(each, ast.Constant))
        return
    if value.literal is None:
        yield from (
            parsed(text, value)
            for text in _made_anew(value, draft, _origins(node, function) if function is draft.kernel else set())
        )
        alike = [
            each
            for each in ast.walk(node)
            if isinstance(each, ast.expr) and each is not node and value_of(each) == value
        ]
        yield from sorted(alike[:3], key=lambda each: len(ast.unparse(each)))


def _origins(node: ast.expr, function: ast.FunctionDef) -> set[str]:
    """Return all names from which the expression's value may come."""
    own = [each for each in ast.walk(function) if isinstance(each, trees.Assignment)]
    names = names_in(node)
    while more := names_in(*(each for each in own if names.intersection(assigned_in(each)))) - names:
        names |= more
    return names


def _made_anew(value: Value, draft: Draft, origins: set[str]) -> Iterator[str]:
    """Yield expressions of this type that need no variable.

    A load comes before zeros, which a compiler folds away. It takes its tensor from among `origins`, if it can.
    """
    if not str(value.dtype).startswith("tl.") or value.dtype == "tl.int1":
        return
    tensors = {
        name: f"tl.{found[1]}" for name in draft.parameters if (found := _TENSOR.match(draft.arguments.get(name, "")))
    }
    if not origins:  # as in a helper, which cannot see the kernel's tensors
        tensors = {}
    same = [name for name, dtype in tensors.items() if dtype == value.dtype]
    own = [name for name in same if name in origins]
    offsets = f" + {trees.tile(value.shape)}" if value.shape else ""
    if value.pointer:
        yield from (name + offsets for name in own[:1] or same[:1])
    elif "int" in str(value.dtype):
        yield trees.tile(value.shape)
        if not value.shape:
            yield "tl.program_id(0)"
    elif not value.shape:
        yield "1.0"
    else:
        yield from (f"tl.load({name}{offsets})" for name in own[:1] or same[:1])
        others = [name for name, dtype in tensors.items() if "float" in dtype and not same]
        yield from (f"tl.load({name}{offsets}).to({value.dtype})" for name in others[:1])
        yield f"tl.zeros({value.shape}, {value.dtype})"
