"""Keeps track of where a tensor would be on a machine with a GPU. All of them really are on the CPU."""

from __future__ import annotations

import os
import types
from typing import Any, Callable

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.standins import state
from triton_compat.harness.standins.device import unplayed
from triton_compat.harness.standins.marks import address, on_device, on_host, tensors_in

GPU = torch.device("cuda", 0)
CPU = torch.device("cpu")
# The machine has a card for each rank that torchrun starts, and for each that is made visible.
cards = max(int(os.environ.get("LOCAL_WORLD_SIZE", "1")), len(os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")))

ANSWERS: dict[str, Any] = {"device": GPU, "is_cuda": True, "is_cpu": False, "get_device": 0}
MOVES = (torch.Tensor.to, torch.Tensor.cuda, torch.Tensor.cpu, torch.Tensor.type_as, torch.Tensor.pin_memory)

# torch hands what it is told to its C++, and Triton's interpreter copies tensors to the host and back.
_TOLD_THE_TRUTH = ("torch.", "triton.runtime.interpreter.", "triton.interpreter.")
# But custom_fwd casts only CUDA tensors, and a module is moved on its user's word. DDP and FSDP compare the
# devices of tensors with the one that they are given.
_EXCEPT = (
    "torch.amp.autocast_mode.",
    "torch.cuda.amp.autocast_mode.",
    "torch.nn.modules.module.",
    "torch.distributed.",
    "torch.nn.parallel.",
    "torch.nn.modules.batchnorm.",
    # These move an optimizer's loaded state to its parameters. The second is torch 2.0's.
    "torch.optim.optimizer._process_value_according_to_param_policy",
    "torch.optim.optimizer.cast",
)


def sees_the_cpu(caller: types.FrameType) -> bool:
    function = f"{caller.f_globals.get('__name__')}.{caller.f_code.co_name}"
    return function.startswith(_TOLD_THE_TRUTH) and not function.startswith(_EXCEPT)


def on_gpu(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor not in on_host


def names_gpu(device: Any) -> bool:
    return isinstance(device, int) or (not isinstance(device, torch.Tensor) and str(device).startswith("cuda"))


def use_card(device: Any) -> None:
    """Note the card that the process uses. All its tensors are on cuda:0 until it names another, as a rank does."""
    global GPU
    index = device if isinstance(device, int) else str(device).partition("cuda:")[2] or 0
    if 0 < int(index) != GPU.index:
        if state.case.used_a_card:
            state.tell("partial", "the test used two GPUs in one process")
        GPU = torch.device("cuda", int(index))
        ANSWERS.update(device=GPU, get_device=GPU.index)


def _put_on(device: Any) -> None:
    use_card(device)
    state.case.used_a_card = True


def spelled_out(destination: Any) -> tuple[Any, ...]:
    """Return the first arguments for `torch.device` or `Module.to`, with the GPU named for an index or a tensor."""
    if isinstance(destination, torch.Tensor) and on_gpu(destination):
        return GPU, destination.dtype
    return (f"cuda:{destination}" if type(destination) is int else destination,)


def create(call: Callable[..., Any], func: Any, args: Any, kwargs: dict[str, Any], truthful: bool) -> Any:
    """Run a torch function that is no move, and place its results where its `device`, or else its inputs, say.

    With `truthful`, the caller is one that is told that every tensor is on the CPU.
    """
    inputs = list(tensors_in((args, kwargs)))
    device = kwargs.get("device")
    if device is None and func in _device_constructors():
        device = _default_device()
    if kwargs.get("pin_memory"):
        kwargs = {**kwargs, "pin_memory": False}
    if device is None:
        host = all(tensor in on_host for tensor in inputs)
    elif names_gpu(device):
        _put_on(device)
        host, kwargs = False, {**kwargs, "device": CPU}
    else:
        host = not truthful  # torch says "cpu" for what it read from a tensor that stands for a GPU's
    outer, state.thread.on_host = state.thread.on_host, host
    try:
        result = call(func, args, kwargs)
    finally:
        state.thread.on_host = outer
    if func in (torch.as_tensor, torch.asarray) and device is not None and inputs and not truthful:
        result = _copied(result, inputs[0], host)
    if host or (any(tensor in on_device for tensor in inputs) if device is None else names_gpu(device)):
        known = {address(tensor) for tensor in inputs}
        for tensor in tensors_in(result):
            if address(tensor) not in known:
                (on_host if host else on_device).add(tensor)
    return result


def move(call: Callable[..., Any], func: Any, args: Any, kwargs: dict[str, Any], truthful: bool) -> torch.Tensor:
    """Run one of `MOVES`. Crossing between the host and the GPU makes a copy, as it really does."""
    tensor, *rest = args
    host = tensor in on_host
    if func is torch.Tensor.pin_memory:
        return tensor
    if func in (torch.Tensor.cuda, torch.Tensor.cpu):
        use_card(kwargs.get("device", rest[0] if rest else None))
        rest, func = [GPU if func is torch.Tensor.cuda else CPU], torch.Tensor.to
        kwargs = {name: value for name, value in kwargs.items() if name == "memory_format"}
    target = kwargs.get("device", kwargs.get("other", rest[0] if rest else None))
    if isinstance(target, torch.Tensor):
        host = target in on_host
    elif isinstance(target, (str, int, torch.device)):
        host = not names_gpu(target) and (host or not truthful)
        if names_gpu(target):
            _put_on(target)
        if names_gpu(target) and "device" in kwargs:
            kwargs = {**kwargs, "device": CPU}
        elif names_gpu(target):
            rest[0] = CPU
    result = _copied(call(func, (tensor, *rest), kwargs), tensor, host)
    if host:
        on_host.add(result)
    elif tensor in on_device or names_gpu(target):
        on_device.add(result)
    return result


def by_type_name(call: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Run `Tensor.type`, which gives and takes names with the device in them, such as "torch.cuda.FloatTensor"."""
    tensor, name = args[0], args[1] if len(args) > 1 else kwargs.get("dtype")
    if name is None:
        return tensor.type().replace("torch.", "torch.cuda.") if on_gpu(tensor) else tensor.type()
    if isinstance(name, unplayed.TensorType):
        name = f"torch.cuda.{name.__name__}"
    if not isinstance(name, str):
        return create(call, torch.Tensor.type, args, kwargs, truthful=False)
    converted = create(call, torch.Tensor.type, (tensor, name.replace(".cuda.", ".")), {}, truthful=False)
    return move(call, torch.Tensor.cuda if ".cuda." in name else torch.Tensor.cpu, (converted,), {}, truthful=False)


class Address(int):
    """This is a tensor's address. A test of its alignment sees CUDA's allocator, which aligns to 512 bytes."""

    _offset: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Address:
        found = cls(tensor.data_ptr())
        found._offset = tensor.untyped_storage().data_ptr() % 512
        return found

    def __mod__(self, size: Any) -> Any:
        return (int(self) - self._offset) % size

    def __and__(self, mask: Any) -> Any:
        return (int(self) - (self._offset if 0 <= mask < 512 else 0)) & mask


def keep_together(gradient: torch.Tensor, tensor: torch.Tensor) -> None:
    if tensor in on_host:
        on_host.add(gradient)


def install() -> None:
    """Cover the ways of making a tensor that no torch function mode is told of."""
    for name in ("from_numpy", "frombuffer"):
        wrap(torch, name, forward)


def forward(make: Function, /, *args: Any, **kwargs: Any) -> torch.Tensor:
    """Make a tensor on the host."""
    on_host.add(tensor := make(*args, **kwargs))
    return tensor


def _copied(result: torch.Tensor, source: torch.Tensor, host: bool) -> torch.Tensor:
    crossed = host != (source in on_host)
    return result.clone() if crossed and address(result) == address(source) else result


def _default_device() -> torch.device | None:
    """Return what `with torch.device(...)` or `torch.set_default_device` chose. Their mode runs only after ours."""
    devices = [mode.device for mode in _get_current_function_mode_stack() if isinstance(mode, DeviceContext)]
    return devices[-1] if devices else None
