"""Reads which of Triton's names a file uses, through any alias. The file is parsed, and never imported."""

from __future__ import annotations

import ast
import re
import sys
import warnings
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

import msgspec

from triton_compat.matrix.environments.files import digest, load, remember

_CAUGHT = re.compile(r"\b(?:ImportError|ModuleNotFoundError|AttributeError|TypeError|Exception|BaseException)\b")
_NOT_TRITONS = ""  # the meaning of an alias that is bound to something else, such as a fallback
_HANDED_ON = {"tl": "triton.language", "triton": "triton"}


class Use(msgspec.Struct, frozen=True, array_like=True):
    names: tuple[str, ...]  # more than one where an alias has several meanings. Any one of them is enough.
    line: int
    text: str
    kernel: str | None
    conditional: bool


class _Context(NamedTuple):
    aliases: ChainMap[str, set[str]]
    kernel: str | None = None
    conditional: bool = False
    asked: frozenset[str] = frozenset()  # the attributes that an enclosing `hasattr` has asked about
    caught: bool = False  # an enclosing `try` expects a name to be missing


def uses_in(sources: Mapping[Path, bytes], memo: Path) -> dict[Path, list[Use] | str]:
    """Return each file's uses, or why it cannot be parsed. A large library takes seconds, so `memo` keeps them."""
    known = load(memo, dict[str, list[Use] | str]) or {}
    reader = digest(Path(__file__).read_bytes())
    keys = {path: digest(reader, source) for path, source in sources.items()}
    now = {key: known[key] if key in known else parse(sources[path]) for path, key in keys.items()}
    if now.keys() != known.keys():
        remember(memo, now)
    return {path: now[key] for path, key in keys.items()}


