"""What the stand-ins know of the running case."""

from __future__ import annotations

import threading
import weakref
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
    # Counts of operations so far. A caller compares them before and after a call.
    reads: int = 0  # those that took a number or a shape from uncomputed values
    writes: int = 0  # those that changed a tensor, and launches
    not_pointwise: int = 0
    # Of looking ahead at branches.
    paths: int = 0  # how many were tried
    path: Any = None  # the `lookahead.Path`, in a fork that tries one
    unsettled: int = 0  # running statements, of which some variables are to become uncomputed
    answers: dict[object, tuple[object, bool]] = field(default_factory=dict)  # each with what was asked about
    sites: dict[object, Site] = field(default_factory=dict)


@dataclass
class Site:
    """A place in the code that asks whether an uncomputed value is true."""

    failing: bool = False  # the answer that failed a check last time, which is tried first
    guesses: int = 0
    sets_variables: bool = False  # and nothing else, as it did last time
    # For each call stack from which that answer is certain to fail, how often the place was reached.
    rounds: dict[object, int] = field(default_factory=dict)
    # The same for each from which it is certain to set only some variables, with its lines and their names.
    repeats: dict[object, tuple[int, range, set[str]]] = field(default_factory=dict)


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
    """Not while any of them may come to a kernel of the program's."""
    return not overriding or all(library.m is None for library in overriding)


def tell(limit: events.Limit) -> None:
    """Emit a limit, once a case."""
    if limit.reason not in case.told:
        case.told.add(limit.reason)
        recorder.emit(limit)
