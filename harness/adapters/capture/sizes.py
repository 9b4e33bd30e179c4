"""Finds the parameters of a kernel that may be sizes, as against seeds and the numbers of steps.

A size has a part in an address, a mask, a comparison, a loop or a branch. This goes by names alone, so it errs towards
calling a parameter a size.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator

from triton_compat.harness.protocol.launches import Launch

_STORES = re.compile(r"store|atomic_\w+")  # their second argument is a value
_PLACES = re.compile(r"load|advance|make_\w+|\w*range")


def parameters(launch: Launch) -> set[str]:
    own = next((text for text in launch.definitions if f"def {launch.kernel}(" in text), None)
    if own is None:
        return set()
    nodes = list(ast.walk(ast.parse(own)))
    sizes = _names(part for node in nodes for part in _placing(node, launch))
    assignments = [
        (_names(node.targets if isinstance(node, ast.Assign) else [node.target]), _names([node.value]))
        for node in nodes
        if isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)) and node.value
    ]
    while new := {name for targets, used in assignments if targets & sizes for name in used} - sizes:
        sizes |= new
    return sizes.intersection(launch.parameters)


def _placing(node: ast.AST, launch: Launch) -> Iterator[ast.AST]:
    if isinstance(node, (ast.If, ast.While, ast.IfExp)):
        yield node.test
    elif isinstance(node, ast.Compare):
        yield node
    elif isinstance(node, ast.Call) and _STORES.fullmatch(_called(node)):
        yield from (*node.args[:1], *node.args[2:], *(each for each in node.keywords if each.arg != "value"))
    elif isinstance(node, ast.Call) and (_PLACES.fullmatch(_called(node)) or _called(node) in launch.places):
        yield node


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names in these nodes, but for those that only go into a random number."""
    found: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Name):
            found.add(node.id)
        elif not (isinstance(node, ast.Call) and _called(node).startswith("rand")):
            found |= _names(ast.iter_child_nodes(node))
    return found


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))
