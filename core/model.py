"""Defines `results.json`. Fields may be added, with a default, but none may go or change its meaning."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct

FORMAT = 1
_LEAST_CHANGE = 0.03  # a smaller change of a time is not reported: a release differs from itself by 1% in the median

Mode = Literal["gpu", "compile", "interpret"]
Verdict = Literal[
    "passed", "compiled", "drifted",
    "partial", "skipped", "untested",
    "error", "flaky", "out-of-resources", "compile-error", "launch-error", "timeout", "crash", "wrong",
]  # fmt: skip
Standing = Literal["holds", "unknown", "fails"]
Topic = Literal["drift", "slowdown", "jump", "disagreement"]
Config = dict[str, int | float | bool | str | None]


class Mark(NamedTuple):
    standing: Standing
    letter: str  # stands for it in the page's data; every failure, and nothing else, is a capital
    symbol: str
    meaning: str


# From best to worst.
VERDICTS: dict[Verdict, Mark] = {
    "passed": Mark("holds", "+", "✓", "Kernels were launched, and the test's checks held."),
    "compiled": Mark("holds", "o", "○", "Every kernel compiled and fits. Nothing ran, so no number was checked."),
    "drifted": Mark("holds", "~", "≈", "Within tolerance, but moved from the anchor by more than rounding and noise."),
    "partial": Mark("unknown", "p", "◐", "The kernels that were reached compiled, but there may be others."),
    "skipped": Mark("unknown", "s", "»", "The test skipped itself, or expected the failure."),
    "untested": Mark("unknown", "?", "?", "Nothing was observed."),
    "error": Mark("fails", "E", "E", "Failed outside Triton: an import, a fixture, or the test's own code."),
    "flaky": Mark("fails", "F", "F", "The verdict changes between repeats."),
    "out-of-resources": Mark("fails", "R", "R", "A kernel needs more than this GPU has."),
    "compile-error": Mark("fails", "C", "C", "The compiler raised an error."),
    "launch-error": Mark("fails", "L", "L", "A kernel compiled, and its launch failed."),
    "timeout": Mark("fails", "T", "T", "The case did not finish."),
    "crash": Mark("fails", "X", "X", "The process died."),
    "wrong": Mark("fails", "W", "W", "Outside tolerance, NaN, left unwritten, or an assertion failed after a launch."),
}
STANDING = {verdict: mark.standing for verdict, mark in VERDICTS.items()}
SEVERITY = {verdict: rank for rank, verdict in enumerate(STANDING)}


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=SEVERITY.__getitem__)


def config_text(config: Config) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.items())


class Source(Struct, frozen=True):
    file: str  # relative to the project, or to site-packages
    line: int
    text: str = ""


class Failure(Struct):
    cause: str  # a key of the table in `causes`
    stage: str
    message: str  # the root cause
    group: str = ""  # the same for one bug, whatever paths and addresses its text has
    compiler_pass: str | None = None
    kernel: str | None = None
    config: Config | None = None
    source: Source | None = None
    launch: str | None = None  # a file of the folder: what `reproduce` needs
    advice: str | None = None  # what to try, where more is known than the cause's own advice says
    kernel_file: str = ""  # as `Kernel.file`


class Code(Struct, frozen=True):
    """This is what a binary's instructions show of its speed."""

    tensor_cores: str  # the newest kind of instruction for them that it has, such as `wgmma`; empty if it has none
    load_bits: int | None  # the width with which it loads the most bytes
    pipelined: bool | None  # whether it copies its inputs while it computes; null where that cannot be told


class Kernel(Struct):
    name: str
    config: Config
    verdict: Verdict
    shared_bytes: int | None
    signature: str = ""
    tuned: bool = False  # one of an autotuner's configurations
    skipped: bool = False  # it failed, and the autotuner passed over it: a warning
    failure: Failure | None = None
    registers: int | None = None
    spills: int | None = None
    launch: str | None = None  # as `Failure.launch`; kept only while bisecting, to compare the kernel's IR
    ran: bool | None = None  # on a GPU, whether or not its numbers were checked
    compile_seconds: float | None = None  # of processor time; null if Triton's cache had the binary
    code: Code | None = None
    file: str = ""  # that defines it, since two files may use one name; empty in results that did not record it


