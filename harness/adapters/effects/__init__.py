"""Describes what a kernel does with its arguments. `ir` reads that from a binary, and `traced` from the interpreter."""

from __future__ import annotations

from dataclasses import dataclass

BAND = 1 << 16  # how many bytes before and after a tensor are watched for stores


@dataclass
class Effects:
    """The effects of one kernel. A set of names is None if it could hold any of the arguments."""

    written: set[str] | None = None
    read: set[str] | None = None
    loaded: set[str] | None = None  # read, and not just by an atomic update
    rounding: float = 0.0  # of the narrowest type that it computes in
    makes_pointers: bool = False  # out of integers
    scatters: bool = False  # it stores at places that it loads
    unordered: bool = False  # its result may rightly depend on which thread comes first
    random: bool = False
    pipelined: bool = False  # it has a loop with a dot, which is where compilers' races have been found
    knows_its_threads: bool = False
    accesses: int = 0  # its loads and stores, where they were counted
    ambiguous: str | None = None  # why it may rightly have more than one answer
