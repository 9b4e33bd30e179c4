"""`compare`: run the kernel, ask the reference, judge each tensor, and tell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from triton_compat.harness import events, recorder
from triton_compat.harness.numbers import calls, poison, rule
from triton_compat.harness.numbers.reference import Reference


class Comparer:
    def compare(
        self,
        kernel: Callable[..., Any],
        reference: Callable[..., Any],
        *inputs: Any,
        names: Sequence[str] | None = None,
        sequence_length: int | None = None,
    ) -> None:
        if recorder.job and recorder.job.mode == "compile":
            forward = calls.call(kernel, calls.fresh(inputs))
            forward.gradients(forward.upstream(lambda output, _: torch.ones(output.shape, dtype=output.dtype)))
            return
        with poison.poisoned():
            forward = calls.call(kernel, calls.fresh(inputs))
            upstream = forward.upstream(partial(calls.random_gradient, seed=0))
            results = forward.results(upstream)
        wrong = []
        for position, (tensor, expected) in enumerate(zip(results, Reference(reference, inputs).expect(upstream))):
            if tensor is not None and expected is not None:
                within, measures = rule.judge_for(expected, tensor.dtype).measure(tensor)
                recorder.emit(events.Numbers(f"result {position}", within, measures))
                if not within:
                    wrong.append((position, measures))
        assert not wrong, wrong
