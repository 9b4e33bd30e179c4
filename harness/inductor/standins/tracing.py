"""Turns the stand-ins' modes off while Dynamo and Inductor compile, and gives them fake tensors on `cuda:0`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy
from torch._dynamo import config, convert_frame, exc, utils
from torch._dynamo.types import ConvertFrameReturn
from torch._dynamo.variables import builder, streams
from torch._inductor import compile_fx
from torch._subclasses import fake_tensor, meta_utils
from torch.utils.weak import WeakTensorKeyDictionary

from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.inductor import state
from triton_compat.harness.standins import modes
from triton_compat.harness.standins.device import placement

_OURS = "triton_compat.harness."

# These are the program's own tensors. Those that the compiler makes, as for a Python number, are where it put them.
_met = WeakTensorKeyDictionary()
_converting: list[bool] = [False]  # whether the tensor that is being made fake is one of those
_failures: list[BaseException] = []  # of the backend, in the frame that is being compiled


def install() -> None:
    wrap(convert_frame.CatchErrorsWrapper, "__call__", _convert_frame)
    wrap(compile_fx, "_compile_fx_inner", _generate_code)
    wrap(exc.BackendCompilerFailed, "__init__", _notice_failure)
    wrap(compile_fx.InductorError, "__init__", _notice_failure)
    wrap(builder.VariableBuilder, "wrap_tensor", _meet)
    wrap(fake_tensor.FakeTensorConverter, "from_real_tensor", _convert_tensor)
    wrap(meta_utils.MetaTensorDescriber, "describe_tensor", _describe_tensor)
    wrap(streams.SymbolicStreamState, "__init__", _without_streams)
    fake_tensor.FakeTensorMode.avoid_device_init = True
    fake_tensor.init_gpu_context = lambda device: None


@contextmanager
def compiling() -> Iterator[None]:
    no_device_threads = torch.autograd.set_multithreading_enabled(False)
    with modes.suspended(), no_device_threads, mock.patch.object(torch.cuda, "_lazy_init", lambda: None):
        yield


def _convert_frame(convert: Function, converter: Any, frame: Any, *args: Any, **kwargs: Any) -> Any:
    if str(frame.f_globals.get("__name__")).startswith(_OURS):  # nor would a GPU have the frames that it calls
        return ConvertFrameReturn(_FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP))
    if state.case is not None and _is_for_inductor(converter):
        state.case.wanted_inductor = True
    _failures.clear()
    try:
        with compiling():
            result = convert(converter, frame, *args, **kwargs)
    except exc.InternalTorchDynamoError as error:
        state.tell("untested", f"Dynamo failed, perhaps for want of a real GPU: {_first_line(error)}")
        raise
    finally:
        if any(_OURS in reason or "triton_compat/harness/" in reason for reason in utils.counters["unimplemented"]):
            state.tell("partial", "a stand-in for the GPU made Dynamo break a graph")
    if config.disable:
        state.tell("partial", "torch.compile was left out, because Dynamo is disabled")
    elif _failures and config.suppress_errors:
        state.tell("partial", f"torch.compile suppressed an error, and ran eagerly: {_first_line(_failures[0])}")
    return result


def _is_for_inductor(converter: Any) -> bool:
    while converter is not None and not isinstance(converter, torch._TorchCompileInductorWrapper):
        converter = getattr(converter, "_torchdynamo_orig_backend", None)
    return converter is not None


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def _notice_failure(initialise: Function, error: BaseException, *args: Any, **kwargs: Any) -> None:
    initialise(error, *args, **kwargs)
    _failures.append(vars(error)["inner_exception"])


def _generate_code(generate: Function, *args: Any, **kwargs: Any) -> Any:
    """Generate code with the modes off. A backward graph comes here when it is first needed, long after tracing."""
    if state.case is not None:
        state.case.reached_inductor = True
    with compiling():
        return generate(*args, **kwargs)


def _meet(wrap_tensor: Function, variables: Any, value: torch.Tensor) -> Any:
    _met[value] = True
    return wrap_tensor(variables, value)


def _convert_tensor(convert: Function, converter: Any, mode: Any, t: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    _converting.append(t in _met)
    try:
        return convert(converter, mode, t, *args, **kwargs)
    finally:
        _converting.pop()


def _describe_tensor(describe: Function, describer: Any, t: torch.Tensor, **kwargs: Any) -> Any:
    """Describe a tensor of the program as being on the GPU, and so too its base, its gradient and its inner tensors."""
    found = describe(describer, t, **kwargs)
    moves = _converting[-1] and not fake_tensor.is_fake(t) and placement.on_gpu(t)
    return dataclasses.replace(found, device=placement.GPU) if moves else found


def _without_streams(initialise: Function, *args: Any, **kwargs: Any) -> None:
    with mock.patch.object(torch.accelerator, "is_available", lambda: False):
        initialise(*args, **kwargs)
