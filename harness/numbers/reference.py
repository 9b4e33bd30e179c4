"""What the reference says: the answer in float64, and how far rounding takes the reference itself from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from triton_compat.harness.numbers import calls, precision

# One run loses next to nothing in some elements, by luck. Runs on inputs that round otherwise show what each can lose.
_RUNS = 6


class ReferenceFailed(Exception):
    """The reference raised. That is the test's error, and says nothing of the kernel."""


@dataclass
class Expected:
    exact: torch.Tensor  # from the run in float64
    plain: torch.Tensor  # from the run in the inputs' own dtypes
    squared_loss: torch.Tensor  # for each element, the mean square of the difference between the two
    product_epsilon: float  # the precision of its matrix products; 0 if it has none
    is_gradient: bool


class Reference:
    def __init__(self, function: Callable[..., Any], inputs: Sequence[Any]) -> None:
        self._function = function
        self._inputs = inputs
        floats = [value for value in inputs if isinstance(value, torch.Tensor) and value.is_floating_point()]
        self._epsilon = max((torch.finfo(value.dtype).eps for value in floats), default=0.0)

    def output_shapes(self) -> list[list[int] | None]:
        outputs = self._guarded(lambda: calls.call(self._function, calls.fresh(self._inputs)).outputs)
        return [None if output is None else list(output.shape) for output in outputs]

    def expect(self, upstream: calls.Upstream) -> list[Expected | None]:
        """For each output, then each gradient."""
        cores = precision.TensorCores(self._epsilon)
        first = self._run_both(self._inputs, upstream, cores)
        losses = [None if pair is None else _squared_loss(*pair) for pair in first]
        for run in range(1, _RUNS):
            nudge = partial(_nudged, run=run)
            again = self._run_both(calls.fresh(self._inputs, nudge), calls.fresh(upstream, nudge), cores)
            for loss, pair in zip(losses, again):
                if loss is not None and pair is not None and pair[0].shape == loss.shape:
                    loss += _squared_loss(*pair)
        return [
            None
            if pair is None or loss is None
            else Expected(*pair, loss / _RUNS, cores.epsilon if cores.used else 0.0, position >= len(upstream))
            for position, (pair, loss) in enumerate(zip(first, losses))
        ]

    def _run_both(
        self, inputs: Sequence[Any], upstream: calls.Upstream, cores: precision.TensorCores
    ) -> list[tuple[torch.Tensor, torch.Tensor] | None]:
        def run(mode: Any, copies: Sequence[Any]) -> list[torch.Tensor | None]:
            with mode:
                forward = calls.call(self._function, copies)
            return forward.results(upstream)

        exact = self._guarded(lambda: run(precision.in_float64(), calls.fresh(inputs, _widened)))
        plain = self._guarded(lambda: run(cores, calls.fresh(inputs)))
        return [None if a is None or b is None else (a, b) for a, b in zip(exact, plain)]

    @staticmethod
    def _guarded(action: Callable[[], Any]) -> Any:
        try:
            return action()
        except Exception as error:
            raise ReferenceFailed("the reference raised; it must run in the inputs' dtypes and in float64") from error


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _nudged(tensor: torch.Tensor, run: int) -> torch.Tensor:
    """A few steps nearer to zero, which keeps signs, order and domains. Whole numbers, maybe flags, stay."""
    if tensor.is_complex() or tensor.element_size() == 1:
        return tensor
    step = max(torch.finfo(tensor.dtype).eps, precision.TF32_EPSILON / _RUNS)
    wide = tensor.double()
    return torch.where(wide == wide.round(), wide, wide * (1 - 0.77 * run * step)).to(tensor.dtype)


def _squared_loss(exact: torch.Tensor, plain: torch.Tensor) -> torch.Tensor:
    return (plain.double() - exact.double()).square().nan_to_num(0.0, 0.0, 0.0)
