"""Finds the root message, the cause and the group of a failure, from what it left behind."""

from triton_compat.core.causes.diagnosis import diagnose
from triton_compat.core.causes.evidence import Evidence
from triton_compat.core.causes.location import kernel_lines, pointed_at
from triton_compat.core.causes.table import CAUSES, Cause, advice_after, advice_for

__all__ = ["CAUSES", "Cause", "Evidence", "advice_after", "advice_for", "diagnose", "kernel_lines", "pointed_at"]
