"""Keeps track of where a storage would be: when the program asks, and after it was saved or sent to a process."""

from __future__ import annotations

import functools
import sys
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage
from torch.utils._mode_utils import no_dispatch

from triton_compat.harness.adapters import frames
from triton_compat.harness.adapters.patching import Function, around, wrap
from triton_compat.harness.standins.device import placement
from triton_compat.harness.standins.marks import Marks, on_device, on_host

_UNSURE = "cuda"  # the tag of a storage that is only taken to be on the GPU. torch's own tags have an index.


def install() -> None:
    torch.serialization.register_package(0, _tag, _restore_on_the_gpu)
    wrap(torch.serialization, "_get_restore_location", _restorer)
    ForkingPickler.register(torch.UntypedStorage, _send)
    for kind in (torch.UntypedStorage, torch.TypedStorage):
        for name in ("device", "is_cuda"):
            setattr(kind, name, _answer(name, getattr(kind, name)))
    for name in ("cpu", "cuda", "to", "clone"):
        if hasattr(torch.UntypedStorage, name):
            wrap(torch.UntypedStorage, name, _move)
    for name in ("from_file", "from_buffer"):
        setattr(torch.UntypedStorage, name, staticmethod(around(getattr(torch.UntypedStorage, name), _on_the_host)))
    torch.UntypedStorage.__init__ = _made


def _as_tensor(storage: Any) -> torch.Tensor:
    """Return a tensor on the storage, since marks are looked up by tensor."""
    untyped = getattr(storage, "_untyped_storage", storage)
    with torch._C.DisableTorchFunction(), no_dispatch():
        return torch.empty(0, dtype=torch.uint8, device=untyped.device).set_(untyped)


def _on_gpu(storage: Any) -> bool:
    with torch._C.DisableTorchFunction():
        return placement.on_gpu(_as_tensor(storage))


def _put(storage: Any, marks: Marks) -> Any:
    marks.add(_as_tensor(storage))
    return storage


def _on_the_host(make: Function, *args: Any, **kwargs: Any) -> Any:
    return _put(make(*args, **kwargs), on_host)


def _made(storage: Any, *args: Any, **kwargs: Any) -> None:
    if frames.is_the_program(sys._getframe(1)):
        _put(storage, on_host)


def _answer(name: str, own: Any) -> property:
    def get(storage: Any) -> Any:
        is_played = frames.is_the_program(sys._getframe(1)) and _on_gpu(storage)
        return placement.ANSWERS[name] if is_played else own.__get__(storage)

    return property(get)


def _move(move: Function, storage: Any, *args: Any, **kwargs: Any) -> Any:
    """Move or clone a storage. Crossing between the host and the GPU makes a copy."""
    if not frames.is_the_program(frames.caller("torch.storage.")) or storage.device != placement.CPU:
        return move(storage, *args, **kwargs)
    if move.__name__ == "clone":
        return move(storage) if _on_gpu(storage) else _on_the_host(move, storage)
    target = kwargs.get("device") if move.__name__ == "to" else move.__name__
    if placement.names_gpu(target):
        return storage if _on_gpu(storage) else _put(_copy(storage), on_device)
    return _on_the_host(move, _copy(storage) if _on_gpu(storage) else storage, *args, **kwargs)


def _copy(storage: Any) -> Any:
    return torch.UntypedStorage(storage.nbytes()).copy_(storage)


def _tag(storage: Any) -> str | None:
    if not _on_gpu(storage):
        return None
    return str(placement.GPU) if _as_tensor(storage) in on_device else _UNSURE


def _restore_on_the_gpu(storage: Any, location: str) -> Any:
    return _copy(storage) if placement.names_gpu(location) else None


def _restorer(restorer_for: Function, map_location: Any) -> Function:
    return functools.partial(_restore, restorer_for(map_location))


def _restore(restore: Function, storage: Any, tag: str) -> Any:
    """Read a storage into the host's memory, and then move it as `map_location` says, as `torch.load` does."""
    restored = restore(_put(storage, on_host), str(placement.GPU) if tag == _UNSURE else tag)
    return _put(restored, on_device) if tag != _UNSURE and _on_gpu(restored) else restored


def _send(storage: Any) -> Any:
    """Keep a storage's place when it is sent to another process, as a data loader's batch is."""
    rebuild, arguments = reduce_storage(storage)
    return (rebuild, arguments) if _on_gpu(storage) else (_on_the_host, (rebuild, *arguments))