class Output(Struct):
    """An output is one checked tensor. A figure that is not finite is stored as null."""

    name: str
    error: float | None
    allowed: float | None
    drift: float | None = None
    within: bool = True
    config: str | None = None  # the kernel and the autotune configuration that were forced
    dtype: str | None = None
    shape: list[int] | None = None
    sequence_length: int | None = None  # places it in the plot of error against length
    reference_error: float | None = None  # what the reference loses in this dtype, measured like `error`
    max_abs: float | None = None
    mean_abs: float | None = None
    relative_rms: float | None = None
    share_outside: float | None = None
    nans: int = 0
    infs: int = 0
    unwritten: int = 0
    worst_index: list[int] | None = None
    noise: float | None = None  # the distance between repeats, measured like `drift`
    input_digest: str | None = None
    digest: str | None = None  # of the output's bytes
    saved: str | None = None  # a file of the folder
    anchor: str | None = None  # the environment that `drift` is measured from
    drift_allowed: float | None = None
    identical: bool | None = None  # to the anchor's, bit for bit

    @property
    def has_drifted(self) -> bool:
        """Tell whether it is further from the anchor's than rounding and noise explain."""
        return self.drift is not None and self.drift_allowed is not None and self.drift > self.drift_allowed


class Timing(Struct):
    name: str
    seconds: float
    noise: float  # in seconds too
    slower_than: str | None = None  # an environment that was faster by more than the noise
    slowdown: float | None = None  # this time over that one's
    compared: bool | None = None  # with an earlier release or the baseline; null in results that did not record it
    kernel: str | None = None  # that lost the most time, where the kernels were timed on both


OLD_VERSION = "old version"  # of a kernel, under `check --against`. It stands where the id of an environment would.


class LaunchTime(Struct, omit_defaults=True):
    """This is the GPU's time for one distinct launch. An autotuner's call counts with its fastest configuration."""

    kernel: str
    config: Config
    runs: int  # how often the program made it
    seconds: float | None = None  # of one run; null if it was not timed
    against: str | None = None  # the environment that it is compared with; null if there is none that can run it
    before: float | None = None  # the seconds there
    margin: float = 0.0  # how far the difference of the two may be off, in seconds
    unclear: str | None = None  # why its time is missing, or not to be trusted
    same_binary: bool = False
    changes: list[str] = []  # how its binary differs from the one there, the costliest first
    file: str = ""  # as `Kernel.file`


Outcome = Literal["wrong", "drifted", "warning", "unjudged"]


class Finding(Struct):
    """A finding says what came of comparing one launch."""

    outcome: Outcome
    key: str  # the same for this launch in every cell
    kernel: str
    config: Config
    text: str
    argument: str | None = None
    against: str | None = None  # the environment whose result it differs from; null if that is its own
    distance: float = 0.0  # the RMS of the difference, over that of the tensor
    explained: float = 0.0  # by rounding and noise
    race: bool = False  # it differs from its own repeats

    @property
    def message(self) -> str:
        return f"{self.argument} of {self.kernel}({config_text(self.config)}) {self.text}"

    @property
    def failure(self) -> Failure:
        """Return the failure of a launch that was found wrong."""
        cause = "race" if self.race else "miscompiled"
        return Failure(cause, "launch", self.message, f"{cause}-{self.kernel}", kernel=self.kernel, config=self.config)


class Tensors(Struct):
    """`reproduce` needs these to show that a launch is wrong. All but the key are files of the folder."""

    key: str
    launch: str | None
    inputs: str | None
    outputs: str | None
    variant_outputs: str | None = None  # with another number of warps


