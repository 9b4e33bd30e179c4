"""Lets a test go on past a check on values that were never computed. Any other check fails as it would on a GPU."""

from __future__ import annotations

import builtins
import types
from typing import Any

import pytest
import torch
from torch.testing._comparison import TensorLikePair

from triton_compat.harness.standins import guesses, rewriting, syntax
from triton_compat.harness.standins.marks import uncomputed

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
        on_values = known.latest > self._count or self._place in known.checks
        if not on_values or "(shapes " in str(error):  # NumPy's words for a mismatch in shape
            known.lines.discard(traceback.tb_lineno)
            return False
        excused += 1
        return True

    def _is_the_check(self, error: BaseException, deeper: types.TracebackType | None) -> bool:
        """And not something that went wrong while its arguments were worked out."""
        if deeper is None:
            return self._raises or isinstance(error, AssertionError)
        by_a_check = isinstance(error, AssertionError) and syntax.names_a_check(deeper.tb_frame.f_code.co_name)
        return by_a_check or isinstance(error, pytest.fail.Exception)


def install() -> None:
    vars(builtins)[rewriting.GUARD] = _Guard
    TensorLikePair._compare_values = _unless_uncomputed(TensorLikePair._compare_values)
    rewriting.install()


def _unless_uncomputed(compare_values: Any) -> Any:
    """`torch.testing.assert_close` still compares shapes, dtypes and strides, which it does first."""

    def compare(pair: Any, actual: torch.Tensor, expected: torch.Tensor) -> None:
        global excused
        if actual in uncomputed or expected in uncomputed:
            excused += 1
        else:
            compare_values(pair, actual, expected)

    return compare
