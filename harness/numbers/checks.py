"""Checks one output or gradient, over every run of the kernel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from triton_compat.harness.numbers import figures, keeping, rule
from triton_compat.harness.numbers.reference import Expected
from triton_compat.harness.protocol import events


@dataclass
class Reading:
    """What was measured of one run's tensor."""

    measures: dict[str, Any]
    complaint: str | None  # why it is outside tolerance


class TensorCheck:
    """The check of one tensor. Its first value is the one that is kept for drift, and that noise is measured from."""

    def __init__(self, name: str, expected: Expected | None) -> None:
        self.name = name
        self._expected = expected
        self._first: torch.Tensor | None = None
        self._judge: rule.Tolerance | rule.Equality | None = None
        self._noise = 0.0
        self._known: list[tuple[torch.Tensor, Reading]] = []  # the first and the latest, which most runs repeat exactly
        self._readings: dict[str, tuple[events.KernelId | None, list[Reading]]] = {}  # by the forced configuration

    def read(self, tensor: torch.Tensor | None, forced: events.KernelId | None = None) -> None:
        if reading := self._reading(tensor):
            self._readings.setdefault(repr(forced), (forced, []))[1].append(reading)

    def read_unpoisoned(self, tensor: torch.Tensor | None) -> None:
        """Read the run without poison. It cannot excuse an unwritten element, which may have been right by chance."""
        reading = self._reading(tensor)
        _, others = self._readings.get(repr(None), (None, []))
        poison_showed = any(other.measures.get("nans") or other.measures.get("unwritten") for other in others)
        if reading and (reading.complaint or not poison_showed):
            self._readings.setdefault(repr(None), (None, []))[1].append(reading)

    def numbers(self, context: dict[str, Any]) -> Iterator[events.Numbers]:
        """Yield an event for each configuration, and a second one where its repeats disagreed."""
        for forced, readings in self._readings.values():
            right = [reading for reading in readings if not reading.complaint]
            wrong = [reading for reading in readings if reading.complaint]
            for reading in wrong[:1] + right[:1]:
                event = events.Numbers(self.name, not reading.complaint, {**reading.measures, **context}, None, forced)
                if forced is None and reading is readings[0] and self._first is not None and self._expected:
                    event.measures.update(noise=self._noise, digest=keeping.digest(self._first))
                    event.saved = keeping.save(self._first, self._expected.exact)
                yield event

    @property
    def failures(self) -> int:
        """Return the number of configurations with which the tensor was wrong, the autotuner's own choice included."""
        return sum(any(run.complaint for run in runs) for _, runs in self._readings.values())

    def complaint(self) -> str | None:
        """Say what was wrong first, and with how many of the forced configurations."""
        failing = [(forced, runs) for forced, runs in self._readings.values() if any(run.complaint for run in runs)]
        if not failing:
            return None
        forced, runs = failing[0]
        wrong = [run.complaint for run in runs if run.complaint]
        where = f" with {_described(forced)}" if forced else ""
        when = f" in {len(wrong)} of {len(runs)} runs" if len(wrong) < len(runs) else ""
        bad = sum(forced is not None for forced, _ in failing)
        tried = sum(forced is not None for forced, _ in self._readings.values())
        configurations = f" (wrong with {bad} of {tried} forced configurations)" if tried else ""
        return f"{self.name}{where}{when} {wrong[0]}{configurations}"

    def _reading(self, tensor: torch.Tensor | None) -> Reading | None:
        if self._expected is None:
            if tensor is None or not tensor.any():
                return None
            return _mismatch("is not zero, but the reference gives none")
        exact = self._expected.exact
        if tensor is None:
            return _mismatch("is missing, but the reference gives one") if exact.any() else None
        if tensor.shape != exact.shape:
            return _mismatch(f"has the shape {list(tensor.shape)}, but the reference's has {list(exact.shape)}")
        tensor = tensor.to(exact.device)
        for known, reading in reversed(self._known):
            if keeping.same_bits(tensor, known):
                return reading
        if self._first is None or self._judge is None:
            self._first, self._judge = tensor, rule.judge_for(self._expected, tensor.dtype)
        within, measures = self._judge.measure(tensor)
        if within:
            self._noise = max(self._noise, figures.distance(tensor, self._first))
        reading = Reading(measures, None if within else _complaint(measures, tensor, exact))
        self._known[1:] = [(tensor, reading)]
        return reading


def _described(kernel: events.KernelId) -> str:
    return f"{kernel.name}({', '.join(f'{key}={value}' for key, value in kernel.config.items())})"


def _mismatch(complaint: str) -> Reading:
    return Reading({"error": None, "allowed": None}, complaint)


def _complaint(measures: dict[str, Any], tensor: torch.Tensor, exact: torch.Tensor) -> str:
    count, index = tensor.numel(), tuple(measures["worst_index"])
    if measures["unwritten"]:
        what = f"has {measures['unwritten']} of {count} elements left unwritten"
    elif measures["error"] is None:
        what = f"is not finite where the reference is, or the reverse ({measures['nans']} NaN, {measures['infs']} Inf)"
    else:
        share = measures["share_outside"]
        spread = (
            f"{_two_digits(100 * share)}% of the elements are far off" if share else "many elements are a little off"
        )
        times = measures["allowed"] and _two_digits(measures["error"] / measures["allowed"])
        what = f"is outside tolerance: {spread}" + (
            f", and the error is {times} times what rounding explains" if times else ""
        )
    return f"{what}; at {list(index)} it is {_element(tensor[index])}, and the reference {_element(exact[index])}"


def _element(value: torch.Tensor) -> str:
    return f"{value.item():.6g}" if value.is_floating_point() else str(int(value))


def _two_digits(number: float) -> str:
    return f"{float(f'{number:.2g}'):,.12g}"
