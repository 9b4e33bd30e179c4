"""Reads a kernel's registers, spills and instructions from its cubin, as the CUDA driver does."""

from __future__ import annotations

import hashlib
import re
import struct
from collections.abc import Iterator

_ELF64 = b"\x7fELF\x02"
_SIZED = 4  # the format of a `.nv.info` record whose last two header bytes give the length of what follows
_MIN_STACK_SIZE = 0x12
_REGISTER_COUNT = 0x2F
_CODE = re.compile(rb"\.text\.|\.nv\.constant[1-9]")  # the first bank of constants only has room for the arguments


def usage(binary: bytes) -> tuple[int | None, int | None]:
    figures: dict[int, int] = {}
    for attribute, payload in _records(_sections(binary).get(b".nv.info", b"")):
        if attribute in (_MIN_STACK_SIZE, _REGISTER_COUNT):
            _symbol, figure = struct.unpack("<II", payload)
            figures[attribute] = max(figure, figures.get(attribute, 0))
    if _REGISTER_COUNT not in figures:
        return None, None
    return figures[_REGISTER_COUNT], figures.get(_MIN_STACK_SIZE, 0) // 4


def digest(binary: bytes) -> str:
    """Return a digest of the instructions, which leaves out the binary's names, line numbers and versions."""
    code = [content for name, content in _sections(binary).items() if _CODE.match(name)] or [binary]
    return hashlib.sha256(repr(usage(binary)).encode() + b"".join(code)).hexdigest()


def _sections(elf: bytes) -> dict[bytes, bytes]:
    if not elf.startswith(_ELF64):
        return {}
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    entry_size, count, names_index = struct.unpack_from("<HHH", elf, 0x3A)
    headers = [struct.unpack_from("<I20xQQ", elf, table + index * entry_size) for index in range(count)]
    names = headers[names_index][1]
    return {elf[names + at : elf.index(0, names + at)]: elf[offset : offset + size] for at, offset, size in headers}


def _records(info: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position + 4 <= len(info):
        layout, attribute, length = struct.unpack_from("<BBH", info, position)
        position += 4
        if layout == _SIZED:
            yield attribute, info[position : position + length]
            position += length
