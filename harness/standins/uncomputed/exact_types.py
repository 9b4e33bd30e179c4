"""Notices a function that may ask `type(x) is float` of a proxy. Unlike `isinstance`, that cannot be answered."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import FrameType

from triton_compat.harness import adapters
from triton_compat.harness.adapters import frames
from triton_compat.harness.standins.uncomputed import branches, callers, proxies, statements

_ACTION = "runs under a function that asks for the exact type of a value which only a GPU can give"


def install() -> None:
    adapters.on_launch(_at_a_launch)


def notice(made_up: object) -> None:
    """Guess if a running function compares a `type(...)` with the type of this value, for which it gets a proxy."""
    if any(type(made_up).__name__ in names for _, names in _asking(frames.up_to_the_test(frames.caller()))):
        branches.guess(_ACTION)


def may_have_asked(running: Iterable[FrameType]) -> bool:
    """Tell whether one of these functions holds a proxy, and compares a `type(...)` with the type of its value."""
    return any(
        type(value) is proxies.Uncomputed and type(proxies.plain(value)).__name__ in names
        for frame, names in _asking(running)
        for value in frame.f_locals.values()
    )


def _at_a_launch(*launch: object) -> None:
    if may_have_asked(frames.up_to_the_test(frames.caller())):
        branches.guess(_ACTION)


def _asking(running: Iterable[FrameType]) -> Iterator[tuple[FrameType, set[str]]]:
    for frame in filter(callers.can_launch, running):
        if "type" in frame.f_code.co_names and (names := statements.compared_types(frame.f_code)):
            yield frame, names
