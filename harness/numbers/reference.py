"""Gets from the reference the answer in float64, and how far rounding takes the reference itself from it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from triton_compat.harness import recorder
from triton_compat.harness.numbers import calls, precision
from triton_compat.harness.numbers.calls import Tensors

# One run loses next to nothing in some elements, by luck. Runs on inputs that round otherwise show what each can lose.
_RUNS = 5


class ReferenceFailed(Exception):
    """The reference raised. That is the test's error, and says nothing of the kernel."""


@dataclass
class Expected:
    exact: torch.Tensor  # from the run in float64
    plain: torch.Tensor  # from the run in the inputs' own dtypes
    loss: torch.Tensor  # for each element, the RMS of the difference between those two
    sensitivity: torch.Tensor  # how far one more rounding of the inputs moves it, if there are matrix products
    product_epsilon: float  # the precision of those products; 0 if there are none
    in_float32: bool  # the kernel takes and returns nothing narrower
    is_gradient: bool


class Reference:
    def __init__(self, function: Callable[..., Any], inputs: Sequence[Any], returned: Sequence[Any]) -> None:
        """Take the kernel's precision from the narrowest tensor that it takes or has `returned`."""
        self._function = function
        self._inputs = inputs
        floats = [each for each in (*inputs, *returned) if isinstance(each, torch.Tensor) and each.is_floating_point()]
        self._epsilon = max((torch.finfo(value.dtype).eps for value in floats), default=0.0)
        self._like_a_kernel = precision.LikeAKernel(self._epsilon)

    def plainly(self) -> calls.ForwardPass:
        """Run the reference's forward pass as the test wrote it."""
        with _blamed():
            return calls.call(self._function, calls.fresh(self._inputs))

    def expect(self, upstream: calls.Upstream) -> list[Expected | None]:
        """Return what is expected of each output, and then of each gradient."""
        exact, plain = map(calls.settled, self._both_ways(upstream, 0))
        epsilon = self._like_a_kernel.epsilon if self._like_a_kernel.used else 0.0
        losses = _rms_differences(self._both_ways(upstream, run) if run else (exact, plain) for run in range(_RUNS))
        sensitivities = losses
        if epsilon:
            shakes = (partial(_shaken, run=run, epsilon=epsilon) for run in range(_RUNS))
            sensitivities = _rms_differences((exact, self._exactly(self._inputs, upstream, each)) for each in shakes)
            _allow_for_vanishing(exact[len(upstream) :], losses[len(upstream) :], epsilon)
        traits = (epsilon, self._epsilon < precision.TF32_EPSILON)
        return [
            None if any(part is None for part in parts) else Expected(*parts, *traits, position >= len(upstream))
            for position, parts in enumerate(zip(exact, plain, losses, sensitivities))
        ]

    def _both_ways(self, upstream: calls.Upstream, nudges: int) -> tuple[Tensors, Tensors]:
        nudge = partial(_nudged, steps=nudges) if nudges else None
        inputs, upstream = calls.fresh(self._inputs, nudge), calls.fresh(upstream, nudge)
        return self._exactly(inputs, upstream, _widened), self._run(self._like_a_kernel, inputs, upstream)

    def _exactly(self, inputs: Sequence[Any], upstream: calls.Upstream, widen: Callable[..., Any]) -> Tensors:
        return self._run(precision.in_float64(), calls.fresh(inputs, widen), calls.fresh(upstream, widen))

    def _run(self, mode: AbstractContextManager[Any], inputs: Sequence[Any], upstream: calls.Upstream) -> Tensors:
        with _blamed():
            with mode:
                forward = calls.call(self._function, inputs)
            return forward.results(upstream)


@contextmanager
def _blamed() -> Iterator[None]:
    """Blame the reference for a failure. Each run is a stage, so that another worker can have the GPU between runs."""
    try:
        with recorder.stage("reference"):
            yield
    except Exception as error:
        raise ReferenceFailed("the reference raised; it must run in the inputs' dtypes and in float64") from error


def _rms_differences(pairs: Iterable[tuple[Tensors, Tensors]]) -> Tensors:
    """Return each element's RMS difference over the runs, leaving out a run that gave a tensor another shape."""
    totals: dict[int, torch.Tensor] = {}
    for firsts, seconds in pairs:
        for position, (first, second) in enumerate(zip(firsts, seconds)):
            if first is not None and second is not None:
                total = totals.setdefault(position, torch.zeros_like(first, dtype=torch.float64))
                if total.shape == first.shape == second.shape:
                    total += (first.double() - second.double()).square().nan_to_num(0.0, 0.0, 0.0)
    return [(totals[position] / _RUNS).sqrt() if position in totals else None for position in range(len(firsts))]


def _allow_for_vanishing(gradients: Tensors, losses: Tensors, epsilon: float) -> None:
    """Allow a gradient that cancels wholly, as a query's does with one key, a rounding of the largest other one."""
    sizes = [0.0 if each is None else float(each.square().mean().nan_to_num(0.0, 0.0)) ** 0.5 for each in gradients]
    for size, loss in zip(sizes, losses):
        if loss is not None and size <= 1e-12 * max(sizes):
            loss.clamp_(min=epsilon * max(sizes))


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _nudged(tensor: torch.Tensor, steps: int) -> torch.Tensor:
    """Move values a few last places towards zero. That keeps signs, order and domains, and changes each rounding."""
    if tensor.is_complex() or tensor.element_size() == 1:
        return tensor
    step = max(torch.finfo(tensor.dtype).eps, precision.TF32_EPSILON / _RUNS)
    return _scaled(tensor.double(), 1 - 0.77 * steps * step).to(tensor.dtype)


def _shaken(tensor: torch.Tensor, run: int, epsilon: float) -> torch.Tensor:
    """Widen values and move them by about one rounding. The noise is a hash of the value, so equal ones stay equal."""
    wide = _widened(tensor)
    if wide.is_complex():
        return wide
    noise = torch.sin(wide.abs().log() * (1e5 + 7919 * run))
    return _scaled(wide, 1 + 0.3 * epsilon * noise)


def _scaled(tensor: torch.Tensor, factor: Any) -> torch.Tensor:
    """Multiply all but the whole numbers, which may be flags or indices."""
    return torch.where(tensor == tensor.round(), tensor, tensor * factor)