GENERATED = "torch.compile"  # stands in place of the file of a kernel that Inductor wrote, whose name is a digest
LaunchOutcome = Literal["agrees", "compiled", "drifted", "unjudged", "failed", "wrong"]  # from best to worst


class LaunchSummary(Struct, omit_defaults=True):
    """A summary describes one distinct launch of a cell, and says what came of it."""

    kernel: str
    file: str  # that defines the kernel
    arguments: str  # its kinds of tensor, and the values that are compiled in
    outcome: LaunchOutcome
    site: str = ""  # the file and line of the call
    calls: int = 1
    text: str = ""  # why it has that outcome


class Launches(Struct):
    """These are the counts and findings from the comparison of a cell's distinct launches."""

    seen: int
    saved: str | None  # a file of the folder, which only earlier releases wrote
    compared: int = 0
    drifted: int = 0
    wrong: int = 0
    findings: list[Finding] = []  # the first few, but for those that could not be judged
    unjudged: list[str] = []  # the kernels of those
    tensors: list[Tensors] = []
    overruled: Verdict | None = None  # the verdict that the cell had before a launch made it `wrong`
    case_passed: bool = False  # the cell is `partial` only because a launch could not be judged


class Cell(NamedTuple):
    case: str
    environment: str
    target: str
    mode: Mode


class Result(Struct):
    case: str  # the pytest node id, or a script with its arguments
    run: str
    environment: str
    target: str
    mode: Mode
    verdict: Verdict
    failure: Failure | None = None  # also, as a warning, where it was expected or a made-up value led to it
    kernels: list[Kernel] = []
    outputs: list[Output] = []
    timings: list[Timing] = []
    notes: list[str] = []  # why it is unknown, and warnings
    gpu: str | None = None  # the model that it ran on
    seconds: float = 0.0
    reused: bool = False  # an earlier run observed it: the interrupted one that this run went on from
    log: str | None = None  # a file of the folder
    sampled: bool = False  # --configs left some out; if it is `partial`, then for that reason alone
    sometimes: Verdict | None = None  # what a `flaky` cell is when it fails
    stopped: bool = False  # a script that --stop-after ended: the verdict is of what it had done by then
    machine_fault: str | None = None  # how the machine kept the case from being observed, which makes it `untested`
    launches: Launches | None = None  # null where none was tried
    recorded: str | None = None  # a file of the folder, with its distinct launches, for `replay`
    data: dict[str, str] = {}  # by the launch's id, a file of the folder with what --keep-data saved
    idle: bool | None = None  # it skipped itself or ended with no kernel, as it would on a GPU; null if not recorded
    not_found: bool = False  # it is a node id that was asked for, and that no test has
    foreign_torch: bool = False  # it rests on the Inductor of a torch that does not ship this Triton, and was not named
    times: list[LaunchTime] = []
    launch_list: list[LaunchSummary] = []  # empty in results that did not record it
    remarks: dict[Topic, list[str]] = {}  # those of its notes that come of a comparison with other cells

    def remark(self, topic: Topic, *notes: str) -> None:
        self.notes = [*self.notes, *notes]
        self.remarks = self.remarks | {topic: [*self.remarks.get(topic, ()), *notes]}

    def forget(self, topic: Topic) -> None:
        """Drop the remarks of a comparison that is about to be made again."""
        self.notes = [note for note in self.notes if note not in self.remarks.get(topic, ())]
        self.remarks = {other: notes for other, notes in self.remarks.items() if other != topic}

    @property
    def cell(self) -> Cell:
        return Cell(self.case, self.environment, self.target, self.mode)

    def found(self, outcome: Outcome) -> list[Finding]:
        return [finding for finding in (self.launches.findings if self.launches else ()) if finding.outcome == outcome]

    @property
    def own_verdict(self) -> Verdict:
        """Return what was observed in this cell, before it was compared with any other."""
        verdict = (self.launches and self.launches.overruled) or self.verdict
        return "passed" if verdict == "drifted" else verdict

    @property
    def standing(self) -> Standing:
        return STANDING[self.verdict]

    @property
    def suspect(self) -> bool:
        """Tell whether a kernel failed on a path that a made-up value chose. A GPU may take that path too."""
        return self.verdict == "partial" and self.failure is not None and self.failure.kernel is not None

    @property
    def failed_kernels(self) -> list[Kernel]:
        """Return the kernels that failed, without the configurations that an autotuner passed over."""
        return [kernel for kernel in self.kernels if STANDING[kernel.verdict] == "fails" and not kernel.skipped]

    @property
    def kernel_failed(self) -> bool:
        """Tell whether a kernel was seen to fail, even if the test caught that, expected it or went on."""
        blamed = self.verdict != "untested" and self.failure is not None and self.failure.kernel is not None
        return blamed or bool(self.failed_kernels) or not all(output.within for output in self.outputs)


