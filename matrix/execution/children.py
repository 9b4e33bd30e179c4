"""Adds what the Python processes of a case have reported to the facts of that case (`harness/process/children`)."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from triton_compat.core.wording import first_line
from triton_compat.harness.protocol import children, events
from triton_compat.matrix.environments import Built
from triton_compat.matrix.verdicts import verdict
from triton_compat.matrix.verdicts.facts import EventReader, Facts

_STARTUP = (
    f"import os; (file := os.environ.get({children.STARTUP!r})) and os.path.exists(file)"
    " and exec(open(file).read(), {'__file__': file, '__name__': 'triton_compat_startup'})\n"
)
_TORCHRUN = '#!/bin/sh\nexec "$(dirname "$0")/python" -m torch.distributed.run "$@"\n'
_SIGNALS = {
    "Aborted": signal.SIGABRT,
    "Segmentation fault": signal.SIGSEGV,
    "Bus error": signal.SIGBUS,
    "Illegal instruction": signal.SIGILL,
    "Floating": signal.SIGFPE,
}
# These speak of one process, or name files in its folder.
_ITS_OWN = (
    events.Stage, events.Waiting, events.Kernel, events.Outcome, events.Aborted, events.Stopped, events.Finished,
    events.Numbers, events.Tensors,
)  # fmt: skip


def equip(built: Built) -> None:
    """Have each Python of this environment report to the case that started it. `torchrun` must be one of those."""
    (site,) = built.python.parent.parent.glob("lib/*/site-packages")
    for path, text in ((site / "triton-compat.pth", _STARTUP), (built.python.with_name("torchrun"), _TORCHRUN)):
        if not path.exists():
            draft = path.with_name(f".{os.getpid()}")
            draft.write_text(text)
            draft.chmod(0o755)
            draft.replace(path)


class Children:
    """The Python processes of the case that has this folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / children.FOLDER
        self._readers: dict[Path, EventReader] = {}

    def read(self) -> list[events.Event]:
        """Return the events of all the processes since the last call."""
        for log in sorted(self._folder.glob("*/log")):
            if log.parent not in self._readers:
                self._readers[log.parent] = EventReader(log.parent)
        return [event for reader in self._readers.values() for event in reader.read()]

    @property
    def _all(self) -> list[Facts]:
        return [reader.facts for reader in self._readers.values()]

    def quiet(self) -> events.Stopped | None:
        """Return a `Stopped` event once each process that launches kernels has launched only known ones long enough."""
        telling = (events.Kernel, events.Tuning, events.Stopped, events.Finished)
        last = [next((each for each in reversed(own.events) if isinstance(each, telling)), None) for own in self._all]
        busy = [each for each in last if not isinstance(each, events.Finished | None)]
        stopped = [each for each in busy if isinstance(each, events.Stopped)]
        return stopped[0] if stopped and len(stopped) == len(busy) else None

    def limits_and_failures(self) -> list[events.Event]:
        """Return the events that bear on every case, if these processes were started while the tests were imported."""
        self.read()
        found = [event for child in self._all for event in _contribution(child)]
        return [each for each in found if isinstance(each, events.Limit) or verdict.is_failed_kernel(each)]

    def add_to(self, facts: Facts, *, in_compile_mode: bool) -> None:
        """Add the processes' events to the case's, which is then judged as if one process had done it all."""
        if not self._readers:
            return
        theirs = [event for child in self._all for event in _contribution(child)]
        failed_kernels = [each for each in (*verdict.kernels_of(facts), *theirs) if verdict.is_failed_kernel(each)]
        own = next((each for each in facts.all(events.Outcome) if each.outcome == "failed"), None)
        cause = self._cause(own, theirs)
        if own and any(kernel.died and not kernel.skipped for kernel in _kernels(theirs)):
            theirs.append(events.Aborted())
        elif own and cause:
            own.raised = cause
        elif cause and (cause.kernel or cause.origin):
            facts.events.append(events.Outcome("call", "failed", raised=cause))
        elif cause:  # the test may have wanted that
            theirs.append(_partial(f"a process of the test ended with {first_line(': '.join(cause.chain[0]))}"))
        elif not (own and own.raised and own.raised.kernel):
            theirs += [limit for child in self._all for limit in _doubts(child, own, in_compile_mode)]
        # The last word on a kernel counts, so its failure in one process comes after its success in another.
        facts.events[:] = [*theirs, *facts.events, *failed_kernels]

    def _cause(self, own: events.Outcome | None, theirs: list[events.Event]) -> events.Raised | None:
        """Return the child's exception that the case has failed of. One rank's failure makes the others fail too."""
        if own and own.raised and (own.raised.kernel or own.raised.origin):
            return None
        by_time = sorted(self._all, key=lambda child: (child.folder / "events").stat().st_mtime_ns)
        endings = [ending for child in by_time if (ending := _ending(child)) and (own or ending.outcome == "failed")]
        found = [ending.raised for ending in endings if ending.raised]
        if own is not None:
            found += [each.raised for each in _kernels(theirs) if each.raised and not each.skipped]
        if (cause := min(found, key=lambda each: not (each.kernel or each.origin), default=None)) is None:
            return None
        after = own.raised.chain if own and own.raised and not cause.kernel else []
        return replace(cause, chain=[*cause.chain, *after], failure_file=None)


