"""Holds what is known of `torch.compile` in the running case."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

from triton_compat.harness import recorder
from triton_compat.harness.protocol import events


@dataclass
class CompileState:
    told: list[events.Limit] = field(default_factory=list)
    launched: set[Any] = field(default_factory=set)  # Inductor's kernel objects
    wanted_inductor: bool = False  # a function that is compiled for it was called
    reached_inductor: bool = False
    undo: ExitStack = field(default_factory=ExitStack)  # what Inductor has changed in the process


case: CompileState | None = None


def tell(kind: Literal["partial", "untested", "note"], reason: str) -> None:
    """Emit a limit, once a case."""
    limit = events.Limit(kind, reason)
    if case is not None and limit not in case.told:
        case.told.append(limit)
        recorder.emit(limit)
