"""Defines a launch as a value, a request to try one, and its answer.

Both `matrix` and `harness` import this module, so it uses only the standard library.
"""

from __future__ import annotations

import ast
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal, Optional

# These files are in the folder that is put on a program's PYTHONPATH. A process that cannot report says so in `LOST`.
JOB, SOCKET, LOST = "job.json", "socket", "lost"
NO_MEMORY = "there was no memory for a copy of its data"
OUTSIDE = "loads or stores outside its tensors"
CASE = "TRITON_COMPAT_CASE"  # the variable that tells a process which case of `run` has started it

# This is one rounding in each floating-point type, relative to the value. The wide types count as 16 bits, which covers
# approximate `exp` and division, and another order of a sum.
_ROUNDINGS = {"float8_e5m2": 2.0**-3, "float8": 2.0**-4, "bfloat16": 2.0**-8, "float16": 2.0**-11, "float": 2.0**-16}
_TYPE_NAMES = {"bool": "i1", "float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5"}
_TYPE_PREFIXES = {"bfloat": "bf", "float": "fp", "uint": "u", "int": "i"}


@dataclass
class Place:
    """A place is a line of a source file."""

    file: str
    line: int


@dataclass
class Storage:
    """A storage is memory that arguments lie in. A kernel may reach all of it through any of them."""

    size: int  # in bytes
    dtype: str
    mixed: bool = False  # it holds other types too, so only its bits can be compared
    addresses: bool = False  # it is a table of places in the other storages


@dataclass
class View:
    """A view is one tensor among the arguments."""

    name: str  # of its parameter
    layout: str  # its expression, which has its type, shape, strides and alignment
    storage: int | None  # None if it has no memory
    start: int = 0  # in elements


@dataclass
class Launch:
    """A launch is a kernel with all that it refers to, and one call of it.

    Its values are Python expressions. Its data are kept apart from it.
    """

    kernel: str | None = None  # None: nothing could be recorded
    parameters: list[str] = field(default_factory=list)
    constants: list[str] = field(default_factory=list)  # the parameters that are compiled in
    arguments: list[str] = field(default_factory=list)
    keywords: dict[str, str] = field(default_factory=dict)  # compile-time arguments and launch options
    types: dict[str, str] = field(default_factory=dict)  # of the scalars for which `triton.compile` was given another
    grid: list[int] | None = None
    variables: dict[str, str] = field(default_factory=dict)
    imports: list[str] = field(default_factory=list)
    definitions: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # how the record differs from the launch
    name: str = ""
    places: dict[str, Place] = field(default_factory=dict)  # of the functions in `definitions`, by their names there
    storages: list[Storage] = field(default_factory=list)
    views: list[View] = field(default_factory=list)  # in the order in which the expressions make them
    site: Place | None = None  # of the call
    home: str = ""  # a digest of the path of the kernel's file, since another file may have the same kernel
    generated: bool = False  # Inductor wrote the kernel
    ahead: bool = False  # the program only had it compiled, and may launch the binary by itself
    tuning: str | None = None  # shared by the configurations among which an autotuner chose for one call
    failed: bool = False  # the program's own launch raised, or ended its process
    guessed: bool = False  # it came after a made-up value had chosen the program's path
    triton: str = ""  # the build that the program made it with, as --triton takes it
    target: str = ""  # the kind of card that the program made it for
    calls: int = 1  # a lower bound
    other_calls: int = 0  # those that differed only in the values of scalars, and have no record of their own
    trials: int = 0  # those of all calls that only timed or checked the kernel, or put it into a CUDA graph

    @property
    def id(self) -> str:
        what = (self.name, self.definitions, self.arguments, self.keywords, self.grid, self.variables, self.gaps)
        return hashlib.sha256(repr((*what, self.storages, self.views, self.ahead, self.home)).encode()).hexdigest()[:16]

    @property
    def runs(self) -> int:
        """Return how often it ran for the program's own sake, and not to be timed or checked."""
        return 0 if self.ahead else max(0, self.calls + self.other_calls - self.trials)

    @property
    def values(self) -> dict[str, str]:
        """Return the expression of each argument and option by its name, however it was passed."""
        return dict(zip(self.parameters, self.arguments)) | self.keywords

    @property
    def defined_at(self) -> Place | None:
        return self.places.get(str(self.kernel))

    def name_of(self, storage: int) -> str:
        return next(view.name for view in self.views if view.storage == storage)

    @property
    def array_names(self) -> list[str]:
        """Return the name under which a reproducer finds each storage in its file of inputs."""
        names = [f"argument {self.name_of(number)}" for number in range(len(self.storages))]
        return [name if name not in names[:number] else f"{name}.{number}" for number, name in enumerate(names)]


