"""Observes a kernel in four places: its `run`, `compile`, the load of its binary, and its launcher.

They are the same with a GPU and with the stand-in for one, so both modes follow the release's own code.
"""

from __future__ import annotations

import functools
import os
import threading
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from triton_compat.harness import blame, recorder
from triton_compat.harness.adapters import cache, stores, tracking
from triton_compat.harness.adapters.capture import watcher
from triton_compat.harness.adapters.generations import Generation
from triton_compat.harness.adapters.identity import Call
from triton_compat.harness.adapters.patching import Function, around, wrap
from triton_compat.harness.adapters.tracking import Specialisation
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.launches import Launch


class DryRunEnded(BaseException):
    """Ends a dry run before anything is compiled or loaded. No `except Exception` of Triton's may catch it."""

    def __init__(self, pending: tuple[Specialisation, Function] | None = None) -> None:
        self.pending = pending  # what is left to do, which touches no GPU; None if the binary is in memory


class _CallInThread(threading.local):
    call: Call | None = None
    dry_run_of: Any = None  # the `@jit` function whose call is to be cut short
    seconds: float | None = None  # what the stages of the current compile have taken; None if none has run


_thread = _CallInThread()
_TICK = 0.01  # of the processor's clock, in seconds


def observe(generation: Generation, on_gpu: bool) -> None:
    observer = _KernelHooks(generation, on_gpu)
    generation.wrap_run(observer.run)
    generation.replace_compile(around(generation.compiler.compile, observer.compile))
    generation.wrap_stages(_staged)
    wrap(generation.compiler.CompiledKernel, "_init_handles", observer.load)


@contextmanager
def dry_run(function: Any) -> Iterator[None]:
    """Have a launch of `function` raise `DryRunEnded` in here."""
    outer, _thread.dry_run_of = _thread.dry_run_of, function
    try:
        yield
    finally:
        _thread.dry_run_of = outer


def _in_dry_run() -> bool:
    return _thread.call is not None and _thread.call.function is _thread.dry_run_of


def _end_dry_run() -> None:
    if _in_dry_run():
        raise DryRunEnded


def _staged(name: events.StageName, step: Function) -> Function:
    @functools.wraps(step)
    def staged(*args: Any, **kwargs: Any) -> Any:
        # An assembler is another program, with files of its own, so its failures are not cached.
        with recorder.stage(name, failure_file=None if name in ("ptxas", "hsaco") else cache.failure_file()):
            began = _processor_time()
            made = step(*args, **kwargs)
            if name != "front-end":  # that runs even for a binary that is in the cache
                _thread.seconds = (_thread.seconds or 0) + _processor_time() - began
            return made

    return staged


def _read_source(function: Any) -> None:
    """Have Triton read the kernel's source for its own key, since it refuses some kernels there."""
    try:
        _ = None if function is None else function.cache_key
    except Exception:
        function.hash = None  # from 3.5, a placeholder is left that would hide this failure the next time
        with recorder.stage("front-end"):
            raise


def _processor_time() -> float:
    """Return the time of this process and its assemblers, which changes little with the machine's load."""
    return sum(os.times()[:4])


def _current_call(function: Any) -> Call | None:
    call = _thread.call
    return call if call is not None and call.function is function else None


def _left_grid_function(error: Exception, grid: Any) -> bool:
    """Return whether the error came from the grid's function, which is the test's own code."""
    return any(frame.f_code is getattr(grid, "__code__", None) for frame, _ in traceback.walk_tb(error.__traceback__))


@contextmanager
def _step(name: events.StageName, specialisation: Specialisation) -> Iterator[None]:
    call = _current_call(specialisation.function)
    tracking.capture(specialisation, call)
    try:
        with recorder.stage(name, specialisation.id):
            try:
                yield
            except Exception as error:
                if tracking.case.gap is None:
                    raise
                raise blame.Gap(tracking.case.gap) from error
    except Exception as error:
        if call is not None:
            call.failure_reported = True
        tracking.report_failure(specialisation, error)
        raise


def _size(size: Any) -> Any:
    """Read a size of the grid. It changes no binary, so nothing asks whether a kernel should have computed it."""
    import torch

    if not isinstance(size, torch.Tensor) or size.numel() != 1 or size.is_floating_point():
        return size
    with torch._C.DisableTorchFunction():
        return size.item()


