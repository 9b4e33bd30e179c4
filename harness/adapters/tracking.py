"""Tracks what has become of each specialisation in this case, and writes an event only when that changes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Callable, Optional

from triton_compat.harness import blame, recorder
from triton_compat.harness.adapters import sources
from triton_compat.harness.adapters.identity import Call, CompileRequest
from triton_compat.harness.protocol import events

LaunchCallback = Callable[[str, dict[str, Any], Optional[set[str]]], None]

_PROGRESS = ("nothing", "compiled", "launched")

callbacks: list[LaunchCallback] = []
converters: list[Callable[[Any, bool], Any]] = []
before_launch: list[Callable[[], None]] = []


@dataclass(eq=False)
class Specialisation:
    """The facts of one binary. They outlive a case, as the binary does."""

    id: events.KernelId
    function: Any
    uses: list[tuple[str, str]] = field(default_factory=list)
    shared_bytes: int | None = None
    registers: int | None = None
    spills: int | None = None
    code: events.Code | None = None
    seconds: float | None = None  # that it took to compile
    digest: int | None = None  # of the binary
    shortage: str | None = None  # why the target could not launch it

    def is_inductors(self) -> bool:
        return str(getattr(self.function, "__module__", "")).startswith("torch._inductor")

    @classmethod
    def of(cls, origin: Call | CompileRequest) -> Specialisation:
        with ours("naming a kernel"):
            handed = origin.arguments() if isinstance(origin, Call) else origin.constants
            uses = sources.uses(origin.function, handed.values()) if origin.function else []
            return cls(origin.kernel_id(), origin.function, uses)


@dataclass
class TunedConfig:
    """A configuration that was launched without error while tuning."""

    kernel: events.KernelId
    choices: list[tuple[Any, Any, Any]] = field(default_factory=list, repr=False)  # autotuner, tuning key, `Config`


@dataclass
class CaseKernels:
    launched: set[Specialisation] = field(default_factory=set)  # those whose further launches need no event
    # From these two, an autotuner's observer learns what a configuration came to.
    last_launched: Specialisation | None = None
    last_failed: Specialisation | None = None
    tuning: list[Any] = field(default_factory=list)  # the `@jit` functions whose autotuners are running
    tuners: dict[int, Any] = field(default_factory=dict)  # those with a choice in memory
    tuned: dict[str, TunedConfig] = field(default_factory=dict)
    reported: dict[str, events.Kernel] = field(default_factory=dict)
    captured: set[str] = field(default_factory=set)
    unlaunched: list[Specialisation] = field(default_factory=list)  # the test asked only for their binaries
    gap: str | None = None  # how the stub of the driver failed, which it cannot raise through C
    limits: set[str] = field(default_factory=set)
    is_timed: bool = False  # its kernels' times are recorded, so its autotuners must choose well


case = CaseKernels()


def on_launch(callback: LaunchCallback) -> None:
    """Call `callback(name, arguments, written)` after each launch, real or not.

    `written` names the pointer arguments that the kernel may store to, and is None if that is not known.
    """
    callbacks.append(callback)


def on_argument(convert: Callable[[Any, bool], Any]) -> None:
    """Hand each kernel `convert(value, whether it is fixed at compile time)` in place of each of its arguments."""
    converters.append(convert)


def launching() -> None:
    """Announce that a kernel is compiled and loaded, and is about to run."""
    for callback in before_launch:
        callback()


def begin_case() -> None:
    global case
    for tuner in case.tuners.values():
        tuner.cache.clear()
    case = CaseKernels()


def end_case() -> None:
    """Note each binary that was only warmed up and could not be launched, unless the kernel used another one.

    A warm-up checks no limit, even on a GPU.
    """
    used = [specialisation.function for specialisation in case.launched]
    for each in case.unlaunched:
        reported = case.reported.get(repr(each.id))
        if each.shortage and not (reported and reported.raised) and not any(each.function is other for other in used):
            limit("partial", f"{each.id.name} was compiled and not launched, and cannot be: {each.shortage}")


def report(specialisation: Specialisation, reached: Any, died: events.Death | None = None, **outcome: Any) -> None:
    """Report a specialisation. Binaries that differ only in alignment share one event, which shows the worst."""
    key = repr(specialisation.id)
    earlier = case.reported.get(key) or events.Kernel(specialisation.id, "nothing")
    event = replace(
        earlier,
        reached=max(earlier.reached, reached, key=_PROGRESS.index),
        tuned=earlier.tuned
        or specialisation.is_inductors()
        or any(function is specialisation.function for function in case.tuning),
        shared_bytes=_most(earlier.shared_bytes, specialisation.shared_bytes),
        registers=_most(earlier.registers, specialisation.registers),
        spills=_most(earlier.spills, specialisation.spills),
        code=earlier.code or specialisation.code,
        compile_seconds=earlier.compile_seconds or specialisation.seconds,
        uses=specialisation.uses,
        died=died,
        **outcome,
    )
    if event != case.reported.get(key):
        case.reported[key] = event
        recorder.emit(event)


def introduce(specialisation: Specialisation) -> None:
    """List a specialisation before it is compiled, since that may abort, and configurations finish in any order."""
    if repr(specialisation.id) not in case.reported:
        report(specialisation, "nothing")


def report_failure(specialisation: Specialisation, error: BaseException) -> None:
    case.last_failed = specialisation
    reached = "nothing" if specialisation.shared_bytes is None else "compiled"
    report(specialisation, reached, raised=recorder.describe(error), skipped=False)
    # Inductor has an autotuner of its own. What that does not pass over fails the test anyway.
    if specialisation.is_inductors():
        report_skipped(specialisation.id)


def report_skipped(kernel: events.KernelId) -> None:
    key = repr(kernel)
    case.reported[key] = replace(case.reported[key], tuned=True, skipped=True)
    recorder.emit(case.reported[key])


def capture(specialisation: Specialisation, origin: Call | CompileRequest | None) -> None:
    """Record how to make this call again, once a case."""
    key = repr(specialisation.id)
    if origin is None or key in case.captured:
        return
    case.captured.add(key)
    try:
        from triton_compat.harness.adapters.capture import capture

        if (call := origin.as_call() if isinstance(origin, CompileRequest) else origin) is None:
            return
        launch, _ = capture(call.function, call.args, call.kwargs, call.kwargs["grid"])
        recorder.emit(events.Capture(specialisation.id, replace(launch, types=call.types)))
    except Exception as error:
        limit("note", f"the launch of {specialisation.id.name} could not be recorded for `reproduce`: {error!r}")


def limit(kind: Any, reason: str) -> None:
    if reason not in case.limits:
        case.limits.add(reason)
        recorder.emit(events.Limit(kind, reason))


@contextmanager
def ours(work: str) -> Iterator[None]:
    """Take the blame for a failure in here, which is no evidence against the release or the kernel."""
    try:
        yield
    except Exception as error:
        limit("untested", f"triton-compat failed at {work}: {error!r}")
        raise blame.Gap(f"{work}: {error!r}") from error


def _most(*figures: int | None) -> int | None:
    return max((figure for figure in figures if figure is not None), default=None)