@dataclass
class Buffer:
    """A buffer holds bytes that another process can read, on the GPU through CUDA IPC or in a file."""

    size: int
    handle: str | None = None
    file: str | None = None
    offset: int = 0  # in the file or the allocation
    pages: list[int] | None = None  # of a storage, if it holds only those
    address: int = 0  # of the original, if that is still in use


@dataclass
class Offer:
    """An offer is a launch that a process is about to make. The process waits for the answer."""

    launch: Launch
    device: str | None  # the UUID of its GPU
    unfit: str | None  # why it has no data to lend
    again: bool = False  # it has been offered before, with blank data or none
    after_graph: bool = False  # its data are what a CUDA graph has left, so later kernels may have changed them
    stale: bool = False  # that graph may have used the memory of its integers for other tensors
    case: str = ""  # the case of `run` that makes it
    referenced: bool = False  # `compare` checks what comes of it
    from_worker: bool = False  # False if it comes from a process that a case has started


Outputs = list[Optional[Buffer]]  # for each storage, what a launch left in it; None where it changed nothing
Distances = list[Optional[float]]  # for each storage; None where every bit is the same


@dataclass
class Start:
    """A start says how the data are changed before a launch, so that its result shows something.

    Both lists hold the numbers of storages.
    """

    poisoned: list[int] = field(default_factory=list)  # never read, so an element that stays unwritten shows
    scrambled: list[int] = field(default_factory=list)  # all zeros, as in a warm-up, and so given other numbers


@dataclass
class Try:
    """A try asks a server to make a launch on its release."""

    launch: Launch | None  # None: only let go of the outputs that were kept
    data: list[Buffer] | None = None  # of each storage; None: only compile
    device: str | None = None  # the UUID of the GPU
    start: Start = field(default_factory=Start)
    examine: bool = False  # choose the start, and poison no more than `start` does; with no data, find `any_warps`
    options: dict[str, Any] = field(default_factory=dict)  # in place of the launch's own
    repeats: int = 0  # further runs on the same data; `examine` chooses their number
    nudge: int = 0  # move the inputs by one rounding, one way or the other
    compare: dict[str, Outputs] = field(default_factory=dict)
    keep: str | None = None  # keep the outputs, unless they equal some in `compare`; without a GPU, in this folder
    save: Literal["", "inputs", "both"] = ""  # write the inputs, or the outputs too, for a reproducer
    export: str | None = None  # a file to write the data to, one storage after another
    timed: bool = False
    describe: bool = False  # only find the `Value` of each expression; this needs compile mode
    audit: bool = False  # only look for undefined behaviour; this needs the interpreter
    reserve: bool = False  # only set aside a block for the launch's storages, until the outputs are let go
    block: Buffer | None = None  # such a block to run in, since a time depends on where the data lie


@dataclass
class TimedRuns:
    """This holds the GPU's time for each of a few runs in a row, which together are one turn."""

    seconds: list[float]
    card: str  # its UUID
    busy: bool  # another process kept it occupied


@dataclass
class Value:
    """A value is what Triton's front end made of an expression: a constant, or else a tensor."""

    literal: str | None
    dtype: str | None = None  # such as `tl.float16`, also for a pointer to that
    shape: list[int] = field(default_factory=list)
    pointer: bool = False


