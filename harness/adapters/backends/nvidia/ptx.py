"""Reads the signs of a kernel's speed from its PTX."""

from __future__ import annotations

import re

from triton_compat.harness.adapters.backends.base import usual_width
from triton_compat.harness.protocol import events

_PRODUCTS = {"tcgen05": "tcgen05.mma", "wgmma": "wgmma.mma_async", "mma": "mma.sync"}  # the newest first
_LOAD = re.compile(r"\bld(?:\.\w+)*?\.global(?:\.[\w:]+)*?(?:\.v(\d))?\.[bfsu](\d+)\s")
_COPY = re.compile(r"\bcp\.async\.c[ag]\.\S+\s+\[.*?\],\s*\[.*?\],\s*(\w+)")  # with its size in bytes
_BULK_COPY = re.compile(r"\bcp\.async\.bulk\S*\.shared\S*\.global")


def code(ptx: str) -> events.Code:
    """Return the signs. A kernel with bulk copies has no usual width, since each takes the place of many loads."""
    copies = [8 * int(size, 0) for size in _COPY.findall(ptx)]
    loads = [int(count or 1) * int(bits) for count, bits in _LOAD.findall(ptx)]
    in_bulk = _BULK_COPY.search(ptx) is not None
    return events.Code(
        tensor_cores=next((name for name, instruction in _PRODUCTS.items() if instruction in ptx), ""),
        load_bits=None if in_bulk else usual_width(copies + loads),
        pipelined=in_bulk or bool(copies),
    )