class _KernelHooks:
    def __init__(self, generation: Generation, on_gpu: bool) -> None:
        self.generation = generation
        self.on_gpu = on_gpu
        # This is no attribute of the binary, because Inductor pickles those.
        self.specialisations: weakref.WeakKeyDictionary[Any, Specialisation] = weakref.WeakKeyDictionary()

    def run(self, run: Function, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer = _thread.call
        call = _thread.call = Call(function, args, kwargs)
        for convert in tracking.converters:
            call.convert(convert)
        try:
            binary = run(function, *call.args, **call.kwargs)
        except Exception as error:
            if call.failure_reported or _left_grid_function(error, kwargs.get("grid")):
                raise
            with _step("launch", Specialisation.of(call)):  # Triton refused the arguments, the options or the grid
                raise
        finally:
            _thread.call = outer
        if kwargs.get("warmup") and isinstance(binary, self.generation.compiler.CompiledKernel):
            tracking.report(self._specialisation(binary), "compiled")
            tracking.case.unlaunched.append(self._specialisation(binary))
        return binary

    def compile(self, compile: Function, /, *args: Any, **kwargs: Any) -> Any:
        with tracking.ours("reading the arguments of triton.compile"):
            request = self.generation.request(*args, **kwargs)
        specialisation = Specialisation.of(_current_call(request.function) or request)
        tracking.introduce(specialisation)
        if _current_call(request.function) is None:
            tracking.capture(specialisation, request)

        def compile_it(**extra: Any) -> Any:
            call = functools.partial(compile, *args, **{**kwargs, **extra})
            _thread.seconds = None
            binary = cache.compile(self.generation, [*args, *kwargs.values()][0], call)
            specialisation.seconds = None if _thread.seconds is None else max(_TICK, round(_thread.seconds, 2))
            return self._adopt(binary, specialisation)

        with _step("compile", specialisation):
            _read_source(request.function)
            if _in_dry_run():
                raise DryRunEnded((specialisation, functools.partial(compile_it, **self.generation.without_device())))
            binary = compile_it()
        tracking.report(specialisation, "compiled")
        if _current_call(request.function) is None and not specialisation.is_inductors():
            tracking.case.unlaunched.append(specialisation)
        return binary

    def load(self, load: Function, binary: Any) -> None:
        """Load the binary if it is not loaded. Most releases call this before every launch, so that check is quick."""
        state = binary.__dict__
        if state.get(self.generation.handle) is not None:
            return
        specialisation = self._specialisation(binary)
        _end_dry_run()
        try:
            with _step("load", specialisation):
                load(binary)
        finally:
            # This is done after a failure too, for which some releases leave a launcher that raises it again.
            name = self.generation.launcher(binary)
            if state.get(name) is not None and not isinstance(state[name], _Launcher):
                state[name] = _Launcher(state[name], specialisation, binary.asm.get("ttir"), self.on_gpu)
        if "n_regs" in state:
            specialisation.registers, specialisation.spills = state["n_regs"], state["n_spills"]
        tracking.report(specialisation, "compiled")

    def _specialisation(self, binary: Any) -> Specialisation:
        if binary not in self.specialisations:  # Inductor restored it from a pickle
            self._adopt(binary, Specialisation.of(self.generation.request_behind(binary)))
        return self.specialisations[binary]

    def _adopt(self, binary: Any, specialisation: Specialisation) -> Any:
        with tracking.ours("reading a compiled kernel"):
            backend, metadata = self.generation.backend, self.generation.metadata(binary)
            specialisation.shared_bytes = metadata["shared"]
            image = binary.asm.get([*backend.stages][-1], b"")
            specialisation.registers, specialisation.spills = backend.usage(image)
            specialisation.digest = hash(image)
            specialisation.code = backend.code(binary.asm)
            specialisation.shortage = backend.shortage(metadata, specialisation.registers)
        self.specialisations[binary] = specialisation
        return binary


class _Launcher:
    """Takes the place of a binary's launcher, so it also sees the launches that do not come through `run`.

    On a GPU, a specialisation's first launch in a case is synchronised before and after, so that a device fault is put
    down to the right kernel.
    """

    def __init__(self, launch: Function, specialisation: Specialisation, ttir: str | None, on_gpu: bool) -> None:
        self._launch = launch
        self._specialisation = specialisation
        self._ttir = ttir
        self._on_gpu = on_gpu
        self._written: set[str] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_launch"), name)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        _end_dry_run()
        specialisation = self._specialisation
        if not self._on_gpu:
            args = (*map(_size, args[:3]), *args[3:])
        if _current_call(specialisation.function) is not None:
            tracking.launching()
        elif self._on_gpu and not specialisation.is_inductors():
            unrecorded = Launch(name=specialisation.id.name, gaps=["its binary was launched directly"])
            watcher.see(self, (), (), {}, lambda *_: (unrecorded, []))
        if specialisation in tracking.case.launched:
            try:
                self._launch(*args, **kwargs)
            except Exception:
                with _step("launch", specialisation):
                    raise
        else:
            self._first_launch(args, kwargs)
        tracking.case.last_launched = specialisation
        if tracking.callbacks:
            self._announce(args)

    def _first_launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            self._synchronise()
        except Exception:  # the fault of earlier work
            if _thread.call is not None:
                _thread.call.failure_reported = True
            raise
        with _step("launch", self._specialisation):
            self._launch(*args, **kwargs)
            self._synchronise()
        tracking.case.launched.add(self._specialisation)
        tracking.report(self._specialisation, "launched" if self._on_gpu else "compiled")

    def _synchronise(self) -> None:
        from triton_compat.harness.adapters import gpu

        if self._on_gpu and not gpu.is_capturing():
            gpu.await_stream()

    def _announce(self, args: tuple[Any, ...]) -> None:
        call = _current_call(self._specialisation.function)
        if call is None:
            arguments = {str(position): value for position, value in enumerate(args) if hasattr(value, "data_ptr")}
            written = self._stores(arguments) if self._specialisation.is_inductors() else None
        else:
            arguments, written = call.arguments(), self._stores(call.runtime_arguments())
        for callback in tracking.callbacks:
            callback(self._specialisation.id.name, arguments, written)

    def _stores(self, arguments: dict[str, Any]) -> set[str] | None:
        if self._ttir is not None:  # read it once
            with tracking.ours("reading a kernel's stores"):
                self._written, self._ttir = stores.written(self._ttir, arguments), None
        return self._written
