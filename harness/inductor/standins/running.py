"""Runs the code that Inductor generated. Its launches are real calls of the launchers; nothing is computed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch._C._dynamo import guards
from torch._inductor import async_compile, compile_fx, config, output_code
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.inductor.standins import tracing
from triton_compat.harness.standins import modes, state
from triton_compat.harness.standins.device import placement
from triton_compat.harness.standins.marks import on_host, tensors_in
from triton_compat.harness.standins.uncomputed.values import leave_uncomputed

_STATIC_LAUNCHERS = ("use_static_cuda_launcher", "use_static_triton_launcher")
_COPIES = (torch.ops.aten.copy_, torch.ops.aten._to_copy, torch.ops.aten.clone)
_NOT_PREDICTABLE = (torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output, torch.Tag.inplace_view)


def install() -> None:
    for name in _STATIC_LAUNCHERS:  # C++ that calls the CUDA driver by itself
        if hasattr(config, name):
            setattr(config, name, False)
    guards._empty_strided_cuda = _allocate
    guards._empty_strided_cpu = guards._empty_strided_cpu_pinned = _allocate_on_host
    torch._C._cuda_cudaCachingAllocator_is_enabled = lambda: True
    compile_fx.cudagraphify = lambda model, *args, **kwargs: model
    config.cpp.vec_isa_ok = False  # finding out would take a C++ compiler
    async_compile.AsyncCompile.cpp_pybinding = _host_kernel
    wrap(output_code.CompiledFxGraph, "__call__", _run_graph)


def _run_graph(run: Function, *args: Any) -> Any:
    with modes.active(), _LibraryCalls():
        return run(*args)


class _LibraryCalls(TorchDispatchMode):
    """This predicts what Inductor leaves to cuBLAS, cuDNN and ATen. The CPU lacks some, or gives other strides."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (
            _is_predictable(func)
            and state.may_skip_operations()
            and any(map(placement.on_gpu, tensors_in((args, kwargs))))
        ):
            return _predict(func, args, kwargs)
        return func(*args, **kwargs)


def _is_predictable(func: Any) -> bool:
    """Tell whether it is arithmetic, with results whose shapes follow from those of its inputs."""
    if getattr(func, "namespace", None) != "aten" or func.is_view or func.overloadpacket in _COPIES:
        return False
    return not any(tag in func.tags for tag in _NOT_PREDICTABLE)


def _predict(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    originals: dict[int, torch.Tensor] = {}

    def faked(tensor: torch.Tensor) -> FakeTensor:
        meta = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")
        fake = FakeTensor(mode, meta, placement.CPU if tensor in on_host else placement.GPU)
        originals[id(fake)] = tensor
        return fake

    def real(fake: FakeTensor) -> torch.Tensor:
        allocate = _allocate_on_host if fake.device == placement.CPU else _allocate
        return originals[id(fake)] if id(fake) in originals else allocate(fake.shape, fake.stride(), fake.dtype)

    with tracing.compiling(), torch._C.DisableTorchFunction():
        mode = FakeTensorMode()
        fake_args, fake_kwargs = tree_map_only(torch.Tensor, faked, (args, kwargs))
        with mode:
            predicted = func(*fake_args, **fake_kwargs)
        result = tree_map_only(FakeTensor, real, predicted)
    given = {**dict(zip((argument.name for argument in func._schema.arguments), args)), **kwargs}
    changed = [given.get(argument.name) for argument in func._schema.arguments if argument.is_write]
    for tensor in tensors_in([result, changed]):
        leave_uncomputed(tensor)
    return result


def _allocate(size: Sequence[int], stride: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    with torch._C.DisableTorchFunction():  # or it would count as the host's
        return torch.empty_strided(size, stride, dtype=dtype, device=placement.CPU)


def _allocate_on_host(size: Sequence[int], stride: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    tensor = _allocate(size, stride, dtype)
    on_host.add(tensor)
    return tensor


def _host_kernel(compiler: Any, types: Sequence[str], source: str) -> Function:
    """Return a function that only marks its outputs. A graph's C++ for the CPU says nothing of Triton."""

    def run(*arguments: Any) -> None:
        for kind, argument in zip(types, arguments):
            if isinstance(argument, torch.Tensor) and not kind.startswith("const "):
                leave_uncomputed(argument)

    return run
