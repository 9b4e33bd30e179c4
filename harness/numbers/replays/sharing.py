"""The tensors of a suspect launch, in full: every release replays it on the inputs of the first to get there."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy
import torch

from triton_compat.harness import recorder
from triton_compat.harness.adapters.replaying import LiveLaunch
from triton_compat.harness.adapters.replaying.launch import Called
from triton_compat.harness.numbers.replays.memory import Memory, tensors_in
from triton_compat.harness.numbers.replays.sketching import dtype_of
from triton_compat.harness.protocol import events

Bytes = dict[str, torch.Tensor]  # of each region

_MOST_KEPT_BYTES = 32 << 20


def adopt(memory: Memory, folder: Path, case: str, key: str) -> None:
    """Give `memory` the shared inputs, which are its own if no other release has left any."""
    path = folder / f"{hashlib.sha256(f'{case} {key}'.encode()).hexdigest()[:16]}.npz"
    if not path.exists():
        own = path.with_name(f"{os.getpid()}.npz")
        _save(own, {region.name: region.before for region in memory.regions})
        with suppress(FileExistsError):
            os.link(own, path)
        own.unlink()
    with numpy.load(path, allow_pickle=False) as shared:
        for region in memory.regions:
            region.before.copy_(torch.from_numpy(shared[_entry(region.name)]))


def keep(launch: LiveLaunch, key: str, memory: Memory, outputs: Bytes, variant_outputs: Bytes) -> None:
    """Write what a reproducer needs, unless that is too much. Each array holds the bytes of one storage."""
    folder, record = recorder.folder, launch.record()
    if folder is None or record is None or sum(len(region.before) for region in memory.regions) > _MOST_KEPT_BYTES:
        return
    assert isinstance(launch, Called)
    for region in memory.regions:
        region.reset()
    # In the order in which the record's expressions make them.
    tensors = tensors_in((*launch.call.args, *launch.call.kwargs.values()))
    layout = {
        "views": [_view(tensor, memory) for tensor in tensors],
        "dtypes": {_entry(region.name): dtype_of(region.typed(region.bytes)) for region in memory.regions},
    }
    inputs = {region.name: region.bytes for region in memory.regions}
    files = [
        _save(folder / f"{key}-inputs.npz", inputs, layout=numpy.array(json.dumps(layout))),
        _save(folder / f"{key}-outputs.npz", outputs),
    ]
    variant = _save(folder / f"{key}-variant.npz", variant_outputs) if variant_outputs else None
    recorder.emit(events.Tensors(key, record, files[0], files[1], variant))


def _save(path: Path, regions: Bytes, **more: Any) -> str:
    numpy.savez(path, **more, **{_entry(name): data.cpu().numpy() for name, data in regions.items()})
    return path.name


def _view(tensor: torch.Tensor, memory: Memory) -> Any:
    region = memory.region_of(tensor)
    return region and [_entry(region.name), tensor.storage_offset()]


def _entry(name: str) -> str:
    """No argument's name can then be that of one of `savez`'s own."""
    return f"argument {name}"
