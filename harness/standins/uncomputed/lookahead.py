"""Finds out where one answer at a branch leads, by giving that answer in a fork of the test's process.

The fork forks again at each further branch, and each path reports its end. A path is cut off before it compiles a
kernel or changes anything outside its process.
"""

from __future__ import annotations

import inspect
import json
import mmap
import os
import random
import signal
import subprocess
import sys
import traceback
import types
import warnings
from dataclasses import astuple, dataclass, field
from typing import Any, Literal, NoReturn

from triton_compat.harness import recorder
from triton_compat.harness.adapters import frames
from triton_compat.harness.protocol import events
from triton_compat.harness.standins import blame, state
from triton_compat.harness.standins.uncomputed import branches, instructions, isolation, snapshot, statements

# A path that goes beyond one of these limits is cut off. That may cost an answer, and never gives a wrong one.
_MOST_PATHS = 64  # from one answer, since each further branch doubles them
_CPU_SECONDS = 5.0  # of one path; time on the CPU does not grow on a busy machine
_CPU_SECONDS_AFTER_THE_SCOPE = 0.5  # enough for the caller to check what was returned
_CPU_SECONDS_FOR_A_MESSAGE = 0.5
_WALL_SECONDS = 120  # for a path that waits, as on a lock of a thread that the fork lacks
_MOST_ANSWERS = 8  # that the test remembers, since each keeps its tensor alive
_WITHOUT_COMPILING = ("setup", "test", "teardown", "launch", "reference", "check")
_fork = os.fork

Kind = Literal["failed-check", "error", "passed", "open"]  # `open`: it was cut off


@dataclass(frozen=True)
class Scope:
    """This says how far a path is followed: out of some `lines` of a frame, out of the frame, or to the test's end."""

    frame: types.FrameType
    extent: Literal["statement", "try", "function", "test"]
    lines: range | None = None


@dataclass(frozen=True)
class End:
    kind: Kind
    place: str = ""  # of the exception
    snapshot: str | None = None  # as the path left its scope
    scalars: dict[str, Any] = field(default_factory=dict)  # the variables that the snapshot leaves out
    is_certain: bool = False  # that it would end so again from the same call stack: it had no other choice on its way


def explore(scope: Scope, subject: object, answer: bool, asker: types.FrameType) -> list[End] | None:
    """Return the ends of the paths that `answer` leads to. The fork gets None, and must go on with that answer."""
    try:
        reader, writer = os.pipe()
        child = _split()
    except OSError:
        return [End("open")]
    if not child:
        state.case.path = TriedPath(scope, writer, asker)
        remember(subject, answer)
        return None
    os.close(writer)
    with open(reader) as pipe:
        ends = [End(*json.loads(line)) for line in pipe]
    state.case.paths += len(ends)
    return ends if _reported(child) and ends else [*ends, End("open")]


def remember(subject: object, answer: bool) -> bool:
    """Keep the answer and return it, since `a and b` asks `a` twice. A fork keeps all, and the test its last few."""
    answers = state.case.answers
    answers[id(subject), state.case.writes] = subject, answer
    if state.case.path is None and len(answers) > _MOST_ANSWERS:
        del answers[next(iter(answers))]
    return answer


def remembered(subject: object) -> bool | None:
    return state.case.answers.get((id(subject), state.case.writes), (None, None))[1]


