"""A script that says which names this Triton lacks. It imports nothing of ours, and touches no GPU.

Its argument is the name that Triton is imported under. It reads a JSON list of names, and prints an object: null for a
name that is there or may be, and otherwise what the release says of it, which may be empty.
"""

from __future__ import annotations

import ast
import importlib
import inspect
import json
import sys
import textwrap
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from unittest import mock

_ABSENT, _UNKNOWN = object(), object()
_IMPORTED = ("torch", "numpy", "filelock", "packaging", "setuptools")


def lack(triton: ModuleType, name: str) -> str | None:
    """Return what the release says of a name that it lacks, or None. A missing function's arguments give None."""
    path, _, argument = name.removesuffix("=)").partition("(")
    found = _find(triton, path.split(".")[1:])
    function = getattr(found, "fn", found) if type(found).__name__ == "JITFunction" else found
    gone = "" if found is _ABSENT else _refusal(function)
    if not argument:
        return gone
    return "" if gone is None and not _takes(function, argument) else None


def _find(found: Any, parts: list[str]) -> Any:
    """Follow the parts through modules only. An object such as the driver would have to be started to be asked."""
    for part in parts:
        if not isinstance(found, ModuleType):
            return _UNKNOWN
        child = f"{found.__name__}.{part}"
        try:
            found = getattr(found, part) if hasattr(found, part) else importlib.import_module(child)
        except ModuleNotFoundError as error:
            return _ABSENT if error.name == child else _UNKNOWN
        except Exception:
            return _UNKNOWN
    return found


def _refusal(function: Any) -> str | None:
    """Return the message of a removed function that the release keeps with a body that only raises."""
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    except (OSError, TypeError, SyntaxError, ValueError):
        return None
    if not isinstance(definition, ast.FunctionDef):
        return None
    first = next(iter(definition.body[ast.get_docstring(definition) is not None :]), None)
    if not isinstance(first, ast.Raise):
        return None
    words = (node.value for node in ast.walk(first) if isinstance(node, ast.Constant))
    return " ".join(word for word in words if isinstance(word, str))


def _takes(function: Any, argument: str) -> bool:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return True
    return argument in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


class _NotInstalled:
    """Stands in for what some of Triton's modules import, where `scan` has installed Triton alone."""

    def find_spec(self, name: str, *where: object) -> ModuleSpec | None:
        is_ours = isinstance(sys.modules.get(name.partition(".")[0]), mock.MagicMock)
        return ModuleSpec(name, self, is_package=True) if name in _IMPORTED or is_ours else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> Any:
        module = mock.MagicMock(__version__="2.0.0")
        module.version.hip, module.cuda.is_available.return_value = None, False  # or Triton 2 would start a driver
        module.autograd.Function = type("Function", (), {"apply": None})
        return module

    def exec_module(self, module: object) -> None:
        pass


if __name__ == "__main__":
    sys.meta_path.append(_NotInstalled())
    module = importlib.import_module(sys.argv[1])
    print("\n" + json.dumps({name: lack(module, name) for name in json.load(sys.stdin)}))
