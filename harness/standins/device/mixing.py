"""Refuses what CUDA refuses of tensors on two devices."""

from __future__ import annotations

from typing import Any, NoReturn

import torch

from triton_compat.harness.standins import state
from triton_compat.harness.standins.marks import on_device, on_host

_REFUSING = {"mm", "bmm", "addmm", "baddbmm", "mv", "dot", "cat", "stack", "gather", "index_select", "embedding"}
_COPYING = {"copy", "_foreach_copy"}
_INDEXING = {"index", "index_put", "_index_put_impl"}  # a tensor on the GPU takes indices on the host


def check_operation(func: Any, inputs: list[torch.Tensor]) -> None:
    """Refuse an operation that mixes tensors of the host and the GPU. A scalar on the host goes with anything."""
    if not any(tensor.dim() and tensor in on_host for tensor in inputs):
        return
    name, others = func.overloadpacket.__name__.removesuffix("_"), [each for each in inputs if each in on_device]
    if not others or func.namespace != "aten" or name in _COPYING or (name in _INDEXING and inputs[0] in on_device):
        return
    if any(tensor.dim() for tensor in others) and (name in _REFUSING or torch.Tag.pointwise in func.tags):
        text = "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
        refuse(RuntimeError(text))
    state.tell("partial", f"torch's {name} got tensors of the GPU and of the CPU, which CUDA may refuse")


def check_export(tensor: torch.Tensor) -> None:
    if tensor in on_device:
        refuse(TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy it first."))


def refuse(error: Exception) -> NoReturn:
    """Raise an error that a GPU gives too. `blame` knows it by this function's name."""
    raise error
