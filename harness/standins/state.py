"""Holds what the stand-ins know of the running case and thread."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from triton_compat.harness import recorder
from triton_compat.harness.protocol import events


@dataclass
class CaseState:
    told: set[str] = field(default_factory=set)  # the reasons of the limits that were emitted
    used_a_card: bool = False  # it has put a tensor on the GPU
    guessed: bool = False  # a made-up value has chosen what the test does
    is_capturing: bool = False  # a CUDA graph
    saved: set[str] = field(default_factory=set)  # the dtype and shape of each uncomputed tensor that was saved
    # These count the operations so far. A caller compares them before and after a call.
    reads: int = 0  # those that took a number or a shape from uncomputed values
    writes: int = 0  # those that changed a tensor, and launches
    not_pointwise: int = 0
    # The rest serves to try both answers at a branch.
    paths: int = 0  # how many were tried
    path: Any = None  # the `lookahead.TriedPath`, in a fork that tries one
    unsettled: int = 0  # running statements, of which some variables are to become uncomputed
    answers: dict[object, tuple[object, bool]] = field(default_factory=dict)  # each with what was asked about
    sites: dict[object, Site] = field(default_factory=dict)


@dataclass
class Site:
    """This is a place in the code that asks whether an uncomputed value is true."""

    failing: bool = False  # the answer that failed a check last time, which is tried first
    guesses: int = 0
    sets_variables: bool = False  # and nothing else, as it did last time
    shortcuts: dict[object, Shortcut] = field(default_factory=dict)  # by call stack


@dataclass
class Shortcut:
    """This is what came of trying a branch. Nothing else had a say in it, so it holds in later rounds too."""

    rounds: int  # how often the branch has been reached
    answer: bool | None = None  # the one that does not fail a check
    lines: range = range(0)  # if there is none, those of a statement that only assigns to variables
    names: Collection[str] = ()  # of those variables


class ThreadState(threading.local):
    is_suspended = False  # our modes are kept off
    in_a_function = False  # a call of a torch function is running
    on_host = False  # that function makes its results on the host
    is_drawing = False  # it has the GPU's random numbers
    overrides: tuple[object, ...] = ()  # the running kernels that the program has put in the place of torch's own


case = CaseState()
thread = ThreadState()
following = False  # whether uncomputed values are followed, as in compile mode
overriding: weakref.WeakSet[Any] = weakref.WeakSet()  # each `Library` with a CUDA kernel for one of torch's operators


def may_skip_operations() -> bool:
    """Tell whether arithmetic may be skipped. It may not while an operator can lead to a kernel of the program's."""
    return not overriding or all(library.m is None for library in overriding)


def tell(kind: Any, reason: str, lasting: bool = False) -> None:
    """Emit a limit, once a case."""
    if reason not in case.told:
        case.told.add(reason)
        recorder.emit(events.Limit(kind, reason, lasting=lasting))
