"""Has a test's own `assert_close` and `allclose` record their margin and a sample of their tensors.

The test's own check decides its verdict. What is recorded here tells which launches the test has checked. It also gives
drift where no launch can be compared: between runs that are merged later, and against a baseline's old kernel.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from triton_compat.harness import recorder
from triton_compat.harness.numbers import figures, keeping, launches
from triton_compat.harness.protocol import events

_MOST_CHECKS = 8  # are recorded in a case, and then as many more that fail, since a loop may check without end
_MOST_ELEMENTS = 2**25  # the figures take several copies in float64, which the test has not left room for

# These are the rtol and atol that `torch.testing.assert_close` documents.
_DEFAULTS = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}


@dataclass
class _Counts:
    checks: int = 0
    recorded: int = 0


_counts: _Counts | None = None


def install() -> None:
    torch.testing.assert_close = _recording_assert_close(torch.testing.assert_close)
    torch.allclose = _recording_allclose(torch.allclose)


@contextmanager
def recording() -> Iterator[None]:
    global _counts
    _counts = _Counts()
    try:
        yield
    finally:
        _counts = None


def _recording_assert_close(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def assert_close(actual: Any, expected: Any, **options: Any) -> None:
        __tracebackhide__ = True
        tolerance = None if options.get("rtol") is None else (options["rtol"], options.get("atol"))
        try:
            original(actual, expected, **options)
        except AssertionError:
            _record("assert_close", actual, expected, tolerance, held=False)
            raise
        _record("assert_close", actual, expected, tolerance, held=True)

    return assert_close


def _recording_allclose(original: Callable[..., bool]) -> Callable[..., bool]:
    @functools.wraps(original)
    def allclose(input: Any, other: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
        held = original(input, other, rtol, atol, equal_nan)
        _record("allclose", input, other, (rtol, atol), held)
        return held

    return allclose


def _record(kind: str, first: Any, second: Any, tolerance: tuple[Any, Any] | None, held: bool) -> None:
    if _counts is None:
        return
    if isinstance(first, (list, tuple)) and isinstance(second, (list, tuple)) and held:
        for pair in zip(first, second):
            _record(kind, pair[0], pair[1], tolerance, held)
    if not (_is_plain(first) and _is_plain(second) and first.shape == second.shape):
        return
    if held and (covered := launches.writers(first) ^ launches.writers(second)):
        recorder.emit(events.Covered(sorted(covered)))
    if recorder.job is None or recorder.job.mode != "gpu":
        return
    _counts.checks += 1
    if _counts.recorded >= _MOST_CHECKS * (1 if held else 2):
        return
    _counts.recorded += 1
    name = f"{kind} {_counts.checks}"
    if first.numel() > _MOST_ELEMENTS:
        recorder.emit(events.Limit("note", f"{name} is too large to be recorded for drift"))
        return
    rtol, atol = tolerance or _DEFAULTS[torch.promote_types(first.dtype, second.dtype)]
    first, second = first.detach(), second.detach().to(first.device)
    allowed = atol + rtol * second.double().abs().nan_to_num(0.0, 0.0)
    # Tests pass the two in either order. Taking the wrong one for the kernel's can hide drift, but not invent it.
    tensor, reference = (second, first) if launches.wrote(second) and not launches.wrote(first) else (first, second)
    measures = _margin(tensor, reference, allowed)
    # The inputs are not known here. A reference with the same bytes is as good a sign that they were the same.
    measures.update(digest=keeping.digest(tensor), input_digest=keeping.digest(reference))
    recorder.emit(events.Numbers(name, held, measures, keeping.save(tensor, reference)))


def _is_plain(value: Any) -> bool:
    ordinary = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    return ordinary and value.dtype in _DEFAULTS and not (value.is_meta or value.is_nested) and value.numel() > 0


def _margin(tensor: torch.Tensor, reference: torch.Tensor, allowed: torch.Tensor) -> dict[str, Any]:
    """Measure the errors. `error` and `allowed` are absolute, at the element that comes nearest to failing."""
    values, exact = tensor.double(), reference.double()
    same = (values == exact) | (values.isnan() & exact.isnan())
    error = (values - exact).abs().nan_to_num(math.inf, math.inf).masked_fill(same, 0.0)
    used = (error / allowed).masked_fill(same, 0.0)
    worst = int(used.argmax())
    return {
        **figures.of_errors(tensor, exact.nan_to_num(0.0, 0.0, 0.0), error, used, used > 1),
        "error": figures.finite(float(error.reshape(-1)[worst])),
        "allowed": figures.finite(float(allowed.reshape(-1)[worst])),
    }
