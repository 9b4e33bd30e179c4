"""A launch as its examiner sees it, whether Triton's runtime, its interpreter or Inductor makes it."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from triton_compat.harness.adapters import sources, tracking
from triton_compat.harness.adapters.identity import Call
from triton_compat.harness.protocol import events, launches

BAND = 1 << 16  # how many bytes before and after a tensor are watched for stores

Move = Callable[[Any], Any]  # an argument, with copies in the place of its tensors
Runner = Callable[[Move], None]


@dataclass
class Effects:
    """What a kernel does with its arguments. A set of names is None if it could hold any of them."""

    written: set[str] | None = None
    read: set[str] | None = None
    loaded: set[str] | None = None  # read, and not just by an atomic update
    rounding: float = 0.0  # of the narrowest type that it computes in
    obstacle: str | None = None  # why it must not be made again
    ambiguous: str | None = None  # why it may rightly have more than one answer
    program: str | None = None  # the same where only the speed may differ; None if its options may matter
    repeatable: bool = False  # the same inputs surely give the same bits


class LiveLaunch(ABC):
    origin: object  # what is launched: with the arguments and the grid, it tells one launch from another
    arguments: dict[str, Any]  # those given at run time
    tuned: bool = False

    @abstractmethod
    def kernel(self) -> events.KernelId:
        """Like all below, this may be asked only once the launch has been made."""

    @abstractmethod
    def text(self) -> str:
        """The kernel's source."""

    @abstractmethod
    def effects(self) -> Effects: ...

    @abstractmethod
    def again(self, move: Move) -> None:
        """Make the launch with other tensors, where nothing observes it."""

    def watched(self) -> AbstractContextManager[None]:
        """Goes round the launch itself, if it is to be made again."""
        return nullcontext()

    def grid(self) -> tuple[int, ...]:
        return ()

    def constants(self) -> events.Config:
        """The part of its configuration that its outputs may depend on."""
        return self.kernel().config

    def with_options(self, options: events.Config) -> Runner | None:
        """As `again`, with other launch options. None if the kernel cannot have them."""
        return None

    def record(self) -> launches.Launch | None:
        """What `reproduce` needs to make it."""
        return None


class Called(LiveLaunch):
    """A launch that comes of `kernel[grid](...)`."""

    def __init__(self, call: Call, specialisation: tracking.Specialisation, grid: tuple[int, ...]) -> None:
        self.call, self.origin, self.arguments = call, specialisation, call.runtime_arguments()
        self.tuned = any(function is call.function for function in tracking.case.tuning)
        self._kernel, self._grid = specialisation.id, grid

    def kernel(self) -> events.KernelId:
        return self._kernel

    def grid(self) -> tuple[int, ...]:
        return self._grid

    def text(self) -> str:
        return sources.text(self.call.function)

    def record(self) -> launches.Launch:
        from triton_compat.harness.adapters.capture import capture

        return capture(self.call.function, self.call.args, self.call.kwargs, self._grid)[0]

    def moved(self, move: Move, **changes: Any) -> tuple[list[Any], dict[str, Any]]:
        """The call's arguments. The grid is the one that its function gave, which is not asked again."""
        keywords = {name: move(value) for name, value in self.call.kwargs.items()}
        return [move(value) for value in self.call.args], {**keywords, "grid": self._grid, **changes}


class _Thread(threading.local):
    aside = False
    examining = False


_thread = _Thread()
_examiners: list[Callable[[LiveLaunch], AbstractContextManager[None]]] = []


def examine_with(examiner: Callable[[LiveLaunch], AbstractContextManager[None]]) -> None:
    """Make each launch inside `examiner(launch)`."""
    _examiners[:] = [examiner]


def examined(describe: Callable[[], LiveLaunch]) -> AbstractContextManager[None]:
    """Goes round a launch. Those that it makes in turn, as Inductor's does while it tunes, are part of it."""
    return _examining(describe()) if _examiners and not _thread.examining else nullcontext()


def is_aside() -> bool:
    """Whether Triton is working for an examiner. That is no part of the case, and the hooks report none of it."""
    return _thread.aside


@contextmanager
def aside() -> Iterator[None]:
    outer, _thread.aside = _thread.aside, True
    try:
        yield
    finally:
        _thread.aside = outer


@contextmanager
def _examining(launch: LiveLaunch) -> Iterator[None]:
    _thread.examining = True
    try:
        with _examiners[0](launch):
            yield
    finally:
        _thread.examining = False
