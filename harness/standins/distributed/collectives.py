"""Plays torch's `c10d` operators, through which every process group sends its work, in Python and in C++ alike.

Each function here has the name of one, and takes its arguments but for the group. All but a receive are done at once.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._mode_utils import no_dispatch

from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.standins import state
from triton_compat.harness.standins.distributed import mail
from triton_compat.harness.standins.distributed.mail import Mailbox, Message
from triton_compat.harness.standins.marks import tensors_in
from triton_compat.harness.standins.uncomputed.values import leave_uncomputed

Tensors = Sequence[torch.Tensor]
# These follow the numbers of `ReduceOp`. An average is then divided, and PREMUL_SUM's factor cannot be read.
_SUM, _AVERAGE = 0, 1
_COMBINE = (torch.add, torch.add, torch.mul, torch.minimum, torch.maximum)
_BITWISE = (torch.bitwise_and, torch.bitwise_or, torch.bitwise_xor)
_operators: dict[str, Function] = {}
_libraries: list[Any] = []  # their kernels last as long as they do
_receiving: list[Any] = []
_REDUCING = ("allreduce", "allreduce_coalesced", "reduce", "reduce_scatter", "_reduce_scatter_base")
_noted = [-1]  # the `ReduceOp` of each running call


def install() -> None:
    _libraries.append(library := torch.library.Library("c10d", "IMPL"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is being overridden
        for name, play in _operators.items():
            if hasattr(torch.ops.c10d, name):
                library.impl(name, functools.partial(_call, play, getattr(torch.ops.c10d, name).default._schema), "CPU")
    dist.ProcessGroup._start_coalescing = lambda *args: None
    dist.ProcessGroup._end_coalescing = _receive_all
    for name in _REDUCING:
        if hasattr(dist.ProcessGroup, name):
            wrap(dist.ProcessGroup, name, _noting_the_operation)


def _noting_the_operation(reduce: Function, *args: Any, **kwargs: Any) -> Any:
    """Note the call's `ReduceOp`, which the operator cannot read in older releases of torch."""
    options = (each for each in (*args, *kwargs.values()) if hasattr(each, "reduceOp"))
    _noted.append(next((int(each.reduceOp.op) for each in options), -1))
    try:
        return reduce(*args, **kwargs)
    finally:
        _noted.pop()


def _done(tensors: Any) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(list(tensors_in(tensors)))
    return torch._C._distributed_c10d._create_work_from_future(future)


def _call(play: Function, schema: Any, *args: Any, **kwargs: Any) -> Any:
    place = next(place for place, argument in enumerate(schema.arguments) if argument.name == "process_group")
    group = dist.ProcessGroup.unbox(args[place])
    with _below_the_standins():
        work = play(mail.of_group.get(group) or Mailbox(group.rank(), group.size()), *args[:place], *args[place + 1 :])
        work = work or _done(args[0])
    return (None, work.boxed(), (args[0], work.boxed()))[len(schema.returns)]


@contextmanager
def _below_the_standins() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), no_dispatch(), torch.inference_mode():
        yield


def _operator(*names: str) -> Callable[[Function], Function]:
    def register(play: Function) -> Function:
        _operators.update(dict.fromkeys(names or [play.__name__], play))
        return play

    return register


def _exchange(own: Mailbox, outgoing: Sequence[torch.Tensor | None], senders: Sequence[int]) -> list[Message | None]:
    """Send one tensor to each rank that has one, and return one from each sender.

    A sender that is not there answers with what it was sent, as this rank does to itself.
    """
    for peer, tensor in enumerate(outgoing):
        if tensor is not None and peer != own.rank:
            own.send(peer, [tensor])
    received = {peer: None if peer == own.rank else own.collect(peer, own.expect(peer)) for peer in senders}
    echoes = {peer: tensor for peer, tensor in enumerate(outgoing) if tensor is not None}
    return [
        messages[0] if messages else Message.of(echoes[peer]) if peer in echoes else None
        for peer, messages in received.items()
    ]


def _write(tensor: torch.Tensor, values: torch.Tensor | None) -> None:
    if values is not None:
        tensor.data.copy_(values)
    elif state.following:
        leave_uncomputed(tensor.data)
    else:
        state.tell("untested", "the test used a reduction of torch.distributed that has no stand-in")


def _deliver(own: Mailbox, outgoing: Sequence[torch.Tensor | None], into: dict[int, torch.Tensor]) -> None:
    for tensor, message in zip(into.values(), _exchange(own, outgoing, list(into))):
        if message is not None and (own.is_connected or message.size == tensor.numel() * tensor.element_size()):
            _write(tensor, message.like(tensor))


def _reduce(own: Mailbox, outgoing: Sequence[torch.Tensor | None], into: torch.Tensor | None, operation: Any) -> None:
    messages = _exchange(own, outgoing, range(own.size) if into is not None else ())
    if into is None:
        return
    parts = [message.like(into) if message else None for message in messages]
    kind = operation.op() if operation._has_method("op") else _noted[-1]
    combine = dict(enumerate((*_COMBINE, *_BITWISE))).get(kind if own.size > 1 else _SUM)
    if combine is None or any(part is None for part in parts):
        return _write(into, None)
    total: Any = functools.reduce(combine, parts)
    return _write(into, total / own.size if kind == _AVERAGE else total)