@dataclass
class Audit:
    faults: list[str]  # each completes a sentence that begins with "it"
    ends: list[int]  # for each storage, one more than the last byte at which an element that was used starts


@dataclass
class Tried:
    """This event ends a try. Only a try that examines fills the fields from `unfit` to `any_warps`."""

    start: Start = field(default_factory=Start)
    apart: dict[str, Distances] = field(default_factory=dict)  # from each entry of `Try.compare`
    outputs: Outputs | None = None  # if they were kept
    noise: Distances | None = None  # the furthest that a repeat was from the first run, if any differed
    repeats: int = 0
    unfit: str | None = None  # why it was not run
    unread: list[int] = field(default_factory=list)  # the storages that it writes, and never reads
    rounding: float = 0.0  # of the narrowest type that it computes in
    ambiguous: str | None = None  # why it may rightly have more than one answer
    unordered: bool = False  # its result may rightly depend on which thread comes first
    random: bool = False  # it draws random numbers, whose stream a release may change
    zeros: list[int] = field(default_factory=list)  # the inputs that held nothing else
    blank: bool = False  # all that it reads are integers that are zero. They may be indices, so they must stay so.
    knows_its_threads: bool = False
    any_warps: bool = False  # whether its result should be the same with any number of warps
    turn: TimedRuns | None = None
    block: Buffer | None = None  # the memory that it has reserved
    values: dict[str, list[Value | None]] = field(default_factory=dict)  # of each function's `expressions`
    audit: Audit | None = None
    binary: str = ""  # a digest of its instructions, from a try that only compiles on a GPU
    skippable: bool = False  # it failed, in a way that makes this release's autotuner pass over a configuration


def launch_from(fields: dict[str, Any]) -> Launch:
    return Launch(
        **{
            **fields,
            "places": {name: Place(**place) for name, place in fields["places"].items()},
            "storages": [Storage(**each) for each in fields["storages"]],
            "views": [View(**each) for each in fields["views"]],
            "site": fields["site"] and Place(**fields["site"]),
        }
    )


def try_from(fields: dict[str, Any]) -> Try:
    def buffers(items: list[Any] | None) -> Any:
        return None if items is None else [each and Buffer(**each) for each in items]

    return Try(
        **{
            **fields,
            "launch": fields["launch"] and launch_from(fields["launch"]),
            "data": buffers(fields["data"]),
            "block": fields["block"] and Buffer(**fields["block"]),
            "start": Start(**fields["start"]),
            "compare": {name: buffers(outputs) for name, outputs in fields["compare"].items()},
        }
    )


def expressions(function: ast.FunctionDef) -> list[ast.expr]:
    """Return the expressions of a function's body, in an order that every Python agrees on."""
    return [node for statement in function.body for node in ast.walk(statement) if isinstance(node, ast.expr)]


def rounding(dtype: str) -> float:
    """Return the size of one rounding in a type, relative to the value, or 0 if the type does not round."""
    return next((size for prefix, size in _ROUNDINGS.items() if dtype.startswith(prefix)), 0.0)


def padded(size: int) -> int:
    """Return the room that a storage takes in a file of several, so that the next can be read as any type."""
    return -(-size // 16) * 16


def offsets_of(sizes: Iterable[int]) -> list[int]:
    """Return where each storage starts when they lie one after another, and then where the last one ends."""
    return list(accumulate(map(padded, sizes), initial=0))


def source_of(launch: Launch) -> str:
    """Return the text of a module that defines the launch's kernel."""
    return "\n".join([*launch.imports, *launch.definitions, ""])


def element_type(dtype: object) -> str:
    """Return what Triton's signatures call a type of torch, which may be given by its name."""
    name = str(dtype).removeprefix("torch.")
    return _TYPE_NAMES.get(name) or re.sub("^(b?float|u?int)", lambda prefix: _TYPE_PREFIXES[prefix[0]], name)