def parse(source: bytes) -> list[Use] | str:
    """Return the uses of Triton's names in a file, by line, or the reason why it cannot be parsed."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the user's strings may have odd escapes
            text = decode_source(source)
            reader = _Reader(text.split("\n"))
            reader.scope(ast.parse(text), _Context(ChainMap()))
    except (SyntaxError, ValueError, RecursionError) as error:
        reason = str(error).replace("<unknown>, ", "")
        return f"Python {sys.version_info.major}.{sys.version_info.minor} cannot read it: {reason}"
    return sorted(reader.uses, key=lambda use: use.line)


class _Reader:
    def __init__(self, lines: list[str]) -> None:
        self.uses: list[Use] = []
        self._lines = lines

    def scope(self, node: ast.Module | ast.FunctionDef | ast.AsyncFunctionDef, context: _Context) -> None:
        context = context._replace(aliases=context.aliases.new_child())
        own = context.aliases.maps[0]
        if not isinstance(node, ast.Module):
            own.update({each.arg: {_NOT_TRITONS} for each in ast.walk(node.args) if isinstance(each, ast.arg)})
        for name, meanings in _bindings(node.body, context):
            own.setdefault(name, set()).update(meanings)
        self._block(node.body, context)

    def _block(self, statements: list[ast.stmt], context: _Context) -> None:
        """Visit the statements. Those after a branch that returns are conditional too."""
        for statement in statements:
            self._visit(statement, context)
            if isinstance(statement, ast.If) and any(isinstance(each, ast.Return) for each in ast.walk(statement)):
                context = _under(statement.test, context)

    def _visit(self, node: ast.AST, context: _Context) -> None:
        match node:  # the commonest come first
            case ast.Constant() | ast.expr_context() | ast.operator():
                pass
            case ast.Attribute() | ast.Name():
                if meanings := _meanings(node, context):
                    self._add(meanings, node, context)
                elif isinstance(node, ast.Attribute):
                    self._visit(node.value, context)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._all([*node.decorator_list, node.args], context)
                is_kernel = any(re.match(r"[\w.]*\bjit\b", ast.unparse(each)) for each in node.decorator_list)
                self.scope(node, context._replace(kernel=node.name if is_kernel else None, caught=False))
            case ast.If(test=test) if "TYPE_CHECKING" in ast.unparse(test):
                self._block(node.orelse, context)
            case ast.If():
                self._visit(node.test, context)
                self._block(node.body, _under(node.test, context))
                self._block(node.orelse, _under(node.test, context))
            case ast.IfExp():
                self._visit(node.test, context)
                self._all([node.body, node.orelse], _under(node.test, context))
            case ast.BoolOp():
                self._visit(node.values[0], context)
                self._all(node.values[1:], _under(node, context))
            case ast.Try():
                expected = any(not each.type or _CAUGHT.search(ast.unparse(each.type)) for each in node.handlers)
                self._block(node.body, context._replace(caught=context.caught or expected))
                self._all([*node.handlers, *node.orelse], context._replace(conditional=True))
                self._block(node.finalbody, context)
            case ast.Import() | ast.ImportFrom() if not context.conditional:  # in a branch, only its uses count
                for alias, (_, name) in zip(node.names, _imported(node, whole=True), strict=True):
                    self._add({name}, alias, context)
            case ast.Call() if (meanings := _meanings(node.func, context)) and _NOT_TRITONS not in meanings:
                for keyword in (each for each in node.keywords if each.arg):
                    self._add({f"{name}({keyword.arg}=)" for name in meanings}, keyword, context)
                self._all(ast.iter_child_nodes(node), context)
            case _:
                self._all(ast.iter_child_nodes(node), context)

    def _all(self, nodes: Iterable[ast.AST], context: _Context) -> None:
        for node in nodes:
            self._visit(node, context)

    def _add(self, names: set[str], node: ast.expr | ast.alias | ast.keyword, context: _Context) -> None:
        handled = context.caught or any(part in context.asked for name in names for part in name.split("."))
        if _NOT_TRITONS not in names and not handled and not isinstance(getattr(node, "ctx", None), ast.Store):
            text = self._lines[node.lineno - 1].strip()[:200]
            self.uses.append(Use(tuple(sorted(names)), node.lineno, text, context.kernel, context.conditional))


def _under(test: ast.expr, context: _Context) -> _Context:
    """Return the context of code that runs only for some outcome of `test`."""
    calls = (node for node in ast.walk(test) if isinstance(node, ast.Call) and ast.unparse(node.func) == "hasattr")
    asked = {str(each.value) for call in calls for each in call.args[1:] if isinstance(each, ast.Constant)}
    return context._replace(conditional=True, asked=context.asked | asked)


def _bindings(nodes: Iterable[ast.AST], context: _Context) -> Iterator[tuple[str, set[str]]]:
    """Yield the names that a scope binds, each with its meanings. The caller records one before the next is read."""
    for node in nodes:
        match node:
            case ast.Name(ctx=ast.Load()) | ast.Constant() | ast.expr_context() | ast.operator():
                pass
            case ast.Import() | ast.ImportFrom():
                yield from ((alias, {name}) for alias, name in _imported(node, whole=False))
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name, {_NOT_TRITONS}
            case ast.Assign(targets=[ast.Name(id=name)]):
                yield name, _meanings(node.value, context) or {_NOT_TRITONS}
            case ast.Name(ctx=ast.Store()):
                yield node.id, {_NOT_TRITONS}
            case _:
                yield from _bindings(ast.iter_child_nodes(node), context)


def _imported(node: ast.Import | ast.ImportFrom, *, whole: bool) -> Iterator[tuple[str, str]]:
    """Yield each alias with its meaning. `import a.b` binds `a`, and `whole` asks for the `a.b` that it needs."""
    for alias in node.names:
        if isinstance(node, ast.Import):
            bound = alias.asname or alias.name.partition(".")[0]
            name = alias.name if alias.asname or whole else bound
        else:
            bound, name = alias.asname or alias.name, f"{'.' * node.level}{node.module}.{alias.name}".removesuffix(".*")
            name = _HANDED_ON.get(alias.name, name) if _hands_on(node) and not whole else name
        yield bound, name if name.partition(".")[0] == "triton" else _NOT_TRITONS


def _hands_on(node: ast.ImportFrom) -> bool:
    """Tell whether this takes `tl` from a module of the project's own, which imports Triton for all the others."""
    is_tritons = not node.level and str(node.module).partition(".")[0] == "triton"
    return not is_tritons and any(alias.name == "tl" for alias in node.names)


def _meanings(node: ast.expr, context: _Context) -> set[str]:
    """Return the full names that `alias.a.b` may stand for, or none if the alias is not Triton's."""
    attributes = ""
    while isinstance(node, ast.Attribute):
        attributes, node = f".{node.attr}{attributes}", node.value
    bound = context.aliases.get(node.id, set()) if isinstance(node, ast.Name) else set()
    return {name and name + attributes for name in bound} if bound - {_NOT_TRITONS} else set()
