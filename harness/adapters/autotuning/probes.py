"""Compiles autotune configurations in forked processes, which use the run's idle cores and may safely abort.

A probe only fills Triton's disk cache. It stays in the case's process group, so it ends with the case.
"""

from __future__ import annotations

import json
import select
import tempfile
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

from triton_compat.harness import recorder
from triton_compat.harness.adapters import tracking
from triton_compat.harness.adapters.patching import Function
from triton_compat.harness.adapters.tracking import Specialisation
from triton_compat.harness.forks import Channel, Child
from triton_compat.harness.protocol import events, locks

Outcome = Literal["compiled", "raised", "died"]

_SLOT_POLL_SECONDS = 0.2
_FIGURES = ("shared_bytes", "registers", "spills", "code", "seconds")  # of a specialisation, which a probe hands back


@dataclass
class _Probe:
    key: int
    specialisation: Specialisation
    folder: Path
    core: BinaryIO | None  # None for the one that runs on the case's own
    child: Child

    def fileno(self) -> int:
        """Return a descriptor that is readable once the process has a result, or is dead."""
        return self.child.channel.fileno()


def compile_apart(work: dict[int, tuple[Specialisation, Function]], core_folder: str | None) -> dict[int, Outcome]:
    if not work:
        return {}
    with tempfile.TemporaryDirectory(dir=recorder.folder) as scratch:
        return dict(_run(work, core_folder, Path(scratch)))


def _run(
    work: dict[int, tuple[Specialisation, Function]], core_folder: str | None, scratch: Path
) -> Iterator[tuple[int, Outcome]]:
    waiting = list(work)
    running: list[_Probe] = []

    def start_more() -> None:
        while waiting:
            own_is_free = all(probe.core is not None for probe in running)
            core = None if own_is_free else locks.borrow_core(core_folder)
            if core is None and not own_is_free:
                return
            key = waiting.pop(0)
            running.append(_start(key, *work[key], scratch / str(key), core, running))

    try:
        while waiting or running:
            start_more()
            # Should a compile hang, it is the oldest that has.
            with recorder.stage("compile", running[0].specialisation.id):
                while not (ready := select.select(running, [], [], _SLOT_POLL_SECONDS)[0]):
                    start_more()
            for probe in ready:
                running.remove(probe)
                yield probe.key, _finish(probe)
    finally:
        for probe in running:
            probe.child.kill()
            _reap(probe)


def _start(
    key: int,
    specialisation: Specialisation,
    compile: Function,
    folder: Path,
    core: BinaryIO | None,
    others: list[_Probe],
) -> _Probe:
    def compile_and_reply(channel: Channel) -> None:
        figures = {}
        with suppress(BaseException):
            for other in others:
                if other.core is not None:
                    other.core.close()  # or it would stay locked until this process ends
            recorder.begin(folder)
            with recorder.stage("compile", specialisation.id):
                compile()
            figures = {name: getattr(specialisation, name) for name in _FIGURES}
        channel.send(figures)

    folder.mkdir()
    return _Probe(key, specialisation, folder, core, Child(compile_and_reply, aside=True))


def _finish(probe: _Probe) -> Outcome:
    figures, status = probe.child.reply(), _reap(probe)
    if figures is None:
        tracking.report(probe.specialisation, "nothing", died=_death(probe.folder, status))
        return "died"
    if not figures:  # the autotuner is about to meet the same exception, and to decide what comes of it
        return "raised"
    vars(probe.specialisation).update(figures)
    tracking.report(probe.specialisation, "compiled")
    return "compiled"


def _reap(probe: _Probe) -> int:
    with probe.core or nullcontext():
        return probe.child.wait()


def _death(folder: Path, status: int) -> events.Death:
    if not (folder / "events").exists():
        return events.Death("compile", status, "")
    lines = map(json.loads, (folder / "events").read_bytes().splitlines())
    last = [fields for kind, fields in lines if kind == "Stage"][-1]
    stderr = (folder / "log").read_bytes()[last["log_offset"] :].decode(errors="replace")
    return events.Death(last["stage"], status, recorder.clip(stderr), last["failure_file"])
