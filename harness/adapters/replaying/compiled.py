"""A launch of a compiled kernel, met at its launcher."""

from __future__ import annotations

import functools
import gc
import inspect
import os
import signal
from dataclasses import dataclass
from typing import Any

from triton_compat.harness import recorder
from triton_compat.harness.adapters import cache
from triton_compat.harness.adapters.generations import Generation
from triton_compat.harness.adapters.identity import Call
from triton_compat.harness.adapters.patching import Function
from triton_compat.harness.adapters.replaying import ir
from triton_compat.harness.adapters.replaying.launch import Called, Effects, LiveLaunch, Move, Runner, aside
from triton_compat.harness.adapters.tracking import Specialisation
from triton_compat.harness.protocol import events

_COMPILE_SECONDS = 60


class Compiled(Called):
    def __init__(self, call: Call, binary: Binary, launcher_args: tuple[Any, ...]) -> None:
        super().__init__(call, binary.specialisation, launcher_args[:3])
        self._binary, self._launcher_args = binary, launcher_args

    def effects(self) -> Effects:
        if self._binary.ttir is None:
            return Effects(obstacle="it has no Triton IR to say what it does")
        return ir.effects(self._binary.ttir, self.arguments)

    def again(self, move: Move) -> None:
        without_hooks(self._binary.launch, *map(move, self._launcher_args))

    def with_options(self, options: events.Config) -> Runner | None:
        twin = _twin(self.call.function)

        def run(move: Move, warmup: bool = False) -> Any:
            args, kwargs = self.moved(move, **options)
            with aside():
                return twin.run(*args, **{**kwargs, "warmup": warmup})

        try:
            binary = run(lambda value: value, warmup=True)
            with aside():
                binary._init_handles()
        except Exception:  # the test asked for no such kernel, so it is no failure of the case's
            return None
        name = self._binary.generation.launcher(binary)
        if not isinstance(vars(binary)[name], functools.partial):
            vars(binary)[name] = functools.partial(without_hooks, vars(binary)[name])
        # A kernel that asks for its number of warps has the answer in its IR.
        return run if binary.asm.get("ttir") == self._binary.ttir else None


class Direct(LiveLaunch):
    """`binary[grid](...)`, where only the launcher knows which of its arguments are the kernel's."""

    def __init__(self, specialisation: Specialisation) -> None:
        self.origin, self.arguments, self._kernel = specialisation, {}, specialisation.id

    def kernel(self) -> events.KernelId:
        return self._kernel

    def text(self) -> str:
        return ""

    def effects(self) -> Effects:
        return Effects(obstacle="its binary was launched directly")

    def again(self, move: Move) -> None:
        raise AssertionError("its effects forbid this")


@dataclass
class Binary:
    """What all the launches of one loaded kernel share."""

    generation: Generation
    specialisation: Specialisation
    launch: Function  # Triton's own launcher
    ttir: str | None

    def met(self, call: Call | None, launcher_args: tuple[Any, ...]) -> LiveLaunch:
        return Direct(self.specialisation) if call is None else Compiled(call, self, launcher_args)


def compile_apart(generation: Generation, compile: Function, *args: Any, **kwargs: Any) -> Any:
    """`compile`, after a forked process has shown that it neither aborts nor hangs, and has filled the cache."""

    def cached(**extra: Any) -> Any:
        call = functools.partial(compile, *args, **{**kwargs, **extra})
        return cache.compile(generation, [*args, *kwargs.values()][0], call)

    with recorder.stage("compile"):
        collecting = gc.isenabled()
        gc.disable()  # in the child, freeing one of the parent's MLIR contexts or CUDA tensors would hang or fail
        pid = os.fork()
        if pid == 0:
            _compile_and_exit(lambda: cached(**generation.without_device()))
        if collecting:
            gc.enable()
        if os.waitpid(pid, 0)[1]:
            raise RuntimeError("the kernel does not compile with these options")
        return cached()


def _compile_and_exit(compile: Function) -> None:
    try:
        recorder.folder = None
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_COMPILE_SECONDS)
        compile()
        os._exit(0)
    finally:
        os._exit(1)


def without_hooks(launch: Function, *args: Any, **kwargs: Any) -> None:
    """The test's launch hooks are among the arguments. What else is callable there is a constant, and goes unread."""
    launch(*(None if callable(value) else value for value in args), **kwargs)


@functools.cache
def _twin(function: Any) -> Any:
    """The same `@jit` function with a cache of its own, so that the test finds nothing new in the original's."""
    base = [kind for kind in type(function).__mro__ if kind.__name__ == "JITFunction"][-1]
    names = inspect.signature(base).parameters.keys() & {"do_not_specialize", "do_not_specialize_on_alignment", "debug"}
    return base(function.fn, **{name: getattr(function, name, None) for name in names})