def _only(own: Mailbox, rank: int, tensor: torch.Tensor) -> list[torch.Tensor | None]:
    return [tensor if peer == rank else None for peer in range(own.size)]


def _shares(own: Mailbox, tensor: torch.Tensor, rows: Sequence[int] = ()) -> Tensors:
    return tensor.split(list(rows)) if rows else tensor.view(own.size, tensor.numel() // own.size).unbind()


@_operator("allreduce_", "allreduce_coalesced_")
def allreduce_(own: Mailbox, tensors: Tensors, operation: Any, *rest: Any) -> None:
    for tensor in tensors:
        _reduce(own, [tensor] * own.size, tensor, operation)


@_operator()
def reduce_(own: Mailbox, tensors: Tensors, operation: Any, root: int, *rest: Any) -> None:
    for tensor in tensors:
        _reduce(own, _only(own, root, tensor), tensor if own.rank == root else None, operation)


@_operator()
def reduce_scatter_(own: Mailbox, outputs: Tensors, inputs: Sequence[Tensors], operation: Any, *rest: Any) -> None:
    for output, shares in zip(outputs, inputs):
        _reduce(own, shares, output, operation)


@_operator()
def reduce_scatter_tensor_coalesced_(
    own: Mailbox, outputs: Tensors, inputs: Tensors, operation: Any, *rest: Any
) -> None:
    reduce_scatter_(own, outputs, [_shares(own, each.contiguous()) for each in inputs], operation)


@_operator()
def _reduce_scatter_base_(own: Mailbox, output: torch.Tensor, whole: torch.Tensor, operation: Any, *rest: Any) -> None:
    reduce_scatter_tensor_coalesced_(own, [output], [whole], operation)


@_operator("allgather_", "allgather_coalesced_")
def allgather_(own: Mailbox, outputs: Sequence[Tensors], inputs: Tensors, *rest: Any) -> None:
    for shares, tensor in zip(outputs, inputs):
        _deliver(own, [tensor] * own.size, dict(enumerate(shares)))


@_operator()
def allgather_into_tensor_coalesced_(own: Mailbox, outputs: Tensors, inputs: Tensors, *rest: Any) -> None:
    allgather_(own, [_shares(own, each) for each in outputs], inputs)


@_operator()
def _allgather_base_(own: Mailbox, output: torch.Tensor, tensor: torch.Tensor, *rest: Any) -> None:
    allgather_(own, [_shares(own, output)], [tensor])


@_operator()
def gather_(own: Mailbox, outputs: Sequence[Tensors], inputs: Tensors, root: int, *rest: Any) -> None:
    _deliver(own, _only(own, root, inputs[0]), dict(enumerate(outputs[0])) if own.rank == root else {})


@_operator()
def scatter_(own: Mailbox, outputs: Tensors, inputs: Sequence[Tensors], root: int, *rest: Any) -> None:
    _deliver(own, inputs[0] if own.rank == root else (), {root: outputs[0]})


@_operator()
def broadcast_(own: Mailbox, tensors: Tensors, root: int, *rest: Any) -> None:
    for tensor in tensors:
        if own.rank == root:
            _deliver(own, [tensor] * own.size, {})
        else:
            _deliver(own, (), {root: tensor})


@_operator()
def alltoall_(own: Mailbox, outputs: Tensors, inputs: Tensors, *rest: Any) -> None:
    _deliver(own, inputs, dict(enumerate(outputs)))


@_operator()
def alltoall_base_(
    own: Mailbox, output: torch.Tensor, tensor: torch.Tensor, rows_in: list[int], rows_out: list[int], *rest: Any
) -> None:
    alltoall_(own, _shares(own, output, rows_in), _shares(own, tensor, rows_out))


@_operator("barrier", "monitored_barrier_")
def barrier(own: Mailbox, *rest: Any) -> None:
    _exchange(own, [torch.zeros(1)] * own.size, range(own.size))


@_operator()
def send(own: Mailbox, tensors: Tensors, peer: int, tag: int) -> None:
    own.send(peer, tensors, tag)


@_operator()
def recv_(own: Mailbox, tensors: Tensors, peer: int, tag: int) -> Any:
    """Return work that receives when it is waited for, since a rank may send only after it has begun to receive."""
    path = own.expect(peer, tag)

    class Receiving(dist.Work):
        def wait(self, timeout: object = None) -> bool:
            if self in _receiving:
                _receiving.remove(self)
                with _below_the_standins():
                    for tensor, message in zip(tensors, own.collect(peer, path) or ()):
                        _write(tensor, message.like(tensor))
            return True

    _receiving.append(Receiving())
    return _receiving[-1]


@_operator()
def recv_any_source_(*args: Any) -> None:
    raise NotImplementedError("there is no stand-in for a receive from any rank")


def _receive_all(*args: Any) -> Any:
    for work in list(_receiving):
        work.wait()
    return _done(())