def _ending(child: Facts) -> events.Outcome | None:
    """Return the exception that the child has reported, unless it then went on to another kernel."""
    last = next((each for each in reversed(child.events) if isinstance(each, events.Outcome | events.Kernel)), None)
    return last if isinstance(last, events.Outcome) else None


def _contribution(child: Facts) -> Iterator[events.Event]:
    """Yield the child's events that count for the case.

    Its output may go anywhere, so no failure of a child is whole enough for the compiler's cache.
    """
    yield from (event for event in child.events if not isinstance(event, _ITS_OWN))
    for raised in (each.raised for each in child.all(events.Outcome) if each.raised and each.raised.origin == "ours"):
        yield events.Limit("untested", f"triton-compat failed in a process of the test: {raised.chain[0][1][:200]}")
    stage = _cut_short_in(child)
    died = _death(child, stage) if stage else None
    for kernel in verdict.kernels_of(child):
        is_at_it = stage and verdict.identity(stage.kernel) == verdict.identity(kernel.kernel)
        yield replace(
            kernel,
            raised=kernel.raised and replace(kernel.raised, failure_file=None),
            died=replace(kernel.died, failure_file=None) if kernel.died else died if is_at_it else None,
        )
    if died and stage and not stage.kernel:
        yield _partial(
            f"a process of the test crashed: {first_line(died.stderr.rpartition('Fatal Python error: ')[2])}"
        )


def _doubts(child: Facts, own: events.Outcome | None, in_compile_mode: bool) -> Iterator[events.Limit]:
    """Yield the reasons to doubt a case in which no child is known to have failed."""
    stage, has_kernels = _cut_short_in(child), bool(child.all(events.Kernel))
    if stage and stage.kernel and not _death(child, stage):
        yield _partial(f"a process of the test was ended while it was at {stage.kernel.name}")
    elif own and stage and has_kernels:
        yield _partial("a process of the test was ended from outside, and the test may have failed of that")
    elif own and own.raised and own.raised.assertion and has_kernels and in_compile_mode:
        yield _partial("a check failed after another process had launched kernels, whose results were never computed")


def _cut_short_in(child: Facts) -> events.Stage | None:
    return None if child.last(events.Finished) else child.last(events.Stage)


def _partial(reason: str) -> events.Limit:
    return events.Limit("partial", reason)


def _death(child: Facts, stage: events.Stage) -> events.Death | None:
    """Return how the child crashed, or None if it was ended from outside."""
    file = child.folder / children.LAST_WORDS
    words = file.read_text(errors="replace") if file.exists() else ""
    number = next((number for name, number in _SIGNALS.items() if f"Fatal Python error: {name}" in words), None)
    return None if number is None else events.Death(stage.stage, -number, child.log(stage.log_offset) + words)


def _kernels(found: list[events.Event]) -> list[events.Kernel]:
    return [event for event in found if isinstance(event, events.Kernel)]
