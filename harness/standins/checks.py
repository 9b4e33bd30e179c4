"""Lets a test go on past a check on values that were never computed. Any other check fails as it would on a GPU."""

from __future__ import annotations

import ast
import builtins
import functools
import os
import types
from importlib.machinery import SourceFileLoader
from typing import Any

import pytest
import torch
from _pytest.assertion import rewrite

from triton_compat.harness.standins import guesses, syntax
from triton_compat.harness.standins.marks import replace_tensors, tensors_in, uncomputed

_GUARD = "__triton_compat_check__"
_LEFT_ALONE = {"torch", "torchgen", "functorch", "triton", "triton_compat", "numpy", "sympy", "_pytest", "pluggy"}
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep

excused = 0  # how many checks were passed over


class _Guard:
    """Surrounds one check while it runs."""

    def __init__(self, line: int, column: int, raises: bool) -> None:
        self._place = (line, column)
        self._raises = raises

    def __enter__(self) -> None:
        self._count = guesses.count

    def __exit__(self, kind: object, error: BaseException | None, traceback: types.TracebackType | None) -> bool:
        global excused
        if error is None or traceback is None or not self._is_the_check(error, traceback.tb_next):
            return False
        known = guesses.of(traceback.tb_frame)
        if known.latest <= self._count and self._place not in known.checks:
            known.lines.discard(traceback.tb_lineno)
            return False
        excused += 1
        return True

    def _is_the_check(self, error: BaseException, deeper: types.TracebackType | None) -> bool:
        """And not something that went wrong while its arguments were worked out."""
        if deeper is None:
            return self._raises or isinstance(error, AssertionError)
        by_a_check = isinstance(error, AssertionError) and syntax.names_a_check(deeper.tb_frame.f_code.co_name)
        return isinstance(error, pytest.fail.Exception) or (by_a_check and "(shapes " not in str(error))  # NumPy's


def guard_checks(node: ast.AST) -> None:
    """Put each check inside a `with` of `_Guard`. Kernels, which Triton reads from source, stay as they are."""
    for _, block in ast.iter_fields(node):
        if isinstance(block, list) and block and isinstance(block[0], (ast.stmt, ast.excepthandler)):
            for child in block:
                if not any("jit" in ast.dump(decorator) for decorator in getattr(child, "decorator_list", ())):
                    guard_checks(child)
            block[:] = [guarded for child in block for guarded in _guarded(child)]


def _guarded(statement: Any) -> list[ast.AST]:
    if not syntax.is_check(statement):
        return [statement]
    guarded: list[ast.AST] = []
    for part in syntax.parts(statement):
        check = ast.copy_location(ast.Assert(part, statement.msg), part) if isinstance(part, ast.expr) else part
        arguments: list[Any] = [*syntax.place(part), isinstance(part, ast.Raise)]
        guard = ast.Call(ast.Name(_GUARD, ast.Load()), [ast.Constant(value) for value in arguments], [])
        for node in ast.walk(guard):
            ast.copy_location(node, check)
        guarded.append(ast.copy_location(ast.With([ast.withitem(guard)], [check]), check))
    return guarded


def install() -> None:
    """Rewritten code is never written to `__pycache__`, where a plain pytest would find it."""
    vars(builtins)[_GUARD] = _Guard
    torch.testing.assert_close = _without_values(torch.testing.assert_close)
    rewrite_asserts, get_code = rewrite.rewrite_asserts, SourceFileLoader.get_code

    def guard_then_rewrite(tree: ast.Module, *args: Any, **kwargs: Any) -> None:
        guard_checks(tree)
        rewrite_asserts(tree, *args, **kwargs)

    def get_guarded_code(loader: SourceFileLoader, fullname: str) -> types.CodeType | None:
        source = _source_with_checks(loader, fullname)
        if source is None:
            return get_code(loader, fullname)
        tree = ast.parse(source, loader.path)
        guard_checks(tree)
        return compile(tree, loader.path, "exec", dont_inherit=True)

    vars(rewrite).update(
        rewrite_asserts=guard_then_rewrite, _read_pyc=lambda *args: None, _write_pyc=lambda *args: False
    )
    SourceFileLoader.get_code = get_guarded_code  # type: ignore[method-assign, assignment]


def _source_with_checks(loader: SourceFileLoader, name: str) -> bytes | None:
    """Rewriting costs a compile in each worker, so an installed module needs both a check and a use of torch."""
    installed = "-packages" + os.sep in loader.path
    if name.partition(".")[0] in _LEFT_ALONE or (loader.path.startswith(_STANDARD_LIBRARY) and not installed):
        return None
    source = loader.get_data(loader.path)
    if installed:
        return source if b"torch" in source and (b"assert" in source or b"AssertionError" in source) else None
    return source if any(word in source for word in (b"assert", b"raise ", b"fail(")) else None


def _without_values(assert_close: Any) -> Any:
    """On the meta device, torch compares everything but the values."""

    def meta(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    @functools.wraps(assert_close)
    def compare(actual: Any, expected: Any, *args: Any, **kwargs: Any) -> None:
        global excused
        if any(tensor in uncomputed for tensor in tensors_in([actual, expected])):
            actual, expected = replace_tensors([actual, expected], meta)
            excused += 1
        assert_close(actual, expected, *args, **kwargs)

    return compare
