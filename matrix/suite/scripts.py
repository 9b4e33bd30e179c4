"""Names the programs that run as one case each, and tells one from a test file without running it."""

from __future__ import annotations

import ast
import fnmatch
import os
import re
import shlex
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from triton_compat.core.secrets import SECRETS
from triton_compat.harness.protocol.filenames import spelt
from triton_compat.harness.protocol.job import Script
from triton_compat.matrix.config.values import file_place
from triton_compat.matrix.project import PROJECT_MARKS, is_readable

# These find pytest's settings, written as a TOML list or as the lines of an ini value.
_NAMES_SETTING = re.compile(r"python_(?:functions|classes)\s*=\s*(\[[^\]]*\]|.*(?:\n[ \t]+[^\s=][^=\n]*$)*)", re.M)
_ADDOPTS = re.compile(r"^addopts\s*=\s*(\[[^\]]*\]|\"{3}[^\"]*|.*(?:\n[ \t]+\S.*)*)", re.M)
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def as_script(command: Sequence[str], path: str, root: Path) -> tuple[str, Script]:
    """Return the case id and the script of a command, whose file has the absolute `path`."""
    argv, words = list(command), [shlex.quote(SECRETS.hide_argument(word)) for word in command]
    if (place := file_place(command)) is not None:
        argv[place] = os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path
        words[place] = os.path.relpath(path, root)
    return spelt(" ".join(words)), Script(path, argv)


def holds_no_tests(path: Path, pytest_args: Sequence[str]) -> bool:
    """Tell from a file's source that it has no tests, since importing a script would run it. pytest gets any doubt."""
    if path.suffix != ".py" or not path.is_file():
        return False
    source = path.read_bytes()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return False
    settings = "\n".join([*pytest_args, *_settings_above(path)])
    if b">>>" in source and "--doctest-modules" in settings:
        return False
    patterns = [word for value in _NAMES_SETTING.findall(settings) for word in re.findall(r"[\w*?]+", value)]
    names = _every_name(tree) if _TEST_FILE.fullmatch(path.name) else _possible_tests(tree)
    return not any(fnmatch.fnmatchcase(name, f"{start}*") for name in names for start in ("test", "Test", *patterns))


def added_options(path: Path) -> list[str]:
    """Return the words of `addopts` in pytest's settings for the tests at `path`."""
    values = _ADDOPTS.findall("\n".join(_settings_above(path / "test" if path.is_dir() else path)))
    return re.findall(r"""[^\s"',\[\]]+""", " ".join(values))


def _settings_above(path: Path) -> list[str]:
    files = (folder / mark for folder in path.parents for mark in PROJECT_MARKS)
    return [file.read_text(errors="replace") for file in files if is_readable(file)]


def _every_name(tree: ast.Module) -> Iterator[str]:
    """Yield every name that the file binds. One that is named like a test file may import or generate its tests."""
    for node in ast.walk(tree):
        match node:
            case ast.alias(name="*") | ast.Name(id="globals" | "setattr" | "exec"):
                yield "test"
            case ast.ClassDef() if "Test" in " ".join(map(ast.unparse, node.bases)):
                yield "Test"
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name
            case ast.Name(ctx=ast.Store()):
                yield node.id
            case ast.alias():
                yield node.asname or node.name


def _possible_tests(tree: ast.Module) -> Iterator[str]:
    """Yield the names of the functions and methods that may be tests, in a file that is not named like a test file.

    A training script often has a `test(model, data)`. It calls that with arguments, which no file does to a test.
    """
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and (node.args or node.keywords))
    called = {call.func.id for call in calls if isinstance(call.func, ast.Name)}
    for node in _definitions(tree):
        if isinstance(node, ast.ClassDef):
            if "Test" in " ".join([node.name, *map(ast.unparse, node.bases)]):
                yield from (method.name for method in node.body if isinstance(method, _FUNCTIONS))
        elif node.name not in called or any("mark" in ast.unparse(each) for each in node.decorator_list):
            yield node.name


def _definitions(node: ast.AST) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
    """Yield the functions and classes of the module, also those under an `if` or a `try`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (*_FUNCTIONS, ast.ClassDef)):
            yield child
        elif not isinstance(child, ast.expr):
            yield from _definitions(child)
