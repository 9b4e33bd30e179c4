"""Watches the launches of a case of `run`. Each distinct one becomes an event and, where kernels run, is offered."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from triton_compat.harness import recorder
from triton_compat.harness.adapters import tracking
from triton_compat.harness.adapters.capture import watcher
from triton_compat.harness.launches.link import Link, locations_of
from triton_compat.harness.numbers import launches as checked
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.protocol.launches import Launch, Offer
from triton_compat.harness.protocol.locks import Use


def install(job: Job) -> None:
    if job.link is None:
        watcher.listener = _Recording()
        return
    watcher.listener = link = _Offering(job.link, job.mode)
    tracking.before_launch.append(link.offer_compiled)
    if job.mode == "gpu":  # the processes that a case starts are then watched as those of `check` are
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [job.link, os.environ.get("PYTHONPATH")]))


class _Recording:
    """Turns launches into events. A fork that only looks ahead has no folder for events, and records nothing."""

    def begin(self, launch: Launch, tensors: list[Any]) -> None:
        if recorder.folder is not None:
            recorder.emit(events.Launching(launch))

    def again(self, launch: Launch, tensors: list[Any]) -> None:
        pass

    def end(self, launch: Launch) -> None:
        if recorder.folder is not None:
            recorder.emit(events.Launched.of(launch))


class _Offering(Link):
    """Offers each launch once it is compiled, so that workers compile side by side and fill the cache for the tries."""

    _recording = _Recording()
    _thread = threading.local()

    def begin(self, launch: Launch, tensors: list[Any]) -> None:
        self._follow_tables(launch, tensors)
        self._recording.begin(launch, tensors)
        self._thread.compiling = None if launch.ahead else (launch, locations_of(tensors))

    def offer_compiled(self) -> None:
        if compiled := vars(self._thread).pop("compiling", None):
            checked.offered(compiled[0].id)
            self._offer(*compiled)

    def end(self, launch: Launch) -> None:
        self._thread.compiling = None
        self._recording.end(launch)

    def _with_case(self, offer: Offer) -> Offer:
        return replace(offer, case=recorder.case, referenced=checked.is_referenced(), from_worker=True)

    @contextmanager
    def _waiting(self, use: Use) -> Iterator[None]:
        """Hold the lock on the GPU for the tries, which take none themselves."""
        with recorder.using_gpu(use), recorder.stage("replay"):
            recorder.emit(events.Waiting())
            yield

    def _lose(self, why: str) -> None:
        recorder.emit(events.Limit("partial", why))
