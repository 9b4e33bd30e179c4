"""Finds and renames the globals that a definition uses, keeping its layout and comments."""

from __future__ import annotations

import ast
import re
from functools import cache

Use = tuple[str, tuple[str, ...]]  # `helpers.math.exp` is ("helpers", ("math", "exp"))


@cache
def free_names(source: str) -> tuple[list[Use], frozenset[str]]:
    """Return the globals that `source` uses, and its local names."""
    nodes, local_names, parents = _analyse(source)
    uses = []
    for node in nodes:
        attributes: list[str] = []
        inner: ast.AST = node
        while inner in parents:
            inner = parents[inner]
            attributes.append(inner.attr)
        uses.append((node.id, tuple(attributes)))
    return list(dict.fromkeys(uses)), local_names


def rename(source: str, own_name: str, names: dict[str, str]) -> str:
    lines = source.encode().splitlines(keepends=True)  # the tree's columns count bytes
    for node in reversed(_analyse(source)[0]):
        if node.id in names:
            line = lines[node.lineno - 1]
            lines[node.lineno - 1] = line[: node.col_offset] + names[node.id].encode() + line[node.end_col_offset :]
    return re.sub(r"^(def|class)\s+\w+", rf"\1 {own_name}", b"".join(lines).decode(), count=1, flags=re.MULTILINE)


@cache
def _analyse(source: str) -> tuple[list[ast.Name], frozenset[str], dict[ast.AST, ast.Attribute]]:
    definition = ast.parse(source).body[0]
    nodes = list(ast.walk(definition))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    local_names = frozenset(
        [node.id for node in names if not isinstance(node.ctx, ast.Load)]
        + [node.arg for node in nodes if isinstance(node, ast.arg)]
    )
    # Defaults and annotations are evaluated outside the function, as in `def f(BLOCK=BLOCK)`.
    outside = set(ast.walk(definition.args)) if isinstance(definition, ast.FunctionDef) else set()
    free = [node for node in names if node.id not in local_names or node in outside]
    parents: dict[ast.AST, ast.Attribute] = {node.value: node for node in nodes if isinstance(node, ast.Attribute)}
    return sorted(free, key=lambda node: (node.lineno, node.col_offset)), local_names, parents
