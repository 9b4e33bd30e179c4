"""Holds what is known of `torch.compile` in the running case."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

from triton_compat.harness.adapters import tracking


@dataclass
class CompileState:
    launched: set[Any] = field(default_factory=set)  # Inductor's kernel objects
    wanted_inductor: bool = False  # a function that is compiled for it was called
    reached_inductor: bool = False
    undo: ExitStack = field(default_factory=ExitStack)  # what Inductor has changed in the process


case: CompileState | None = None


def tell(kind: Literal["partial", "untested", "note"], reason: str) -> None:
    """Emit a limit once, if a case is running."""
    if case is not None:
        tracking.limit(kind, reason)
