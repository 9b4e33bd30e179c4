"""The check of one output or gradient, over every run of the kernel."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from triton_compat.harness import events
from triton_compat.harness.numbers import figures, keeping, rule
from triton_compat.harness.numbers.reference import Expected


@dataclass
class Reading:
    """How one run's tensor fared."""

    measures: dict[str, Any]
    complaint: str | None  # why it is outside tolerance


class Check:
    """The first tensor that it reads is the one that is kept for drift, and that noise is measured from."""

    def __init__(self, name: str, expected: Expected | None) -> None:
        self.name = name
        self._expected = expected
        self._first: torch.Tensor | None = None
        self._judge: rule.Tolerance | rule.Equality | None = None
        self._noise = 0.0
        self.readings: dict[str, tuple[events.KernelId | None, list[Reading]]] = {}  # by the forced configuration

    def read(self, tensor: torch.Tensor | None, forced: events.KernelId | None = None) -> None:
        if reading := self._reading(tensor):
            self.readings.setdefault(repr(forced), (forced, []))[1].append(reading)

    def read_unpoisoned(self, tensor: torch.Tensor | None) -> None:
        """Memory that nothing wrote may hold the right answer by chance, so this cannot speak against the poison."""
        reading = self._reading(tensor)
        _, others = self.readings.get(repr(None), (None, []))
        poison_showed = any(other.measures.get("nans") or other.measures.get("unwritten") for other in others)
        if reading and (reading.complaint or not poison_showed):
            self.readings.setdefault(repr(None), (None, []))[1].append(reading)

    def report(self, context: dict[str, Any]) -> tuple[list[events.Numbers], list[str]]:
        """An event for each configuration, and a second where repeats disagreed; and what was wrong."""
        numbers, complaints = [], []
        for forced, readings in self.readings.values():
            right = [reading for reading in readings if not reading.complaint]
            wrong = [reading for reading in readings if reading.complaint]
            for reading in wrong[:1] + right[:1]:
                event = events.Numbers(self.name, not reading.complaint, {**reading.measures, **context}, None, forced)
                if forced is None and reading is readings[0] and self._first is not None and self._expected:
                    event.measures.update(noise=self._noise, digest=keeping.digest(self._first))
                    event.saved = keeping.save(self._first, self._expected.exact)
                numbers.append(event)
            if wrong:
                config = ", ".join(f"{key}={value}" for key, value in forced.config.items()) if forced else ""
                where = f" with {forced.name}({config})" if forced else ""
                when = f" in {len(wrong)} of {len(readings)} runs" if right else ""
                complaints.append(f"{self.name}{where}{when} {wrong[0].complaint}")
        return numbers, complaints

    def _reading(self, tensor: torch.Tensor | None) -> Reading | None:
        if self._expected is None:
            if tensor is None or not tensor.any():
                return None
            return mismatch("is not zero, but the reference gives none")
        exact = self._expected.exact
        if tensor is None:
            return mismatch("is missing, but the reference gives one") if exact.any() else None
        if tensor.shape != exact.shape:
            return mismatch(f"has the shape {list(tensor.shape)}, but the reference's has {list(exact.shape)}")
        tensor = tensor.to(exact.device)
        if self._first is None or self._judge is None:
            self._first, self._judge = tensor, rule.judge_for(self._expected, tensor.dtype)
        within, measures = self._judge.measure(tensor)
        if within:
            self._noise = max(self._noise, figures.distance(tensor, self._first))
        return Reading(measures, None if within else _complaint(measures, tensor, exact))


def mismatch(complaint: str) -> Reading:
    return Reading({"error": None, "allowed": None}, complaint)


def _complaint(measures: dict[str, Any], tensor: torch.Tensor, exact: torch.Tensor) -> str:
    count, index = tensor.numel(), tuple(measures["worst_index"])
    if measures["unwritten"]:
        what = f"has {measures['unwritten']} of {count} elements left unwritten"
    elif measures["error"] is None:
        what = f"is not finite where the reference is, or the reverse ({measures['nans']} NaN, {measures['infs']} Inf)"
    else:
        outside = round(measures["share_outside"] * count)
        what = f"is outside tolerance: its error is {measures['error']:.2g}, and {measures['allowed']:.2g} is allowed; "
        what += f"{outside} of {count} elements are far off" if outside else "the excess is spread over many elements"
    return f"{what}; at {list(index)} it is {tensor[index].item():.6g}, and the reference {exact[index].item():.6g}"