class Environment(Struct):
    """A column resolves to this. Its versions are those found inside, or those asked for if it has an `error`."""

    id: str
    column: str
    triton: str | None
    torch: str | None
    python: str | None
    error: str | None = None
    kind: Literal["release", "nightly", "fork", "wheel"] = "release"
    distribution: str = "triton"
    series: str = ""  # the column without its Triton: environments of one series differ in Triton alone
    options: list[str] = []  # the arguments of `run` that select this environment alone
    declared: bool | None = None  # whether this torch declares this Triton
    paired_torch: str | None = None  # the torch that does
    built: str | None = None  # a nightly's date
    ptxas: str | None = None
    variables: dict[str, str] = {}
    extras: list[str] = []
    paired_triton: str | None = None  # the Triton that this torch declares
    packages: dict[str, str] = {}  # the version or commit that each of `extras`, and a Triton from git, resolved to


class MissingName(Struct, frozen=True):
    """The project uses a name here that one environment's Triton lacks. That decides no verdict."""

    environment: str
    name: str  # `triton.language.advance` or, for an argument, `triton.language.load(boundary_check=)`
    source: Source
    kernel: str | None = None  # the @triton.jit function that it is in
    conditional: bool = False  # it is in a branch, which may be dead
    replacement: str | None = None  # a name that this Triton does have
    advice: str | None = None


class Run(Struct):
    id: str
    started: str  # ISO 8601, in UTC
    gpu: str | None
    driver: str | None
    shard: str | None  # "2/4"
    planned: int  # cells
    complete: bool
    seconds: float = 0.0
    root: str | None = None  # pytest's root folder, relative to the working directory; null for the built-in suite
    options: list[str] = []  # the arguments of `run` that bear on every cell, such as --seed, where not the default
    comparing: list[str] = []  # the arguments that bear on how cells are compared, such as --anchor
    pytest_args: list[str] = []
    orders: list[tuple[str, str, str]] = []  # a test function, a digest of its parameters, and one of their order
    notes: list[str] = []  # what the plan left out or chose, and why
    unreached: list[str] = []  # the project's @triton.jit kernels that no test reached, as file::name
    releases: list[str] = []  # every Triton release that the index offered, tested or not
    requirement: str | None = None  # the project's own requirement on Triton
    scripts: dict[str, str] = {}  # the cases that are scripts, each with its value of --script
    libraries: dict[str, str] = {}  # the name and version of each, by the file of its tests
    cases_left_out: int = 0  # by --cases
    asked: list[str] = []  # the tests, columns and targets of all shards together
    missing_names: list[MissingName] = []
    code: str | None = None  # a digest of the tested source, the same in any checkout of it; null if not recorded
    records_launches: bool = False
    command: str | None = None  # of `check` or `replay`, whose cases are kernels
    unfinished: list[str] = []  # why that command may have kernels that it did not reach
    cautions: list[str] = []  # what a reader must know beside the table
    beside: list[Environment] = []  # those on which it tried launches, and ran no case


