"""Defines the facts that a worker reports, one JSON line each.

A line is written before each stage, so the last one says where a dead process was.
Workers never decide a verdict: `matrix/verdicts/verdict.py` does, from these.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal, Union

from triton_compat.harness.protocol.filenames import spelt
from triton_compat.harness.protocol.launches import Launch, Tried

# From `front-end` to `hsaco`, these are Triton's pipeline, named for what the stage produces. The last two are AMD's.
# `compile` stands for the whole of it where no finer stage is known.
StageName = Literal[
    "import", "setup", "test", "teardown",
    "compile", "front-end", "ttir", "ttgir", "llir", "ptx", "ptxas", "amdgcn", "hsaco",
    "inductor", "load", "launch", "reference", "check", "replay",
]  # fmt: skip

# An exception that says nothing of the release: it began in our code, or a package or system library is not there.
Origin = Literal["ours", "missing"]

# A kernel's compile-time arguments and launch options, such as {"BLOCK": 64, "num_warps": 4}.
Config = dict[str, Union[int, float, bool, str, None]]


@dataclass
class Source:
    file: str
    line: int
    text: str = ""


@dataclass
class Raised:
    """An exception, with the stage that it left."""

    stage: StageName
    chain: list[tuple[str, str]]  # (class name, message) of it and of its causes, outermost first
    frames: list[Source]  # the innermost exception's call stack, outermost first
    stderr: str = ""  # what reached the log during that stage
    assertion: bool = False  # an AssertionError or `pytest.fail`: a check that did not hold
    kernel: KernelId | None = None
    failure_file: str | None = None  # see `Stage`
    origin: Origin | None = None


@dataclass
class KernelId:
    """One specialisation of a kernel."""

    name: str
    config: Config = field(default_factory=dict)
    signature: str = ""  # the types of the run-time arguments: "*fp16, *fp16, i32"
    source: Source | None = None  # where it is defined


@dataclass
class Stage:
    """The process is entering a stage, or has come back to it."""

    stage: StageName
    log_offset: int
    kernel: KernelId | None = None
    failure_file: str | None = None  # where the compiler's cache would look for a failure of this stage


@dataclass
class Waiting:
    """The case waits for the GPU, or for the tries of a launch. The time until the next event is not its own."""


@dataclass
class Capture:
    """What `reproduce` needs to launch a kernel again. It is written before the compile, in case that aborts."""

    kernel: KernelId
    launch: Launch


@dataclass
class Launching:
    """A distinct launch is about to be made. If no `Launched` follows, it ended the process."""

    launch: Launch


@dataclass
class Launched:
    id: str
    failed: bool
    calls: int
    other_calls: int
    trials: int

    @classmethod
    def of(cls, launch: Launch) -> Launched:
        return cls(launch.id, launch.failed, launch.calls, launch.other_calls, launch.trials)


@dataclass
class Tuning:
    """An autotuner is about to try `tried` of a kernel's `total` configurations."""

    name: str
    tried: int
    total: int


@dataclass
class Code:
    """What a binary's instructions show of its speed. The fields are those of `core.model.Code`."""

    tensor_cores: str
    load_bits: int | None
    pipelined: bool | None


@dataclass
class Kernel:
    """What became of a specialisation. A later event for the same `kernel` replaces an earlier one."""

    kernel: KernelId
    reached: Literal["nothing", "compiled", "launched"]
    raised: Raised | None = None
    died: Death | None = None  # a configuration that was compiled in a process of its own, and killed it
    tuned: bool = False  # one of an autotuner's configurations
    skipped: bool = False  # it failed, and this release's autotuner passed over it
    shared_bytes: int | None = None
    registers: int | None = None
    spills: int | None = None
    code: Code | None = None
    compile_seconds: float | None = None
    uses: list[tuple[str, str]] = field(default_factory=list)  # (file, name) of the @jit functions that it calls


@dataclass
class Death:
    stage: StageName
    status: int  # as `Popen.returncode`: negative for a signal
    stderr: str
    failure_file: str | None = None  # see `Stage`


