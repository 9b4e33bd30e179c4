"""Observes, from the inside, a process that a case has started, and writes its events into a folder of its own."""

from __future__ import annotations

import atexit
import ctypes
import faulthandler
import importlib.util
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from triton_compat.harness import recorder
from triton_compat.harness.forks import Child
from triton_compat.harness.process import children
from triton_compat.harness.process.children import ports
from triton_compat.harness.protocol import children as protocol
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.protocol.launches import CASE

_exit, _enable_faulthandler = os._exit, faulthandler.enable
_current: _ObservedProcess | None = None


@contextmanager
def importing() -> Iterator[None]:
    """Begin to observe a new process, which imports torch or Triton in here."""
    case_folder = Path(os.environ.get(protocol.CASE_FOLDER, os.devnull))
    home = next((each for each in (case_folder, case_folder.parent) if (each / "job.json").exists()), None)
    if home is None or children.has_no_card():  # the first has outlived its worker
        yield
        return
    job = Job.load(home / "job.json")
    children.report_to(case_folder)
    children.pass_on()
    if job.mode == "gpu":
        yield
        if importlib.util.find_spec("torch"):
            ports.install()
        return
    child = _ObservedProcess(job)
    yield
    spec = importlib.util.find_spec(job.triton_module) if job.triton_module not in sys.modules else None
    origin = spec.origin if spec else getattr(sys.modules.get(job.triton_module), "__file__", None)
    if origin != (home / "triton").read_text():
        reason = "the test started another Python, which does not have the Triton under test"
        return recorder.emit(events.Limit("partial", reason))
    try:
        child.observe_new()
    except Exception as error:
        recorder.emit(events.Limit("untested", f"a process that the test started could not be observed: {error!r}"))


def observe_forks(job: Job) -> None:
    """Observe each fork that the program makes. Our own, which run a case or do work aside, are left alone."""

    def adopt() -> None:
        if recorder.folder and not str(sys._getframe(1).f_globals.get("__name__")).startswith("triton_compat.harness."):
            _ObservedProcess(job).observe()

    os.register_at_fork(after_in_child=adopt)


class _ObservedProcess:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._pid = os.getpid()
        self._observing = ExitStack()
        self._describing = False
        name = f"{self._pid}-{time.monotonic_ns()}"  # a process keeps its id when it becomes another program
        self._folder = recorder.folder = children.case_folder() / protocol.FOLDER / name
        self._folder.mkdir(parents=True)
        (self._folder / "log").symlink_to(children.case_folder() / "log")
        (self._folder / children.INDEPENDENT).touch()

    def observe_new(self) -> None:
        from triton_compat.harness.launches import case as launches
        from triton_compat.harness.plugin import modules, observer

        observer.install(self._job, prove=False)
        launches.install(self._job)
        ports.install()
        observe_forks(self._job)
        modules.pass_over_present()
        self._observing.callback(modules.tell_new)
        self._observing.callback(observer.notice_interpreter)
        self._observing.enter_context(observer.case(os.environ.get(CASE, "")))
        self._follow()
        # After Inductor has compiled for a stand-in, one of the native exit handlers crashes.
        libc = ctypes.CDLL(None)
        atexit.register(libc.on_exit, libc._exit, None)

    def observe(self) -> None:
        """Observe a fork. It has the stand-ins already, with all that they know."""
        from triton_compat.harness import adapters, inductor

        for part in (adapters, inductor):
            self._observing.enter_context(part.case())
        self._follow()

    def _follow(self) -> None:
        """Learn how this process ends."""
        from triton_compat.harness.plugin.quiet import Quiet

        global _current
        if _current is None:
            _hook()
        _current = self
        _enable_faulthandler(open(self._folder / protocol.LAST_WORDS, "w"), all_threads=False)  # noqa: SIM115
        if self._job.scripts and self._job.stop_after is not None:
            Quiet(self._job.stop_after, self._offer_to_stop)
        if self._is_of_multiprocessing():
            (self._folder / children.INDEPENDENT).unlink()
        self._observing.enter_context(recorder.stage("test"))

    @staticmethod
    def _is_of_multiprocessing() -> bool:
        """Return whether `multiprocessing` started this process. Only the parent then knows if it is a daemon."""
        return any(_module(frame).startswith("multiprocessing.") for frame, _ in traceback.walk_stack(sys._getframe()))

    @property
    def is_here(self) -> bool:
        return os.getpid() == self._pid

    def met(self, error: BaseException, *, fatal: bool) -> None:
        from triton_compat.harness.plugin import observer

        if self.is_here and not self._describing and isinstance(error, Exception):
            self._describing = True
            observer.explain(error)
            unread = fatal and os.path.sameopenfile(2, os.open(self._folder / "log", os.O_PATH))
            recorder.emit(events.Outcome("call", "failed" if unread else "xfailed", raised=recorder.describe(error)))
            self._describing = False

    def finish(self) -> None:
        if self.is_here:
            self._pid = 0
            self._observing.close()
            recorder.emit(events.Finished())

    def _offer_to_stop(self) -> None:
        """Say that this rank may be stopped. The run will kill it, so a fork first reports what its end would."""
        if self.is_here:
            Child(lambda channel: self._observing.close(), aside=True).wait()
            recorder.emit(events.Stopped(self._job.stop_after or 0))


def _hook() -> None:
    """Hook the ends of the process. There are many, but whoever reports an exception first formats its traceback."""
    show, describe = sys.excepthook, traceback.TracebackException.__init__

    def show_and_record(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        _this().met(error, fatal=True)
        show(kind, error, trace)

    def describe_and_record(self: Any, kind: Any, error: BaseException, *args: Any, **kwargs: Any) -> None:
        callers = (_module(frame) for frame, _ in traceback.walk_stack(sys._getframe(1)))
        reporter = next((name for name in callers if not name.startswith(("traceback.", "logging."))), "")
        if kwargs.get("_seen") is None and not reporter.startswith(("torch._", "triton.", "triton_compat.harness.")):
            _this().met(error, fatal=reporter == "multiprocessing.process.")
        describe(self, kind, error, *args, **kwargs)

    def finish_and_exit(status: int) -> NoReturn:
        try:
            _this().finish()
        finally:
            _exit(status)

    sys.excepthook, os._exit = show_and_record, finish_and_exit
    traceback.TracebackException.__init__ = describe_and_record  # type: ignore[assignment]
    faulthandler.enable = lambda *args, **kwargs: None
    atexit.register(lambda: _this().finish())


def _this() -> _ObservedProcess:
    assert _current is not None
    return _current


def _module(frame: Any) -> str:
    return f"{frame.f_globals.get('__name__')}."
