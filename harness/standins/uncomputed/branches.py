"""Answers when Python needs a plain bool for a value that was never computed.

At a branch, both answers are tried in forks. If one only fails a check, the other is given. If both lead to the same
state, either will do. If they differ only in some numbers or strings, those variables, or the function's result,
become uncomputed. Otherwise the answer is a guess, as is all that the test does afterwards.

In a loop, the result is used again in later rounds if nothing else had a say in it.
"""

from __future__ import annotations

import inspect
import threading
import traceback
import types
from collections.abc import Collection
from typing import Any

from triton_compat.harness.adapters import frames
from triton_compat.harness.standins import state
from triton_compat.harness.standins.uncomputed import instructions, lookahead, processes, proxies, statements
from triton_compat.harness.standins.uncomputed.lookahead import End, Scope

_MOST_PATHS = 3000  # in one case, since each costs a fork; a branch after that is a guess
_MOST_WAITS = 16  # a loop that waits for a value to change is let out after this many rounds
_NO_TESTS = ("torch.", "numpy.", "triton.", "triton_compat.harness.", "_pytest.")
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def decide(subject: object, made_up: bool, is_our_check: bool = False) -> bool:
    """Return the answer to give for the truth of `subject`, whose made-up value says `made_up`."""
    case, asker = state.case, frames.caller("torch.")
    if frames.is_explaining(asker):
        return made_up
    processes.note_a_check()
    if (known := lookahead.remembered(subject)) is not None:
        return known
    asserted = statements.asserted_answer(asker) if state.following and not is_our_check else None
    if asserted is not None and not _can_be_caught(asker):
        return asserted
    if case.path is not None:
        return case.path.branch(subject)
    site = case.sites.setdefault((asker.f_code, asker.f_lasti, is_our_check), state.Site())
    stack = tuple((id(frame.f_code), frame.f_lasti) for frame in frames.up_to_the_test(asker))
    shortcut = site.shortcuts.pop(stack, state.Shortcut(0))
    rounds = shortcut.rounds = shortcut.rounds + 1
    if rounds & (rounds - 1):  # a shortcut is still made anew in rounds 1, 2, 4, 8 and so on
        site.shortcuts[stack] = shortcut
        if shortcut.answer is not None:
            return lookahead.remember(subject, shortcut.answer)
        _leave_uncomputed(asker, shortcut.lines, shortcut.names)
        return made_up
    ends: dict[bool, list[End]] = {}
    by_variables = None
    for scope in _scopes(asker):
        for answer in (site.failing, not site.failing):
            if (found := lookahead.explore(scope, subject, answer, asker)) is None:
                return answer  # this process is the fork
            if all(end.kind == "failed-check" and end.snapshot is None for end in found):
                if site.failing != answer:
                    site.failing, site.shortcuts = answer, {}
                if all(end.is_certain for end in found) and (is_our_check or statements.is_a_plain_test(asker)):
                    site.shortcuts[stack] = state.Shortcut(rounds, not answer)
                return lookahead.remember(subject, not answer)
            ends[answer] = found
        names, lines = _differing_variables(ends), scope.lines if scope.frame is asker else None
        if scope.extent == "statement" and lines and _only_assigns(asker, ends, names):
            site.shortcuts[stack] = state.Shortcut(rounds, None, lines, names)
        if (settled := _settle(ends)) is not None:
            return settled
        if names and lines and not by_variables:
            by_variables = lines, names
            if site.sets_variables:
                break
        if names and scope.extent == "function" and not by_variables and _leave_result(scope.frame):
            return made_up
    if by_variables:
        site.sets_variables = True
        _leave_uncomputed(asker, *by_variables)
        return made_up
    guess()
    site.guesses += 1
    going_on = [answer for answer in ends if any(end.kind == "open" for end in ends[answer])]
    answer = going_on[0] if len(going_on) == 1 else made_up  # the path that goes on may reach more kernels
    return is_our_check or answer != (site.guesses % _MOST_WAITS == 0)


def holds() -> bool:
    """Tell whether a check of ours on uncomputed values holds. Its failure is tried only if the test might catch it."""
    processes.note_a_check()
    return (state.following and not _can_be_caught(frames.caller("torch.testing."))) or decide(object(), True, True)


def may_raise(error: Exception) -> None:
    """Stand for an operation that raises `error` for some values. That is a check like any other."""
    if state.following and not holds():
        raise error


def is_a_stand_in(error: BaseException) -> bool:
    """Tell whether the error is one of `may_raise`, and so a failed check."""
    return any(frame.f_code is may_raise.__code__ for frame, _ in traceback.walk_tb(error.__traceback__))


