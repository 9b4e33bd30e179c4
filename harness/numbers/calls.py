"""Calls a kernel or its reference: fresh copies of the inputs go in, and outputs and gradients come out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Optional

import numpy
import torch

# The gradient to send back into each output; None for an output that takes none.
Upstream = Sequence[Optional[torch.Tensor]]
Tensors = list[Optional[torch.Tensor]]  # the outputs, then the gradients

_ALIGNMENT = 16  # Triton compiles another kernel for a pointer that is not a multiple of this many bytes


@dataclass
class ForwardPass:
    """A forward pass whose backward pass has not run yet."""

    inputs: Sequence[Any]
    leaves: list[torch.Tensor]
    outputs: list[torch.Tensor | None]

    def backward(self, upstream: Upstream) -> Callable[[], Sequence[torch.Tensor | None]]:
        """Return the backward pass, ready to run. It gives a gradient or None for each input that requires one."""
        sent = [
            (output, gradient.to(output, copy=True))  # some backward kernels write into the gradient that they get
            for output, gradient in zip(self.outputs, upstream)
            if output is not None and output.requires_grad and gradient is not None
        ]
        if not sent:
            return lambda: [None] * len(self.leaves)
        outputs, gradients = zip(*sent)
        return partial(torch.autograd.grad, outputs, self.leaves, gradients, allow_unused=True)

    def results(self, upstream: Upstream) -> Tensors:
        """Return copies of the outputs and then the gradients, since a later pass or call may reuse a buffer."""
        outputs = [_snapshot(output) for output in self.outputs]
        return outputs + [_snapshot(gradient) for gradient in self.backward(upstream)()]

    def upstream(self, make: Callable[[torch.Tensor, int], torch.Tensor]) -> Upstream:
        """Make the gradient for each output, but for one that the kernel keeps out of the graph, like a log-sum-exp.

        If it keeps all of them out, each gets one anyway, so that the reference shows which gradients are missing.
        """
        floats = [output is not None and output.is_floating_point() for output in self.outputs]
        tracked = [output is not None and output.requires_grad for output in self.outputs]
        return [
            make(output, position) if self.leaves and wanted else None
            for position, (output, wanted) in enumerate(zip(self.outputs, tracked if any(tracked) else floats))
        ]


def call(function: Callable[..., Any], inputs: Sequence[Any]) -> ForwardPass:
    leaves = [value for value in inputs if needs_gradient(value)]
    returned = function(*inputs)
    outputs = list(returned) if isinstance(returned, (tuple, list)) else [returned]
    tensors = [isinstance(output, torch.Tensor) for output in outputs if output is not None]
    if not tensors or not all(tensors):
        kinds = ", ".join(type(output).__name__ for output in outputs) or "nothing"
        raise TypeError(f"compare needs callables that return a tensor, or a tuple or list of them; got {kinds}")
    return ForwardPass(inputs, leaves, outputs)


def settled(results: Tensors) -> Tensors:
    """Wait for the GPU, so that a fault or a time belongs to the call that made these."""
    if any(tensor is not None and tensor.is_cuda for tensor in results):
        torch.cuda.synchronize()
    return results


def needs_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def fresh(inputs: Sequence[Any], change: Callable[[torch.Tensor], torch.Tensor] | None = None) -> list[Any]:
    """Return copies that share no memory with `inputs`. `change` acts on the elements of the floating-point ones."""
    return [_copy(value, change) if isinstance(value, torch.Tensor) else value for value in inputs]


def random_gradient(output: torch.Tensor, position: int, seed: int) -> torch.Tensor:
    """Return a gradient with the same bytes under every torch. NumPy has frozen the stream of `RandomState`."""
    values = numpy.random.RandomState([seed % 2**32, position]).standard_normal(output.numel())
    return torch.from_numpy(values.astype(numpy.float32)).to(output).reshape(output.shape)


def _copy(tensor: torch.Tensor, change: Callable[[torch.Tensor], torch.Tensor] | None) -> torch.Tensor:
    """Copy a tensor with its strides and its alignment, which `clone` does not keep for a slice or a broadcast."""
    lead = tensor.storage_offset() % _ALIGNMENT
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    length = lead + span if tensor.numel() else 0
    memory = tensor.detach().as_strided((length,), (1,), tensor.storage_offset() - lead).clone()
    if change and (tensor.is_floating_point() or tensor.is_complex()):
        memory = change(memory)
    return memory.as_strided(tensor.shape, tensor.stride(), lead).detach().requires_grad_(tensor.requires_grad)


def _snapshot(tensor: torch.Tensor | None) -> torch.Tensor | None:
    if tensor is None:
        return None
    copy = tensor.detach().clone(memory_format=torch.contiguous_format)
    return torch.view_as_real(copy) if copy.is_complex() else copy
