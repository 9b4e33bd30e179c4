"""Writes this process's events, and knows which stage it is in. Under plain pytest, events go nowhere."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from triton_compat.harness import blame
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.protocol.locks import GpuLock, Use

_TEXT_LIMIT = 64_000
_ON_THE_GPU = ("setup", "test", "teardown", "launch", "reference", "check", "replay")
_ORIGIN = "_triton_compat_origin"

job: Job | None = None
gpu_lock: GpuLock | None = None
folder: Path | None = None  # the current case's: its events, its log and its saved outputs
listeners: list[Callable[[events.Event], None]] = []  # each gets an event before it is written
case = ""  # the current one's id
_stages: list[events.Stage] = []
_uses: list[Use] = ["shared"]  # how a stage takes the GPU, innermost last; the first is the case's own


def begin(case_folder: Path) -> None:
    """Send events, and descriptors 1 and 2, to `case_folder`."""
    global folder
    folder = case_folder
    _stages.clear()
    _uses[0] = "shared"
    log = os.open(case_folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)


def emit(event: events.Event) -> None:
    for listener in listeners:
        listener(event)
    if folder is not None:
        line = events.encode(event)
        with suppress(OSError), open(folder / "events", "ab", buffering=0) as file:
            if file.write(line) == len(line):
                return
        os._exit(os.EX_IOERR)  # such as on a full disk: to go on would be to report a part as the whole


def end_with_traceback() -> NoReturn:
    """Print the current exception and exit. If the log does not take it, the exit status says so."""
    try:
        traceback.print_exc(file=sys.__stderr__)
        os.write(2, b"\n")
    except OSError:
        os._exit(os.EX_IOERR)
    finally:
        os._exit(1)


def flush() -> None:
    """Get what Python has buffered into the log."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(ValueError, AttributeError):  # the case closed it, or replaced it
            stream.flush()


def log_offset() -> int:
    return 0 if folder is None else (folder / "log").stat().st_size


def log_since(offset: int) -> str:
    if folder is None:
        return ""
    with open(folder / "log", "rb") as log:
        log.seek(offset)
        return clip(log.read().decode(errors="replace"))


def clip(text: str) -> str:
    """Cut out the middle of a long text. A compiler's diagnostic comes before its IR dump, and an assert's after it."""
    half = _TEXT_LIMIT // 2
    return text if len(text) <= _TEXT_LIMIT else f"{text[:half]}\n[...]\n{text[-half:]}"


@contextmanager
def stage(
    name: events.StageName, kernel: events.KernelId | None = None, failure_file: str | None = None
) -> Iterator[None]:
    """Announce a stage, and mark an exception that leaves it. The kernel defaults to the enclosing stage's."""
    entered = events.Stage(name, log_offset(), kernel or (_stages[-1].kernel if _stages else None), failure_file)
    _stages.append(entered)
    _announce(entered)
    try:
        yield
    except BaseException as error:
        if _origin(error) is None:
            vars(error)[_ORIGIN] = (entered, log_since(entered.log_offset))
        raise
    finally:
        _stages.pop()
        _resume()


@contextmanager
def using_gpu(use: Use) -> Iterator[None]:
    """Have each stage in here that needs the GPU take it in this way."""
    _uses.append(use)
    try:
        _resume()
        yield
    finally:
        _uses.pop()
        _resume()


def keep_gpu() -> None:
    """Give the case's own code the card alone, from here on."""
    if _uses[0] != "alone":
        _uses[0] = "alone"
        _resume()


def _resume() -> None:
    if _stages:
        _announce(events.Stage(_stages[-1].stage, log_offset(), _stages[-1].kernel))


def _announce(current: events.Stage) -> None:
    if gpu_lock is not None:
        gpu_lock.hold(_uses[-1] if current.stage in _ON_THE_GPU else "none")
    emit(current)


def describe(error: BaseException, stage_name: events.StageName = "test") -> events.Raised:
    """Return the facts of an exception. If it left no `stage`, it is put down to `stage_name`."""
    chain = _chain(error)
    entered, stderr = _origin(error) or (events.Stage(stage_name, 0), log_since(0))
    frames = [frame for link in chain for frame in traceback.extract_tb(link.__traceback__)]
    return events.Raised(
        stage=entered.stage,
        chain=[(type(link).__name__, clip(str(link))) for link in chain],
        frames=[events.Source(frame.filename, frame.lineno or 0, frame.line or "") for frame in frames],
        stderr=stderr,
        assertion=is_a_check(error),
        kernel=entered.kernel,
        failure_file=entered.failure_file,
        origin=blame.origin(error, job.triton_module if job else "triton"),
    )


def is_a_check(error: BaseException) -> bool:
    """Return whether the error is an assertion, or `pytest.fail`. A program under `check` may have no pytest."""
    pytest = sys.modules.get("pytest")
    return isinstance(error, (AssertionError, pytest.fail.Exception) if pytest else AssertionError)


def _origin(error: BaseException) -> tuple[events.Stage, str] | None:
    """Return the stage that `error` or its explicit cause left, and what that stage logged."""
    return next((vars(link)[_ORIGIN] for link in blame.causes(error) if _ORIGIN in vars(link)), None)


def _chain(error: BaseException) -> list[BaseException]:
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and not any(link is seen for seen in chain):
        chain.append(link)
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    return chain
