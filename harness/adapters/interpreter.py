"""Observes launches under Triton's interpreter, which runs a kernel's Python on NumPy arrays."""

from __future__ import annotations

import functools
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from triton_compat.harness import recorder
from triton_compat.harness.adapters import tracking
from triton_compat.harness.adapters.effects import traced
from triton_compat.harness.adapters.generations import Generation
from triton_compat.harness.adapters.identity import Call
from triton_compat.harness.adapters.patching import Function, find, wrap
from triton_compat.harness.adapters.tracking import Specialisation

_NEEDS = (
    "runtime.interpreter:InterpretedFunction",
    "runtime.interpreter:_interpreter.store",
    "runtime.interpreter:_get_np_dtype",
    "compiler.errors:CompileTimeAssertionFailure",
)
_BF16 = "Triton's interpreter computes wrongly in bf16"
_STATIC_ASSERT = "_new_static_assert"


def lack(generation: Generation) -> str | None:
    """Return why this build's interpreter cannot be used, or None if it can."""
    if any(generation.find(path) is None for path in _NEEDS):
        return "has no interpreter that can be observed: that takes Triton 3.0 or later"

    import numpy

    # Triton 3.0 and 3.1 silently store nothing under NumPy 2, which would make every kernel look wrong.
    stored, values = numpy.zeros(2, numpy.float32), numpy.array([1, 2], numpy.float32)
    addresses = numpy.array([stored.ctypes.data, stored[1:].ctypes.data], numpy.uint64)
    generation.find("runtime.interpreter:_interpreter.store")(addresses, values, numpy.ones(2, bool))
    return None if (stored == values).all() else f"has an interpreter that does not work with NumPy {numpy.__version__}"


def observe(triton: ModuleType, watch: Function) -> None:
    """Hook the interpreter, and send each launch through `watch(run, function, ...)`."""
    module = find(triton, "runtime.interpreter")
    interpreted = module.InterpretedFunction
    observer = _InterpreterHooks(triton)

    def initialise(original: Function, function: Any, /, *args: Any, **kwargs: Any) -> None:
        original(function, *args, **kwargs)
        function.run = functools.partial(watch, functools.partial(observer.run, function.run), function)

    # Before 3.6, `run` is an attribute of each function, and `kernel[grid]` goes around it.
    wrap(interpreted, "__init__", initialise)
    interpreted.__getitem__ = lambda function, grid: functools.partial(function.run, grid=grid, warmup=False)
    wrap(module, "_get_np_dtype", _notice_bf16)
    wrap(module, "_patch_lang_tensor", _allow_as_index)
    traced.observe(module)


def _allow_as_index(patch: Function, tensor: Any, *scope: Any) -> None:
    """Let a scalar be a loop's bound under NumPy 2.4, as it cannot before 3.7. A machine's torch may bring that."""
    patch(tensor, *scope)
    tensor.__index__ = lambda scalar: int(scalar.handle.data.item())


def _notice_bf16(convert: Function, dtype: Any) -> Any:
    if dtype.scalar.name == "bf16":
        tracking.limit("untested", _BF16)
    return convert(dtype)


class _InterpreterHooks:
    def __init__(self, triton: ModuleType) -> None:
        self.triton = triton
        self.specialisations: dict[str, Specialisation] = {}

    def run(self, run: Function, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("warmup"):
            return run(*args, **kwargs)
        call = Call(function, args, kwargs)
        # Before 3.3, the interpreter takes options that it does not know for the kernel's arguments.
        known = {name: value for name, value in kwargs.items() if name in (*function.arg_names, "grid", "warmup")}
        launch = functools.partial(run, *args, **known)
        fresh = Specialisation.of(call)
        specialisation = self.specialisations.setdefault(repr(fresh.id), fresh)
        if "*bf16" in specialisation.id.signature:
            tracking.limit("untested", _BF16)
        tracking.capture(specialisation, call)
        tracking.launching()
        try:
            if specialisation in tracking.case.launched:
                result = launch()
            else:
                with recorder.stage("launch", specialisation.id):
                    result = launch()
        except Exception as error:
            self._fail(specialisation, error)
            raise

        tracking.case.launched.add(specialisation)
        tracking.case.last_launched = specialisation
        tracking.report(specialisation, "launched")
        for callback in tracking.callbacks:
            callback(specialisation.id.name, call.arguments(), None)
        return result

    def _fail(self, specialisation: Specialisation, error: Exception) -> None:
        root: BaseException = error
        while root.__cause__ is not None:
            root = root.__cause__
        frame = traceback.extract_tb(root.__traceback__)[-1]
        if not self._is_kernels_fault(root, frame):
            tracking.limit("untested", f"Triton's interpreter cannot run {specialisation.id.name}: {root!r}")
            return
        try:
            with recorder.stage("launch", specialisation.id):
                raise error
        except Exception:
            tracking.report_failure(specialisation, error)
        if frame.name == _STATIC_ASSERT:  # as the compiler raises it, so that an autotuner skips the configuration
            failure = find(self.triton, "compiler.errors:CompileTimeAssertionFailure")
            raise failure(None, None, str(root)) from error

    def _is_kernels_fault(self, error: BaseException, frame: traceback.FrameSummary) -> bool:
        """Return whether the compiler or a GPU would fail too. The interpreter lacks much that they have."""
        if isinstance(error, AttributeError):
            return str(error).startswith(f"module '{self.triton.__name__}.language")
        path, home = Path(frame.filename), Path(self.triton.__path__[0])
        if isinstance(error, AssertionError) and (
            frame.name in (_STATIC_ASSERT, "create_assert") or home not in path.parents
        ):
            return "numpy" not in path.parts
        # The language's own checks of shapes and types, which the compiler's front end shares.
        return isinstance(error, ValueError) and path in (home / "language" / "semantic.py", home / "_utils.py")