@dataclass
class Generated:
    """Inductor has written code for the case, or the case has launched some."""


@dataclass
class Numbers:
    """One tensor, checked against its reference. The fields are those of `core.model.Output`."""

    name: str
    within: bool
    measures: dict[str, Any]
    saved: str | None = None  # a file in the case's folder
    kernel: KernelId | None = None  # the autotune configuration that was forced


@dataclass
class Covered:
    """The test has found a tensor close to another, and these launches wrote it."""

    launches: list[str]


@dataclass
class Tensors:
    """The data of a try, in full. The last two are `.npz` files in the case's folder."""

    launch: Launch
    inputs: str
    outputs: str


@dataclass
class Overrun:
    """A launch stored outside one of its tensors."""

    kernel: KernelId
    message: str


@dataclass
class Timing:
    """The time of the callable that was handed to `compare`."""

    name: str
    seconds: float
    noise: float  # in seconds too


@dataclass
class Limit:
    """Something that bounds what the case can show.

    `sampled`: some configurations were left out, so the case is `partial` unless it fails.
    `partial`, `untested`: the case gets that verdict, and a failure outside the compiler may be our doing.
    `guessed`: a made-up value chose the test's path, so the case is `partial` whatever fails from here on.
    `note`: worth telling, and changes no verdict.
    """

    kind: Literal["sampled", "guessed", "partial", "untested", "note"]
    reason: str
    lasting: bool = False  # met while tests are imported, it holds for every case: a library may keep the answer


@dataclass
class Outcome:
    """What pytest made of one phase of the test."""

    phase: Literal["setup", "call", "teardown"]
    outcome: Literal["passed", "failed", "skipped", "xfailed"]
    reason: str = ""
    raised: Raised | None = None


@dataclass
class Imported:
    """The files of the modules that the process has imported since it last said so, but for installed ones."""

    files: list[str]


@dataclass
class Aborted:
    """The case has come to a configuration that `died`. It is unwound instead, so what follows says nothing."""


@dataclass
class Stopped:
    """A script was ended, after launching only known kernels for this long."""

    seconds: float


@dataclass
class Finished:
    """The last line of a case that ran to its end."""

    unusable: bool = False  # the CUDA context is poisoned: the worker must be replaced


@dataclass
class Started:
    """The worker has imported torch and Triton."""

    ptxas: str | None  # the one that assembles for this target, with its version
    unfit: str | None = None  # why no adapter fits this build


@dataclass
class Collecting:
    """The worker is about to import a test file."""

    node: str
    path: str
    log_offset: int


@dataclass
class Uncollected:
    """A file or class that raised or skipped itself; or else an id that no test has."""

    node: str
    raised: Raised | None = None
    skipped: str | None = None


@dataclass
class Collected:
    """The worker is ready for cases."""

    root: str
    cases: list[str]
    out_of_reach: dict[str, str] = field(default_factory=dict)  # why each of these cannot be observed here
    orders: dict[str, tuple[str, str]] = field(default_factory=dict)  # see `parameters.orders`
    fixtures: dict[str, list[int]] = field(default_factory=dict)  # see `SharedFixtures.plan`
    left_out: int = 0  # cases that are not in the sample of --cases
    seconds: dict[str, float] = field(default_factory=dict)  # guesses, so that the longest cases can begin first


@dataclass
class Refused:
    """The worker cannot run cases: pytest rejected its arguments, or the environment does not work."""

    blame: Literal["usage", "environment", "import"]
    raised: Raised


Event = Union[
    Stage, Waiting, Capture, Tuning, Kernel, Numbers, Covered, Tensors, Overrun, Timing, Limit, Outcome, Imported,
    Generated, Launching, Launched, Tried, Aborted, Stopped, Finished, Started, Collecting, Uncollected, Collected,
    Refused,
]  # fmt: skip


def encode(event: Event) -> bytes:
    line = json.dumps([type(event).__name__, event], default=vars, ensure_ascii=False)
    return spelt(line, backslash=r"\\").encode(errors="replace") + b"\n"
