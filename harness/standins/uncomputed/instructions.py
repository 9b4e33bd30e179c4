"""Tells what the running instruction of a frame calls, and changes its result.

Python insists that `float(x)` gives a float, so no object can answer it with a proxy. A trace function can act as soon
as the call is over, while the result is still on top of the frame's stack. CPython has no interface to that stack. It
follows the frame's variables in memory, and its depth at each instruction follows from the bytecode.

That layout is CPython's own, so memory is touched only on the releases that this was tested with. On any other,
`KNOWS_THE_STACK` is false, no callee is known and no result is replaced. The caller must then do without an answer.
"""

from __future__ import annotations

import bisect
import ctypes
import dis
import functools
import sys
import types
from typing import Any, Callable

_NEWEST_PYTHON = (3, 14)  # raise it once tests/samples/shown/replace_results.py passes on a newer one
_MOST_HEADER_WORDS = 64  # Python 3.9 has the longest header, of 45 words
_WORD = ctypes.sizeof(ctypes.c_void_p)
_BORROWED = 1  # from Python 3.14, this bit says that the stack holds no reference to the object
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION", "CALL_FUNCTION_KW", "CALL_FUNCTION_EX", "CALL_METHOD")
_OPERATORS = ("BINARY_", "INPLACE_", "UNARY_", "COMPARE_OP", "CONTAINS_OP")
_NO_NEXT = ("RETURN_VALUE", "RETURN_CONST", "RAISE_", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE")
_IN_PYTHON = (types.FunctionType, types.MethodType)

Trace = Callable[[types.FrameType, str, Any], Any]


def is_call(frame: types.FrameType) -> bool:
    return _running(frame)[0].opname in _CALLS


def is_modulo(frame: types.FrameType) -> bool:
    running, _ = _running(frame)
    return running.opname == "BINARY_MODULO" or (running.opname, running.argrepr) == ("BINARY_OP", "%")


def is_formatting(frame: types.FrameType) -> bool:
    return _running(frame)[0].opname.startswith(("FORMAT_", "CONVERT_VALUE"))


def has_result(frame: types.FrameType) -> bool:
    """Tell whether the instruction leaves one value on the stack, which may be replaced, and goes on to the next."""
    running, following = _running(frame)
    if sys.version_info >= (3, 13) and following.opname in ("POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE"):
        return False  # the jump takes its operand for a bool, and would never ask another object for its truth
    if running.opname == "LOAD_ATTR":
        return dis.stack_effect(running.opcode, running.arg) == 0
    return running.opname in _CALLS or running.opname.startswith(_OPERATORS)


def callee(frame: types.FrameType) -> int | None:
    """Return the `id` of what the frame is calling. It lies where the result will, or after an empty slot there."""
    if not (KNOWS_THE_STACK and is_call(frame)):
        return None
    slot = _top(frame, _running(frame)[1].offset)
    first, second = (word & ~_BORROWED for word in (ctypes.c_size_t * 2).from_address(slot))
    return first or second


def replace_result(
    frame: types.FrameType, change: Callable[[Any], Any], failed: Callable[[], None] = lambda: None
) -> None:
    """Make the instruction give `change(its result)`, or call `failed` if it raises.

    The first request for an instruction stands. The result of formatting a part of an f-string is the whole string.
    """
    if not KNOWS_THE_STACK:
        return
    waiting = frame.f_trace if isinstance(frame.f_trace, _Waiting) else _Waiting(frame)
    waiting.changes.setdefault(
        _after_the_string(frame) if is_formatting(frame) else _running(frame)[1].offset, (change, failed)
    )


def trace(frame: types.FrameType, function: Trace) -> None:
    """Set the frame's trace function, behind any replacement that waits there."""
    if isinstance(frame.f_trace, _Waiting):
        frame.f_trace.outer = function
    else:
        frame.f_trace = function


def replace_variables(frame: types.FrameType, lines: range, change: Callable[[Any], None]) -> None:
    """Hand the frame's variables to `change`, which may assign to them, once the frame has left these lines."""
    outer, tracer = frame.f_trace, _start_tracing()

    def wait(frame: types.FrameType, event: str, argument: Any) -> Any:
        if event == "return" or (event == "line" and frame.f_lineno not in lines):
            frame.f_trace = outer
            _stop_tracing(tracer)
            change(frame.f_locals)
            if isinstance(frame.f_trace, _IN_PYTHON):
                frame.f_trace(frame, event, argument)
        return frame.f_trace

    frame.f_trace = wait


class _Waiting:
    """This is a frame's trace function until it has made its changes."""

    def __init__(self, frame: types.FrameType) -> None:
        self.changes: dict[int, tuple[Callable[[Any], Any], Callable[[], None]]] = {}  # by the next one's offset
        self.outer: Trace | None = frame.f_trace
        self._opcodes = frame.f_trace_opcodes
        frame.f_trace, frame.f_trace_opcodes = self, True
        self._tracer = _start_tracing()
        # Python 3.12 must be asked for each instruction before tracing starts, and 3.13 anew afterwards.
        frame.f_trace_opcodes = False
        frame.f_trace_opcodes = True

    def __call__(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        is_over = event not in ("line", "opcode")
        due = None if is_over else self.changes.pop(frame.f_lasti, None)
        missed = [self.changes.pop(offset) for offset in [*self.changes] if is_over or offset < frame.f_lasti]
        if not self.changes:
            frame.f_trace, frame.f_trace_opcodes = self.outer, self._opcodes
            _stop_tracing(self._tracer)
        for _, failed in missed:
            failed()
        if due:
            _swap(_top(frame, frame.f_lasti), due[0])
        if event != "opcode" and isinstance(outer := self.outer if self.changes else frame.f_trace, _IN_PYTHON):
            outer(frame, event, argument)
        return frame.f_trace


def _start_tracing() -> Any:
    """Start tracing, and return the tracer that was there.

    One that is written in C, as coverage's is, calls no frame's own function, so it is put aside.
    """
    tracer = sys.gettrace()
    sys.settrace(tracer if isinstance(tracer, _IN_PYTHON) else _no_trace)
    return tracer


def _stop_tracing(tracer: Any) -> None:
    if sys.gettrace() is _no_trace:
        sys.settrace(tracer)


def _no_trace(frame: types.FrameType, event: str, argument: Any) -> None:
    return None


def _swap(address: int, change: Callable[[Any], Any]) -> None:
    slot = ctypes.c_size_t.from_address(address)
    held = slot.value
    old = ctypes.cast(held & ~_BORROWED, ctypes.py_object)
    new = change(old.value)
    if new is not old.value:
        ctypes.pythonapi.Py_IncRef(ctypes.c_void_p(id(new)))
        # From Python 3.14, the stack only ever borrows an immortal object, and a jump knows `True` by those very bits.
        is_borrowed = sys.version_info >= (3, 14) and vars(sys)["_is_immortal"](new)
        slot.value = id(new) | (_BORROWED if is_borrowed else 0)
        if not held & _BORROWED:
            ctypes.pythonapi.Py_DecRef(ctypes.c_void_p(held))


def _running(frame: types.FrameType) -> tuple[dis.Instruction, dis.Instruction]:
    """Return the running instruction, and the one after it."""
    offsets, listed = _instructions(frame.f_code)
    index = bisect.bisect_right(offsets, frame.f_lasti) - 1
    while listed[index].opname in ("EXTENDED_ARG", "PRECALL"):
        index += 1
    return listed[index], listed[min(index + 1, len(listed) - 1)]


def _after_the_string(frame: types.FrameType) -> int:
    """Return the offset after the instruction that builds the f-string, or after this one if it has no other part."""
    (offsets, listed), after = _instructions(frame.f_code), _running(frame)[1].offset
    depth = depths(frame.f_code)
    for each, following in zip(*(listed[bisect.bisect_left(offsets, after) + step :] for step in (0, 1))):
        if each.offset not in depth or depth[each.offset] < depth[after]:
            break
        if each.opname == "BUILD_STRING" and depth[following.offset] <= depth[after]:
            return following.offset
    return after


@functools.cache
def _instructions(code: types.CodeType) -> tuple[list[int], list[dis.Instruction]]:
    listed = list(dis.get_instructions(code))
    return [each.offset for each in listed], listed


@functools.cache
def depths(code: types.CodeType) -> dict[int, int]:
    """Return how many values are on the stack before the instruction at each offset."""
    offsets, listed = _instructions(code)
    handlers = getattr(dis.Bytecode(code), "exception_entries", ())
    waiting = [(0, 0), *((each.target, each.depth + each.lasti + 1) for each in handlers)]
    found: dict[int, int] = {}
    while waiting:
        offset, depth = waiting.pop()
        for each in listed[bisect.bisect_left(offsets, offset) :]:
            if each.offset in found:
                break
            found[each.offset] = depth
            if each.opcode in dis.hasjrel or each.opcode in dis.hasjabs:
                waiting.append((each.argval, depth + dis.stack_effect(each.opcode, each.arg, jump=True)))
            if each.opname.startswith(_NO_NEXT):
                break
            # A generator is started by sending it a value, which some Pythons leave out of their count.
            start = {"RETURN_GENERATOR": 1, "GEN_START": 0}.get(each.opname)
            depth += dis.stack_effect(each.opcode, each.arg, jump=False) if start is None else start
    return found


def _top(frame: types.FrameType, offset: int) -> int:
    """Return the address of the stack's top slot, before the instruction at `offset`."""
    code = frame.f_code
    cells = set(code.co_cellvars) - set(code.co_varnames if sys.version_info >= (3, 11) else ())
    variables = code.co_nlocals + len(cells) + len(code.co_freevars)
    return _memory(frame) + (_HEADER + variables + depths(code)[offset] - 1) * _WORD


def _memory(frame: types.FrameType) -> int:
    """Return the address of the frame's data. From Python 3.11, the field after `f_back` points to it."""
    if sys.version_info < (3, 11):
        return id(frame)
    return ctypes.c_size_t.from_address(id(frame) + object.__basicsize__ + _WORD).value


def _header(first_variable: object) -> int:
    """Return how many words come before a frame's variables, or 0 on a Python that may lay them out otherwise."""
    has_usual_objects = object.__basicsize__ == 2 * _WORD  # those of a free-threaded build are larger
    if sys.implementation.name != "cpython" or sys.version_info[:2] > _NEWEST_PYTHON or not has_usual_objects:
        return 0
    words, wanted = ctypes.cast(_memory(sys._getframe()), ctypes.POINTER(ctypes.c_size_t)), id(first_variable)
    return next((index for index in range(_MOST_HEADER_WORDS) if words[index] & ~_BORROWED == wanted), 0)


_HEADER = _header(object())
KNOWS_THE_STACK = bool(_HEADER)
