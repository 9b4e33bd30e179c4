"""Holds a launch in a form that is easy to change: one syntax tree, and an expression for each parameter."""

from __future__ import annotations

import ast
import builtins
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from triton_compat.harness.protocol.launches import Launch, Storage, Value, View, expressions

_ALWAYS_IMPORTED = ("torch", "triton", "tl")


class Size(NamedTuple):
    """Orders drafts. Every step must lower it, so the search ends."""

    statements: int  # with the `def` of each function but the kernel
    nodes: int
    numbers: int


@dataclass
class Draft:
    """A draft is a launch as a syntax tree. `value_of` reads what the front end made of an expression in it."""

    original: Launch
    tree: ast.Module
    arguments: dict[str, str]  # by the parameter or the option
    views: dict[str, list[View]]  # by the parameter
    storages: list[Storage]  # they keep their numbers, also when no view is left in one
    grid: list[int]

    @classmethod
    def of(cls, launch: Launch) -> Draft:
        tree = ast.parse("\n".join(launch.definitions))
        views = {name: [each for each in launch.views if each.name == name] for name in launch.parameters}
        draft = cls(launch, tree, launch.values, views, list(launch.storages), list(launch.grid or [1]))
        for names in draft._named_in_decorator():
            given = [each.value for each in names.elts if isinstance(each, ast.Constant)]
            names.elts = [ast.Constant(launch.parameters[each] if isinstance(each, int) else each) for each in given]
        for function in draft.functions:
            function.body = function.body[1:] or function.body if ast.get_docstring(function) else function.body
        return draft

    def copy(self) -> Draft:
        tree = pickle.loads(pickle.dumps(self.tree))
        return Draft(self.original, tree, dict(self.arguments), dict(self.views), list(self.storages), list(self.grid))

    @property
    def functions(self) -> list[ast.FunctionDef]:
        """Return the `@jit` functions, the kernel first."""
        found = (each for each in self.tree.body if isinstance(each, ast.FunctionDef))
        jitted = [each for each in found if any("jit" in ast.unparse(it) for it in each.decorator_list)]
        return sorted(jitted, key=lambda each: each.name != self.original.kernel)

    @property
    def kernel(self) -> ast.FunctionDef:
        return self.functions[0]

    @property
    def parameters(self) -> list[str]:
        return [each.arg for each in self.kernel.args.args]

    @property
    def globals(self) -> set[str]:
        imported = ast.parse("\n".join(self.original.imports)).body
        return {*vars(builtins), *(name for each in (*imported, *self.tree.body) for name in _defined_by(each))}

    @property
    def size(self) -> Size:
        nodes = [node for function in self.functions for node in ast.walk(function)]
        given = [node for each in self.arguments.values() if "(" not in each for node in ast.walk(ast.parse(each))]
        numbers = [each.value for each in (*nodes, *given) if isinstance(each, ast.Constant)]
        return Size(
            sum(isinstance(node, ast.stmt) for node in nodes) - 1,
            sum(map(_weight, nodes)) + len(self.arguments) + 10 * len(self.tree.body),
            sum(abs(each) for each in (*numbers, *self.grid) if type(each) is int)
            + sum(self.storages[number].size for number in self.used_storages),
        )

    @property
    def used_storages(self) -> list[int]:
        """Return the numbers of the storages that `launch` keeps, in its order."""
        numbers = (view.storage for name in self.parameters for view in self.views.get(name, ()))
        tables = any(each.addresses for each in self.storages)
        return [*range(len(self.storages))] if tables else sorted({each for each in numbers if each is not None})

    def launch(self) -> Launch:
        used, parameters = self.used_storages, self.parameters
        views = [view for name in parameters for view in self.views.get(name, ())]
        keywords = {name: self.arguments[name] for name in (*parameters, *self.arguments) if name in self.arguments}
        needed = {*_ALWAYS_IMPORTED, *names_in(self.tree), *names_in(*map(ast.parse, keywords.values()))}
        return replace(
            self.original,
            parameters=parameters,
            constants=[each.arg for each in self.kernel.args.args if is_constexpr(each)],
            arguments=[],
            keywords=keywords,
            grid=self.grid,
            imports=[line for line in self.original.imports if needed & {*_defined_by(ast.parse(line).body[0])}],
            definitions=[ast.unparse(ast.fix_missing_locations(each)) for each in self.tree.body],
            storages=[self.storages[number] for number in used],
            views=[view if view.storage is None else replace(view, storage=used.index(view.storage)) for view in views],
        )

    def learn(self, found: Mapping[str, Sequence[Value | None]]) -> None:
        for function in self.functions:
            for node, value in zip(expressions(function), found.get(function.name, ()), strict=False):
                vars(node)["known"] = value

    def drop_parameters(self, names: Iterable[str]) -> None:
        gone = set(names)
        drop_parameters(self.kernel, gone)
        self.arguments = {name: value for name, value in self.arguments.items() if name not in gone}
        for listed in self._named_in_decorator():
            listed.elts = [each for each in listed.elts if ast.literal_eval(each) not in gone]

    def drop_unused_definitions(self) -> None:
        """Drop what the kernel does not need. `module.name = value` stays while both names are used."""
        kept: list[ast.stmt] = [self.kernel]
        given = [ast.parse(each) for each in self.arguments.values()]
        while True:
            names = names_in(*kept, *given)
            names |= {it.attr for each in kept for it in ast.walk(each) if isinstance(it, ast.Attribute)}
            if not (more := [it for it in self.tree.body if it not in kept and names.issuperset(_defined_by(it))]):
                break
            kept += more
        self.tree.body = [each for each in self.tree.body if each in kept]

    def _named_in_decorator(self) -> Iterator[ast.List]:
        """Yield the lists of parameters in the kernel's decorator, such as `do_not_specialize`."""
        nodes = (node for each in self.kernel.decorator_list for node in ast.walk(each))
        return (node for node in nodes if isinstance(node, ast.List))


