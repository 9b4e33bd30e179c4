"""Finds the tensors that a kernel reaches through a table of addresses, so that a launch's copy holds them too."""

from __future__ import annotations

import gc
import re
from typing import Any

import torch

from triton_compat.harness.protocol.launches import Launch, Storage, View, source_of

_MAKES_POINTERS = re.compile(r"pointer_type|\bpi32_t\b|\.to\(\s*\w+\.(dtype|type)\s*\)")
_LOWEST, _HIGHEST = 1 << 40, 1 << 57  # on Linux, a tensor's address lies between these
_MOST_BYTES = 8 << 20  # of a table


def follow(launch: Launch, tensors: list[Any]) -> None:
    """Mark the storages that are tables of addresses, and add the tensors that they point into.

    The tensors are added to both `launch` and `tensors`. Nothing changes if any address lies in no live tensor.
    """
    wide = [
        number
        for number, storage in enumerate(launch.storages)
        if storage.dtype in ("int64", "uint64") and not storage.mixed and storage.size <= _MOST_BYTES
    ]
    if not wide or not _MAKES_POINTERS.search(source_of(launch)):
        return
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        addresses = {number: _addresses(tensors[number]) for number in wide}
        if not any(addresses.values()):
            return
        live = [*tensors, *(each for each in gc.get_objects() if _is_like(each, tensors[wide[0]]))]
        blocks = [(each.untyped_storage().data_ptr(), each.untyped_storage().nbytes()) for each in live]
    owners = {
        address: next((place for place, (start, size) in enumerate(blocks) if start <= address < start + size), None)
        for found in addresses.values()
        for address in found
    }
    if None in owners.values():
        return
    added = set(range(len(tensors)))
    for number, found in addresses.items():
        launch.storages[number].addresses = bool(found)
        for place in (owners[address] for address in found):
            if place is not None and place not in added:
                added.add(place)
                launch.views.append(View(f"a tensor in {launch.name_of(number)}", "", len(tensors)))
                launch.storages.append(Storage(blocks[place][1], str(live[place].dtype).removeprefix("torch.")))
                tensors.append(live[place])


def _addresses(tensor: Any) -> list[int]:
    words = torch.empty(0, dtype=torch.int64, device=tensor.device).set_(tensor.untyped_storage()).cpu()
    return list(dict.fromkeys(words[(words >= _LOWEST) & (words < _HIGHEST)].tolist()))


def _is_like(value: Any, table: Any) -> bool:
    plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    return plain and value.device == table.device and torch._C._has_storage(value) and not value.is_complex()