def needs_plain_bools() -> bool:
    """Tell whether a running file compares something with `is True` or `is False`, which no proxy can answer."""
    asking = frames.up_to_the_test(frames.caller("torch."))
    files = {frame.f_code.co_filename for frame in asking if not frames.module(frame).startswith(_NO_TESTS)}
    return any(map(statements.tests_identity, files))


def guess(action: str = "depends on a value that only a GPU can give") -> None:
    """Leave the case without an answer, since a made-up value is about to choose what the test does."""
    if state.case.path is not None:
        return state.case.path.convert()
    state.case.guessed = True
    reader = frames.quote(frames.caller("torch.", "numpy.", "triton.", "triton_compat.harness."))
    state.tell("guessed" if state.following else "untested", f"{reader} {action}")


def _scopes(frame: types.FrameType) -> list[Scope]:
    """Return how far paths may be followed, from the cheapest. The list is empty if none can be tried."""
    module = frames.module(frame)
    in_the_test = module.startswith("triton.tools.") or not module.startswith(("triton.", "triton_compat.harness."))
    can_fork = threading.current_thread() is threading.main_thread() and state.case.paths < _MOST_PATHS
    if not (state.following and in_the_test and can_fork):
        return []
    while frame.f_code.co_flags & _SUSPENDS and frame.f_back and frame.f_back in frames.up_to_the_test(frame):
        frame = frame.f_back
    scopes = [Scope(frame, "statement", lines)] if (lines := statements.lines(frame)) else []
    scopes += [Scope(frame, "try", lines)] if (lines := statements.lines_of_try(frame)) else []
    scopes += [Scope(frame, "function"), Scope(frame, "test")]
    return scopes[:1] if state.case.guessed or state.case.unsettled else scopes


def _settle(ends: dict[bool, list[End]]) -> bool | None:
    """Return an answer that hides nothing, if these ends show one."""
    going_on = {answer: [end for end in ends[answer] if end.kind != "failed-check"] for answer in ends}
    if not any(going_on.values()):  # the test fails either way: later, and perhaps for a reason of its own
        going_on = {answer: [end for end in ends[answer] if end.snapshot] for answer in ends}
    answers = [answer for answer in ends if going_on[answer]]
    rest = [end for answer in answers for end in going_on[answer]]
    states, outcomes = {(end.snapshot, repr(end.scalars)) for end in rest}, {(end.kind, end.place) for end in rest}
    same_state = len(states) == 1 and rest[0].snapshot is not None
    same_outcome = len(outcomes) == 1 and rest[0].kind != "open"
    if len(answers) == 1 or same_state or same_outcome:
        return min(answers, key=lambda answer: len(ends[answer]))
    return None


def _only_assigns(frame: types.FrameType, ends: dict[bool, list[End]], names: set[str]) -> bool:
    """Tell whether each answer has one path with no choice on it, and they differ in just the assigned variables."""
    both = [end for answer in ends for end in ends[answer]]
    is_certain = len(both) == 2 and all(end.is_certain and end.snapshot for end in both)
    return is_certain and bool(names) and statements.is_a_plain_test(frame) and statements.assigned(frame) == names


def _differing_variables(ends: dict[bool, list[End]]) -> set[str]:
    """Return the variables in which the paths differ, if they differ in nothing else, nor in any variable's type."""
    rest = [end for answer in ends for end in ends[answer] if end.kind != "failed-check"]
    outlines = {(end.snapshot, *((name, kind) for name, (kind, _) in sorted(end.scalars.items()))) for end in rest}
    if len(outlines) != 1 or rest[0].snapshot is None:
        return set()
    return {name for end in rest for name, held in end.scalars.items() if held != rest[0].scalars[name]}


def _leave_uncomputed(frame: types.FrameType, lines: range, names: Collection[str]) -> None:
    """Give these variables proxies, once the frame has left these lines."""

    def change(variables: Any) -> None:
        state.case.unsettled -= 1
        for name in {*names} & {*variables}:
            variables[name] = proxies.proxy(proxies.plain(variables[name]))

    state.case.unsettled += 1
    instructions.replace_variables(frame, lines, change)


def _leave_result(frame: types.FrameType) -> bool:
    """Give the function's caller a proxy. Return False unless the caller has called it directly and by its name."""
    caller, name = frame.f_back, frame.f_code.co_name
    if caller is None or not instructions.is_call(caller):
        return False
    named = [names.get(name) for names in (frame.f_globals, caller.f_locals)]
    if instructions.callee(caller) not in {
        id(each) for each in named if type(each) is types.FunctionType and each.__code__ is frame.f_code
    }:
        return False
    instructions.replace_result(caller, lambda result: proxies.proxy(proxies.plain(result)), guess)
    return True


def _can_be_caught(frame: types.FrameType) -> bool:
    in_a_thread = threading.current_thread() is not threading.main_thread()
    return in_a_thread or any(map(statements.may_catch, frames.up_to_the_test(frame)))
