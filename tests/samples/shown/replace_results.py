"""Replaces the results of calls in every kind of place. It needs only Python, and is given the module to try."""

import asyncio
import contextlib
import gc
import importlib.util
import math
import sys
import weakref

spec = importlib.util.spec_from_file_location("instructions", sys.argv[1])
instructions = importlib.util.module_from_spec(spec)
spec.loader.exec_module(instructions)
failures, made = [], []


class Result:
    def __init__(self, value, callee):
        self.facts = value, callee
        made.append(weakref.ref(self))


class Number:
    def __float__(self):
        frame = sys._getframe(1)
        callee = instructions.callee(frame)
        instructions.replace_result(frame, lambda value: Result(value, callee), lambda: failures.append(callee))
        return 4.0

    def __index__(self):
        frame = sys._getframe(1)
        callee = instructions.callee(frame)
        instructions.replace_result(frame, lambda value: Result(value, callee), None)
        return 4

    def __format__(self, specification=""):
        instructions.replace_result(sys._getframe(1), lambda text: f"<{text}>" if type(text) is str else text, None)
        return "x"

    __repr__ = __format__


x = Number()


def plain(a=1, *rest, b=2):
    return [a, b, (7, {"k": float(x)})][2][1]["k"]


def with_cells(argument=1):
    own = 2

    def inner():
        return float(x if argument and own else None)

    return inner() if float(x) else None


def argument_is_a_cell(argument=1):
    return (lambda: argument) and float(x)


def in_blocks():
    for _ in range(2):
        with contextlib.nullcontext():
            try:
                raise KeyError
            except KeyError:
                try:
                    raise OSError
                finally:
                    return float(x)  # noqa: B012


def in_a_generator():
    def numbers():
        yield from ()
        for _ in range(2):
            yield float(x)

    return list(numbers())[1]


def in_a_coroutine():
    async def number():
        await asyncio.sleep(0)
        return float(x)

    return asyncio.run(number())


def in_a_comprehension():
    return [[float(each) for each in (x, x)] for _ in "ab"][1][1]


def in_a_class():
    class Body:
        value = float(x)

    return Body.value


def starred():
    return float(*[x])


def in_a_long_module():
    names = {"x": x}
    exec("".join(f"v{index} = {index}.5\n" for index in range(300)) + "found = float(x)", names)
    return names["found"]


def variables():
    kept, cell, new = 1, 2, {"kept": 4, "cell": 5}
    line = sys._getframe().f_lineno + 1
    instructions.replace_variables(sys._getframe(), range(line, line + 2), lambda own: own.update(new))
    kept = 3
    return kept, (lambda: cell)()


def check():
    assert variables() == (4, 5)
    places = plain, with_cells, argument_is_a_cell, in_blocks, in_a_generator, in_a_coroutine, in_a_comprehension
    for place in (*places, in_a_class, starred):
        assert place().facts == (4.0, id(float)), place
    assert int(x).facts == (4, id(int))
    assert math.sqrt(x).facts == (2.0, id(math.sqrt))
    assert math.isclose(x, 4, rel_tol=0.1).facts == (True, id(math.isclose))
    assert ("%.1f" % x).facts == ("4.0", None)  # noqa: UP031
    assert [f"{x}", f"a{x:>{4}}b{x!r}c", f"{x}{float(x).facts[0]}", repr(x)] == ["<x>", "<axbxc>", "<x4.0>", "<x>"]
    assert (f"{x!r:>2}{1 if made else 2}", f"{x}", f"{1}{2}") == ("< x1>", "<x>", "12")
    with contextlib.suppress(ValueError):
        math.acos(x)
    assert failures.pop() == id(math.acos)


assert in_a_long_module().facts == (4.0, id(float))
for _ in range(100):  # Python specialises code that is run often
    check()
assert sys.gettrace() is None

lines = []
sys.settrace(tracer := lambda frame, event, argument: lines.append((frame.f_code.co_name, event)) or tracer)
check()
assert sys.gettrace() is tracer
sys.settrace(None)
assert [event for name, event in lines if name == "plain"] == ["call", "line", "return"]


class Box:
    """A jump may take the result of `in` for a bool without asking, and knows a bool by its bits on the stack."""

    def __init__(self, answer):
        self.answer = answer

    def __contains__(self, item):
        if instructions.has_result(frame := sys._getframe(1)):
            instructions.replace_result(frame, lambda value: self.answer)
            return not self.answer
        return bool(self.answer)


for answer in (True, False, [0], []):
    assert ("yes" if 1 in Box(answer) else "no") == ("yes" if answer else "no")
    found = 1 in Box(answer)
    assert found is answer and ("yes" if found else "no") == ("yes" if answer else "no")


def watched():
    return 4.0


def watch(frame, event, argument):
    if event == "return" and frame.f_code is watched.__code__:
        instructions.replace_result(frame.f_back, lambda value: Result(value, None), lambda: failures.append(None))


def while_watched():
    first = [watched(), watched(*[])]
    second = watched()
    return [*first, second, (lambda: watched())()]


sys.setprofile(watch)
for _ in range(100):
    assert [each.facts for each in while_watched()] == [(4.0, None)] * 4 and not failures
sys.setprofile(None)

gc.collect()
assert len(made) > 1000 and not any(each() for each in made)
print("replaced")
