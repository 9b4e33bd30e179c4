"""Keeps values uncomputed when they are saved, pickled or sent to another process of the case.

A tensor's mark is not stored with it. So the dtype and shape of each uncomputed one are noted, and any tensor that is
loaded with the same is taken to be uncomputed too.
"""

from __future__ import annotations

import copyreg
import os
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import torch
from torch import _weights_only_unpickler
from torch.multiprocessing import reductions

from triton_compat.harness import recorder
from triton_compat.harness.adapters.patching import Function, around, wrap
from triton_compat.harness.protocol import children
from triton_compat.harness.standins import state
from triton_compat.harness.standins.marks import uncomputed
from triton_compat.harness.standins.uncomputed import files, proxies, texts


def install() -> None:
    wrap(torch.Tensor, "_reduce_ex_internal", _note)
    ForkingPickler.register(torch.Tensor, around(reductions.reduce_tensor, _note))
    torch.UntypedStorage.from_file = staticmethod(around(torch.UntypedStorage.from_file, forward))
    # `torch.load` must read a checkpoint with proxies in it. The list of `add_safe_globals` is the program's to clear.
    allowed = _weights_only_unpickler._get_allowed_globals()
    for kind in (proxies.Uncomputed, proxies.UncomputedList, texts.UncomputedText):
        allowed[f"{kind.__module__}.{kind.__name__}"] = kind
    # That reader appends only to plain lists.
    copyreg.pickle(proxies.UncomputedList, lambda items: (type(items), (list(items),)))


def may_hold(tensor: torch.Tensor) -> bool:
    """Tell whether an uncomputed tensor of this dtype and shape has been saved."""
    name = _name(tensor)
    return name in state.case.saved or bool((file := _file(name)) and file.exists())


def forward(map_file: Function, filename: Any, *args: Any, **kwargs: Any) -> Any:
    """Map a file as a storage, as safetensors does. torch opens the file natively, with no audit event."""
    files.notice_reading(filename)
    return map_file(filename, *args, **kwargs)


def _note(reduce: Function, tensor: torch.Tensor, *args: Any) -> Any:
    if tensor in uncomputed:
        state.case.saved.add(name := _name(tensor))
        if file := _file(name):
            file.touch()
    return reduce(tensor, *args)


def _name(tensor: torch.Tensor) -> str:
    return f"saved {tensor.dtype} {tuple(tensor.shape)}"


def _file(name: str) -> Path | None:
    """Return the empty file that tells the other processes. A fork that only tries a path has none."""
    folder = recorder.folder and os.environ.get(children.CASE_FOLDER)
    return Path(folder, name) if folder else None