class TriedPath:
    """This follows one path from inside its fork, and reports its end."""

    def __init__(self, scope: Scope, pipe: int, asker: types.FrameType) -> None:
        self.scope, self._pipe = scope, pipe
        self._count = mmap.mmap(-1, 1)  # of paths; later forks share it
        self._raised: BaseException | None = None
        self._left = False
        self._snapshot: str | None = None
        self._scalars: dict[str, Any] = {}
        self._converted = False
        self._talked = False  # to another process, so its end here is not all that it leads to
        self._asker, self._asked_at, self._is_certain = asker, (asker.f_code.co_filename, asker.f_lineno), True
        # What the function was given outlives it.
        given = inspect.getargvalues(scope.frame)
        names = [*given.args, given.varargs or "", given.keywords or "", *scope.frame.f_code.co_freevars]
        self._given = [given.locals.get(name) for name in names]
        recorder.folder, recorder.listeners[:] = None, [self._event]
        isolation.isolate(pipe, self.cut_off, self._talk)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.signal(signal.SIGPROF, lambda *_: self._out_of_time())
        _start_clocks()
        *_, test = scope.frame, *frames.up_to_the_test(scope.frame)
        self._test = None if test.f_code.co_flags & inspect.CO_GENERATOR else test
        for frame in (scope.frame, *frames.up_to_the_test(asker)):
            instructions.trace(frame, self._trace)
        sys.settrace(self._enter)

    def branch(self, subject: object) -> bool:
        self._count[0] = min(self._count[0] + 1, _MOST_PATHS)
        if self._left or self._count[0] == _MOST_PATHS:
            self.cut_off()
        child = _split()
        if not child:
            _start_clocks()
        elif not _reported(child):
            self.cut_off()
        return remember(subject, bool(child))

    def convert(self) -> None:
        """Cut the path off as a made-up number steers it, unless a failed check is only making its message."""
        if self._left or not statements.can_only_raise(self.scope.frame):
            self.cut_off()
        if not self._converted:
            signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_FOR_A_MESSAGE)
        self._converted = True

    def _talk(self) -> None:
        self._talked = True

    def _out_of_time(self) -> NoReturn:
        """End the path. One that is only making a long message for its `raise` counts as a failed check."""
        frame = self.scope.frame
        certain = statements.can_only_raise(frame) and not any(map(statements.may_catch, frames.up_to_the_test(frame)))
        self.end("failed-check" if self._converted and not self._left and certain else "open")

    def cut_off(self) -> NoReturn:
        self.end("open")

    def fail(self, error: BaseException) -> NoReturn:
        steps = list(traceback.walk_tb(error.__traceback__))
        place = f"{type(error).__name__} {[(frame.f_code.co_name, line) for frame, line in steps]}"
        raiser = steps[-1][0]
        if isinstance(error, AssertionError) and raiser is not self._asker and frames.is_the_program(self._asker):
            self._is_certain &= frames.module(raiser).startswith(("torch.testing.", frames.STANDINS))
        by_a_child = isinstance(error, subprocess.CalledProcessError) and type(error.returncode) is not int
        is_check = branches.is_a_stand_in(error) or by_a_child or (self._is_a_check(error) and not blame.explain(error))
        is_our_doing = isinstance(error, (EOFError, OSError))  # the path has lost its pipes and sockets
        self.end("failed-check" if is_check else "open" if is_our_doing else "error", place)

    def end(self, kind: Kind, place: str = "") -> NoReturn:
        kind = "open" if self._talked and kind != "failed-check" else kind
        is_certain = self._is_certain and bool(self._raised or (self._left and self.scope.lines))
        end = End(kind, place, self._snapshot, self._scalars, is_certain)
        end = End("open") if self._converted and kind != "failed-check" else end
        os.write(self._pipe, f"{json.dumps(astuple(end))}\n".encode())
        os._exit(0)

    def _is_a_check(self, error: BaseException) -> bool:
        """Tell whether the error is an assertion, an exit, or a `raise` in the function that branched."""
        last = error.__traceback__
        while last is not None and last.tb_next is not None:
            last = last.tb_next
        if isinstance(error, SystemExit):
            return bool(error.code)
        if (pytest := sys.modules.get("pytest")) and isinstance(error, (pytest.skip.Exception, pytest.xfail.Exception)):
            return False
        here = last and last.tb_frame is self.scope.frame and frames.is_at(last.tb_frame, "RAISE", last.tb_lasti)
        return bool(here) or recorder.is_a_check(error)

    def _event(self, event: events.Event) -> None:
        if isinstance(event, events.Outcome):
            if event.outcome != "passed":
                self.end("failed-check" if event.raised and event.raised.assertion else "error", repr(event))
            if event.phase == "teardown":
                self.end("passed")
        elif isinstance(event, events.Stage):
            if event.stage not in _WITHOUT_COMPILING:
                self.cut_off()
        elif not (isinstance(event, events.Limit) and event.kind == "note"):
            self.cut_off()

    def _enter(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        """Give up certainty at a call, since another function may be called next time. A generator is only resumed."""
        if not self._is_certain or not frames.is_the_program(frame):
            return None
        if frames.module(frame).startswith("pluggy.") or frame.f_code.co_filename.startswith("<frozen"):
            return None
        self._is_certain = bool(frame.f_code.co_flags & inspect.CO_GENERATOR)
        return self._trace

    def _trace(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        scope = self.scope
        returns = event == "return" and frames.is_at(frame, "RETURN")
        leaves = (
            bool(event == "line" and frame is scope.frame and scope.lines and frame.f_lineno not in scope.lines)
            and not self._is_unwinding()
        )
        if event == "line" and not leaves and self._is_certain and frames.is_the_program(frame):
            self._is_certain = not statements.has_a_choice(frame, besides=self._asked_at)
        if event == "exception" and frame in (scope.frame, self._test):
            self._raised = argument[1].with_traceback(argument[2])
        elif event == "return" and not returns and frame is self._test and self._raised is not None:
            self.fail(self._raised)  # pytest would take long to say so, and Hypothesis would look for a smaller example
        elif frame is not scope.frame or self._left or scope.extent == "test":
            pass
        elif returns:
            self._scalars = snapshot.scalars({"the result": argument})
            self._leave(
                frame.f_back,
                None if self._scalars else argument,
                self._given,
                sys.modules.get(frames.module(frame)[:-1]),
            )
        elif leaves:
            self._scalars = snapshot.scalars(frame.f_locals)
            self._leave(frame, frame.f_lasti)
        return self._trace

    def _is_unwinding(self) -> bool:
        """Tell whether an exception has taken the path out of its lines."""
        return self._raised is not None and (self.scope.extent != "try" or sys.exc_info()[1] is self._raised)

    def _leave(self, frame: types.FrameType | None, *more: object) -> None:
        self._left = True
        try:
            digest = None if self._talked else snapshot.take(frame, *more, besides=self._scalars)
            self._snapshot = digest or f"unlike any other: {os.getpid()}"
        except Exception:  # it must not reach the test
            self.cut_off()
        if self.scope.lines:
            self.cut_off()
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_AFTER_THE_SCOPE)


def _split() -> int:
    numbers = random.getstate()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about threads
        child = _fork()
    random.setstate(numbers)  # Python seeds a fork afresh
    return child


def _reported(child: int) -> bool:
    return os.waitpid(child, 0)[1] == 0


def _start_clocks() -> None:
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
    signal.alarm(_WALL_SECONDS)
