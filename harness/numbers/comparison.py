"""Implements `compare`, which runs the kernel and its reference, checks each tensor in each run, and reports."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from triton_compat.harness import adapters, recorder
from triton_compat.harness.adapters import tracking
from triton_compat.harness.adapters.capture import watcher
from triton_compat.harness.numbers import calls, keeping, launches, naming, poison, side_effects, timing
from triton_compat.harness.numbers.checks import TensorCheck
from triton_compat.harness.numbers.reference import Reference
from triton_compat.harness.protocol import events

# These count the poisoned runs. Only a GPU has races and atomics to bring out, and the interpreter is slow.
_REPEATS_ON_GPU = 3
_FORCED_REPEATS_ON_GPU = 2


class Comparer:
    """One test's comparisons. They are counted, so that each tensor has a name of its own."""

    def __init__(self) -> None:
        self._count = 0

    @launches.referenced()
    @recorder.using_gpu("shared")
    def compare(
        self,
        kernel: Callable[..., Any],
        reference: Callable[..., Any],
        *inputs: Any,
        names: Sequence[str] | None = None,
        sequence_length: int | None = None,
    ) -> None:
        """Raise AssertionError unless `kernel(*inputs)` and its gradients are the reference's, but for rounding.

        `names` are for the outputs, and then the gradients. `sequence_length` places the error in the report's plot.
        """
        __tracebackhide__ = True
        self._count += 1
        tracking.case.is_timed = True
        suffix = f" ({self._count})" if self._count > 1 else ""
        context = {"sequence_length": None if sequence_length is None else int(sequence_length)}
        job = recorder.job
        launched_before = launches.counts.copy()

        # The first run compiles and tunes. It is not poisoned, so that no compiler traces through the poison.
        forward = calls.call(kernel, calls.fresh(inputs))
        labels = [name + suffix for name in naming.names_of(names, len(forward.outputs), reference, inputs)]
        if job and job.mode == "compile":
            forward.backward(forward.upstream(_any_gradient))()
            return
        upstream = forward.upstream(partial(calls.random_gradient, seed=job.seed if job else 0))
        first = calls.settled(forward.results(upstream))
        on_gpu = job.mode == "gpu" if job else any(tensor is not None and tensor.is_cuda for tensor in first)

        answers = Reference(reference, inputs, forward.outputs)
        plain = answers.plainly()
        checks = _checks(answers, forward, plain, upstream, labels)
        side_effects.warn(inputs, forward, plain, naming.inputs_of(reference, inputs), labels)
        repeat = partial(_repeat, kernel, inputs, upstream, checks)
        repeat(_REPEATS_ON_GPU if on_gpu else 1, None)
        with recorder.stage("check"):
            for check, tensor in zip(checks, first):
                check.read_unpoisoned(tensor)
            described = {**context, "input_digest": keeping.digest([inputs, upstream])}
        launched = launches.counts - launched_before
        for config in adapters.tuned():
            if config.kernel.name in launched:
                with adapters.forced(config):
                    repeat(_FORCED_REPEATS_ON_GPU if on_gpu else 1, config.kernel)
        _conclude(checks, described)

        if job and on_gpu:
            for measured in timing.measure(kernel, inputs, upstream, suffix):
                recorder.emit(measured)


def _any_gradient(output: torch.Tensor, position: int) -> torch.Tensor:
    return torch.ones_like(output, memory_format=torch.contiguous_format)


def _checks(
    reference: Reference,
    forward: calls.ForwardPass,
    plain: calls.ForwardPass,
    upstream: calls.Upstream,
    names: list[str],
) -> list[TensorCheck]:
    """Return a check for each output and gradient. Raise if the outputs cannot be paired, as no gradient would fit."""
    __tracebackhide__ = True
    ours, theirs = (
        [None if output is None else list(output.shape) for output in each.outputs] for each in (forward, plain)
    )
    if ours != theirs:
        position = next((position for position, (a, b) in enumerate(zip(ours, theirs)) if a != b), 0)
        recorder.emit(events.Numbers(names[position], False, {"error": None, "allowed": None}))
        with recorder.stage("check"):
            raise AssertionError(f"the kernel returns {_listed(ours)}, but the reference returns {_listed(theirs)}")
    with recorder.stage("reference"):
        return [TensorCheck(name, expected) for name, expected in zip(names, reference.expect(upstream))]


def _listed(shapes: list[list[int] | None]) -> str:
    count = "1 output of shape" if len(shapes) == 1 else f"{len(shapes)} outputs of shapes"
    return f"{count} {', '.join(map(str, shapes))}"


@watcher.trials()
def _repeat(
    kernel: Callable[..., Any],
    inputs: Sequence[Any],
    upstream: calls.Upstream,
    checks: list[TensorCheck],
    times: int,
    forced: events.KernelId | None,
) -> None:
    for _ in range(times):
        copies = calls.fresh(inputs)
        with poison.poisoned():
            results = calls.settled(calls.call(kernel, copies).results(upstream))
        with recorder.stage("check", forced):
            for check, tensor in zip(checks, results):
                check.read(tensor, forced)


def _conclude(checks: list[TensorCheck], context: dict[str, Any]) -> None:
    __tracebackhide__ = True
    with recorder.stage("check"):
        for check in checks:
            for event in check.numbers(context):
                recorder.emit(event)
        if wrong := sorted((check for check in checks if check.failures), key=lambda check: -check.failures):
            first, *others = (str(check.complaint()) for check in wrong)
            also = f". Wrong too: {', '.join(check.name for check in wrong[1:])}" if others else ""
            raise AssertionError(".\n".join([first + also, *others]))