Change = Literal["regressed", "flaky", "missing", "fixed", "still-failing", "new"]


class Difference(Struct):
    """A difference sets a cell beside its counterpart in the baseline."""

    change: Change
    case: str
    environment: str  # the baseline's own if `after` is null, so perhaps not one of these results'
    target: str
    mode: Mode
    before: Verdict | None
    after: Verdict | None
    against: str | None = None  # the baseline's environment, in words

    @property
    def cell(self) -> Cell:
        return Cell(self.case, self.environment, self.target, self.mode)


class Comparison(Struct):
    """This is the outcome of `--baseline`."""

    met: bool
    started: str  # when the baseline's last run did
    differences: list[Difference]  # in the order of `Change`
    unchanged: int
    notes: list[str] = []


class Required(Struct):
    """This is the outcome of `--require`."""

    specifier: str
    met: bool | None  # null: a lone shard that found nothing against it, and cannot decide
    releases: list[str]  # those tested in the range
    notes: list[str] = []  # why it is not met, and which cases were left out
    no_answer: bool = False  # it is not met for want of an answer alone: no release in the range fails

    @property
    def option(self) -> str:
        return f"--require {self.specifier}"

    @property
    def outcome(self) -> str:
        return _outcome(self.met, self.no_answer)


class Total(Struct, kw_only=True):
    """A total adds up all runs of some launches, in seconds, here and where they are compared."""

    seconds: float
    before: float
    margin: float  # of the difference

    @property
    def rise(self) -> float:
        return self.seconds - self.before

    @property
    def is_clear(self) -> bool:
        """Tell whether the two times differ by more than the margin, and by enough to matter."""
        return abs(self.rise) > max(self.margin, _LEAST_CHANGE * self.before)


class KernelSpeed(Total, kw_only=True):
    kernel: str
    case: str  # in which it changed the most
    changes: list[str]  # of the binary that it has there


class Speed(Total, kw_only=True):
    """This is one environment's total time in Triton kernels, on one target."""

    environment: str
    target: str
    against: list[str]  # the first is the one that most launches are compared with
    launches: int  # that are in the total
    kernels: list[KernelSpeed]  # those whose time has clearly changed, the largest change first
    unclear: dict[str, int]  # by the reason, the launches that are in the total with a margin of all their time
    untimed: dict[str, int]  # by the reason, those that are not in it
    alone: int  # those that are not in it because no earlier release has run them
    compile_seconds: float  # of the binaries that were made in both environments
    compile_before: float


class SpeedGate(Struct):
    """This is the outcome of `--max-slowdown`."""

    percent: float
    met: bool | None  # null: a lone shard, which has only a part of the total
    notes: list[str] = []  # why it is not met
    no_answer: bool = False

    @property
    def option(self) -> str:
        return f"--max-slowdown {self.percent:g}"

    @property
    def outcome(self) -> str:
        return _outcome(self.met, self.no_answer)


def _outcome(met: bool | None, no_answer: bool) -> str:
    return "has no answer" if no_answer else {True: "is met", False: "is not met", None: "is undecided"}[met]


class Results(Struct, kw_only=True):
    format: int = FORMAT
    runs: list[Run]
    environments: list[Environment]
    results: list[Result]
    incomplete: list[str] = []  # the reasons for exit code 3
    jumps: list[str] = []  # binaries that look slower than on the release before, the costliest first
    comparison: Comparison | None = None
    required: Required | None = None
    allow_unknown: list[str] = []  # the values of --allow-unknown
    speeds: list[Speed] = []
    max_slowdown: SpeedGate | None = None

    @property
    def command_runs(self) -> set[str]:
        """Return the ids of the runs of `check` and `replay`, whose cases are kernels."""
        return {run.id for run in self.runs if run.command is not None}

    @property
    def gates(self) -> list[Required | SpeedGate]:
        """Return the gates that may be left without an answer."""
        return [each for each in (self.required, self.max_slowdown) if each is not None]
