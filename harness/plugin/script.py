"""Runs a program as one case, as `python FILE ARGS`, `python -m MODULE` or `torchrun` would. pytest has no part."""

from __future__ import annotations

import atexit
import builtins
import gc
import importlib.util
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

from triton_compat.harness import blame, recorder
from triton_compat.harness.plugin import modules, observer
from triton_compat.harness.plugin.quiet import Quiet
from triton_compat.harness.protocol import children, events
from triton_compat.harness.protocol.job import Job, Script


class ScriptCase:
    """Runs one script and ends the process, also in gpu mode, so that nothing that it sets reaches the next."""

    def __init__(self, job: Job, case: str, at_its_end: Callable[[], None]) -> None:
        self._job = job
        self._script = job.scripts[case]
        self._case = case
        self._observing = ExitStack()
        self._pid = os.getpid()
        self._exit = os._exit
        self._kernels = False
        self._at_its_end = at_its_end  # not called if the script is stopped

    def run(self) -> NoReturn:
        self._observing.enter_context(observer.case(self._case))
        recorder.listeners.append(self._on_event)
        if self._job.stop_after is not None:
            Quiet(self._job.stop_after, self._stop)
        os._exit = self._exit_at_once
        atexit._clear()  # those are the worker's
        with recorder.stage("test"):
            error = _as_main(self._script)
            if os.getpid() != self._pid:  # the script forked, and this is its child
                os._exit(_status(error))
            self._at_its_end()
            self._end(error)

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, (events.Kernel, events.Tuning)):
            self._kernels = True

    def _stop(self) -> None:
        assert self._job.stop_after is not None
        if os.getpid() == self._pid and not _capturing(self._job):
            recorder.emit(events.Stopped(self._job.stop_after))
            self._end(None)

    def _exit_at_once(self, status: int) -> NoReturn:
        if os.getpid() != self._pid:
            self._exit(status)
        self._end(SystemExit(status))

    def _end(self, error: BaseException | None) -> NoReturn:
        observer.notice_interpreter()
        if _status(error) == 0:
            error = None
            try:
                observer.await_device()
            except Exception as fault:
                error = fault
                traceback.print_exc()
        recorder.flush()
        if error is not None:
            recorder.emit(events.Outcome("call", "failed", raised=_describe(error)))
        else:
            recorder.emit(events.Outcome("call", "passed"))
            if not self._kernels and not (recorder.folder and (recorder.folder / children.FOLDER).exists()):
                recorder.emit(events.Limit("note", f"{self._case} ran as a script, and ended with status 0"))
        self._observing.close()
        modules.tell_new()
        recorder.emit(events.Finished(unusable=self._job.mode == "gpu"))
        self._exit(0)


def _as_main(script: Script) -> BaseException | None:
    """Run the script, then do what Python does as it exits. Return the exception that ended it."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    error: BaseException | None = None
    try:
        if script.argv[0] == "torchrun":
            _run_module("torch.distributed.run", *script.argv[1:])
        elif script.argv[0] == "python":
            sys.path.insert(0, os.getcwd())
            _run_module(*script.argv[2:])
        else:
            _run_file(script, module)
    except SystemExit as ending:
        error = ending
        if ending.code is not None and not isinstance(ending.code, int):
            print(ending.code, file=sys.stderr)
    except BaseException as raised:
        error = raised
        traceback.print_exc(file=sys.__stderr__)
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    if "multiprocessing.util" in sys.modules:  # which waits for its processes. It may have registered with the worker.
        sys.modules["multiprocessing.util"]._exit_function()
    if _status(error) == 0:  # this closes the files that it left open
        vars(module).clear()
        gc.collect()
    return error


def _run_file(script: Script, module: ModuleType) -> None:
    loader = SourceFileLoader("__main__", script.path)
    vars(module).update(__file__=script.path, __cached__=None, __loader__=loader)
    sys.argv = list(script.argv)
    sys.path.insert(0, os.path.dirname(os.path.realpath(script.path)))
    sys.dont_write_bytecode = True
    code: Any = blame.passing_on(loader.get_code)("__main__")
    sys.dont_write_bytecode = False
    exec(code, vars(module))


def _run_module(name: str, *arguments: str) -> None:
    sys.argv = ["-m", *arguments]
    if blame.passing_on(importlib.util.find_spec)(name) is None:
        blame.passing_on(importlib.import_module)(name)  # which says so in the usual way
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]


def _status(error: BaseException | None) -> int:
    if not isinstance(error, SystemExit):
        return 0 if error is None else 1
    return error.code % 256 if isinstance(error.code, int) else int(error.code is not None)


def _describe(error: BaseException) -> events.Raised:
    """Describe the failure. A script that exits while it handles an exception has failed of that exception."""
    if isinstance(error, SystemExit) and error.__context__ is not None:
        error = error.__context__
    observer.explain(error)
    raised = recorder.describe(error)
    if isinstance(error, SystemExit):
        last_words = recorder.log_since(0).strip().rpartition("\n")[2]
        ending = f"the script exited with status {_status(error)}"
        raised.chain = [("SystemExit", f"{ending}, after printing: {last_words}" if last_words else ending)]
    return raised


def _capturing(job: Job) -> bool:
    from triton_compat.harness.adapters import gpu

    return job.mode == "gpu" and gpu.is_capturing()
