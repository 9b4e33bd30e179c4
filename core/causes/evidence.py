"""Holds what a failure left behind."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from triton_compat.core.model import Verdict

COMPILER_STAGES = ("compile", "front-end", "ttir", "ttgir", "llir", "ptx", "ptxas", "amdgcn", "hsaco")


@dataclass(frozen=True)
class Evidence:
    verdict: Verdict
    stage: str
    chain: Sequence[tuple[str, str]] = ()  # (class name, message) of an exception and its causes, outermost first
    stderr: str = ""  # the log of that stage: native output, but also prints, warnings and stack dumps
    status: int | None = None  # of a process that died: negative for a signal
    shared_bytes: int | None = None
    shared_limit: int | None = None
    kernel: str | None = None  # the one that failed or, after wrong numbers, the first that the case launched
    warps: int | None = None
    registers: int | None = None  # of each thread; AMD's compiler always makes them fit
    warp_size: int = 32
    target: str | None = None
    origin: str | None = None  # `ours` or `missing`, where the worker saw that the exception arose


class Root(NamedTuple):
    """A root message is the one that says why something failed, without the errors that were wrapped around it."""

    text: str
    file: str = ""  # the compiler's source file that asserted, which often says more of the cause than the text does
