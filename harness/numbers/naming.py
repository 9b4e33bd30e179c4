"""Names the tensors of a comparison. Drift matches them by name, so a name must not depend on the release."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from triton_compat.harness.numbers import calls


def names_of(
    given: Sequence[str] | None, outputs: int, reference: Callable[..., Any], inputs: Sequence[Any]
) -> list[str]:
    """Return names for the outputs and then the gradients. `given` names the first of them, or all."""
    names = ["out"] if outputs == 1 else [f"out {position}" for position in range(outputs)]
    names += [
        f"grad {name}" for name, value in zip(inputs_of(reference, inputs), inputs) if calls.needs_gradient(value)
    ]
    chosen = [given] if isinstance(given, str) else [str(name) for name in given or ()]
    if len(chosen) > len(names):
        raise ValueError(f"compare got {len(chosen)} names for {len(names)} outputs and gradients")
    names[: len(chosen)] = chosen
    if len(set(names)) < len(names):
        raise ValueError(f"compare needs names that differ: {names}")
    return names


def inputs_of(reference: Callable[..., Any], inputs: Sequence[Any]) -> list[str]:
    """Name the inputs after the reference's parameters, or else by position."""
    parameters = _parameters(reference)
    return [parameters[position] if position < len(parameters) else str(position) for position in range(len(inputs))]


def _parameters(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # torch's own functions have no signature
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