def value_of(node: ast.AST) -> Value | None:
    known: Value | None = vars(node).get("known")
    return known


def parsed(text: str, value: Value | None = None) -> ast.expr:
    node = ast.parse(text, mode="eval").body
    vars(node)["known"] = value
    return node


def names_in(*nodes: ast.AST) -> set[str]:
    """Return the names that these nodes read."""
    every = [each for node in nodes for each in ast.walk(node)]
    updated = (each.target for each in every if isinstance(each, ast.AugAssign))
    read = (each for each in every if isinstance(getattr(each, "ctx", None), ast.Load))
    return {each.id for each in (*read, *updated) if isinstance(each, ast.Name)}


def assigned_in(*nodes: ast.AST) -> list[str]:
    """Return the names that these nodes assign, once for each assignment."""
    every = (each for node in nodes for each in ast.walk(node))
    return [each.id for each in every if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]


def is_constexpr(parameter: ast.arg) -> bool:
    return parameter.annotation is not None and "constexpr" in ast.unparse(parameter.annotation)


def drop_parameters(function: ast.FunctionDef, names: set[str]) -> None:
    given = function.args
    with_default = given.args[len(given.args) - len(given.defaults) :]
    given.defaults = [value for each, value in zip(with_default, given.defaults, strict=True) if each.arg not in names]
    given.args = [each for each in given.args if each.arg not in names]


def _weight(node: ast.AST) -> int:
    """Weigh a node. A constant weighs least, and a type such as `tl.float16` no more than a name that stands for it."""
    if isinstance(node, ast.Constant):
        return 1
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "tl":
        return -1
    return 2 * isinstance(node, ast.expr | ast.stmt | ast.arg | ast.keyword)


def _defined_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [each.asname or each.name.partition(".")[0] for each in statement.names]
    target = statement.targets[0] if isinstance(statement, ast.Assign) else getattr(statement, "target", None)
    return [] if target is None else ast.unparse(target).split(".")
