"""Shares bytes between processes: GPU memory through CUDA IPC, and other memory through files.

The GPU's memory comes from the driver and not from torch, so a program that measures its memory does not see it.
"""

from __future__ import annotations

import ctypes
import functools
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from triton_compat.harness.protocol.launches import Buffer, offsets_of

Piece = tuple[int, int]  # an address and a size

_PAGE = 2 << 20  # smaller blocks share a page, and with it an IPC handle
_LAZY_PEER_ACCESS = 1
_BEGINNING = 1 << 20
_OUT_OF_MEMORY = 2
_STACK_SIZE, _USUAL_STACK = 0, 1024  # the limit's number, and its default in bytes
_ROOM = 6  # a copy is made if the free memory would hold this many: a try makes further ones
_mapped: dict[str, int] = {}  # the address of each handle that is open, or is this process's own


class CudaError(RuntimeError):
    pass


class OutOfMemory(CudaError):
    pass


class _Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def lend(pieces: Sequence[Piece], folder: str | None, held: ExitStack) -> list[Buffer]:
    """Make a program's storages readable by other processes.

    One that is too large to copy is read where it is, so the program must leave it alone.
    """
    in_place = {}
    if folder is None and any(size > _PAGE for _, size in pieces):
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        _call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        left = free.value
        for address, size in pieces:
            if size > _PAGE and _ROOM * size > left and (buffer := _where_it_is(address, size)):
                in_place[address] = buffer
            else:
                left -= size
    copies = iter(share([each for each in pieces if each[0] not in in_place], folder, held))
    return [in_place.get(address) or next(copies) for address, _ in pieces]


def share(pieces: Sequence[Piece], folder: str | None, held: ExitStack) -> list[Buffer]:
    """Copy the pieces into files of `folder`, or else on the current GPU until `held` is closed.

    On the GPU they lie in one block, because the driver makes or maps a block for only one process at a time.
    """
    if folder is not None or not pieces:
        return [_in_a_file(address, size, str(folder)) for address, size in pieces]
    *offsets, end = offsets_of(size for _, size in pieces)
    text = str(reserve(end, held).handle)
    for (address, size), offset in zip(pieces, offsets):
        into = ctypes.c_uint64(_mapped[text] + offset)
        _call("cuMemcpyDtoD_v2", into, ctypes.c_uint64(address), ctypes.c_size_t(size))
    _call("cuStreamSynchronize", None)
    return [Buffer(size, handle=text, offset=at, address=address) for (address, size), at in zip(pieces, offsets)]


def reserve(size: int, held: ExitStack) -> Buffer:
    """Allocate a block on the current GPU, which lasts until `held` is closed."""
    block, handle = ctypes.c_uint64(), _Handle()
    _call("cuMemAlloc_v2", ctypes.byref(block), ctypes.c_size_t(-(-size // _PAGE) * _PAGE))
    held.callback(_driver().cuMemFree_v2, block)
    _call("cuIpcGetMemHandle", ctypes.byref(handle), block)
    text = bytes(handle).hex()
    _mapped[text] = block.value
    held.callback(_mapped.pop, text)
    return Buffer(size, handle=text)


@contextmanager
def mapped(buffers: Iterable[Buffer | None]) -> Iterator[None]:
    """Keep the buffers mapped, so that opening them costs nothing.

    No kernel under test may run while a program's data are mapped, since it could write to them.
    """
    with ExitStack() as stack:
        for text in {each.handle for each in buffers if each and each.handle} - _mapped.keys():
            address, handle = ctypes.c_uint64(), _Handle.from_buffer_copy(bytes.fromhex(text))
            _call("cuIpcOpenMemHandle_v2", ctypes.byref(address), handle, _LAZY_PEER_ACCESS)
            _mapped[text] = address.value
            stack.callback(_unmap, text)
        yield


@contextmanager
def opened(buffer: Buffer) -> Iterator[torch.Tensor]:
    """Yield a buffer's bytes as a tensor. Those of data and of outputs must only be read."""
    if buffer.file is not None:
        yield torch.from_file(buffer.file, size=buffer.offset + buffer.size, dtype=torch.uint8)[buffer.offset :]
    else:
        with mapped([buffer]):
            yield _on_gpu(_mapped[str(buffer.handle)] + buffer.offset, buffer.size)


def begins_blank(address: int, size: int, *, on_gpu: bool) -> bool:
    """Tell whether the first mebibyte at `address` is all zeros."""
    data = ctypes.create_string_buffer(min(size, _BEGINNING))
    if on_gpu:
        _call("cuMemcpyDtoH_v2", data, ctypes.c_uint64(address), ctypes.c_size_t(len(data)))
    else:
        ctypes.memmove(data, address, len(data))
    return data.raw == bytes(len(data))


def free_stacks() -> None:
    """Free the stacks that the driver keeps after a kernel that spills.

    It keeps one for every thread of the card, which comes to gigabytes.
    """
    size = ctypes.c_size_t()
    if not _driver().cuCtxGetLimit(ctypes.byref(size), _STACK_SIZE) and size.value > _USUAL_STACK:
        _driver().cuCtxSetLimit(_STACK_SIZE, ctypes.c_size_t(_USUAL_STACK))


def device_id(index: int) -> str:
    """Return the GPU's UUID, which unlike its number is the same in every process."""
    device, found = ctypes.c_int(), ctypes.create_string_buffer(16)
    _call("cuDeviceGet", ctypes.byref(device), index)
    _call("cuDeviceGetUuid_v2", found, device)
    return f"GPU-{uuid.UUID(bytes=found.raw)}"


def _where_it_is(address: int, size: int) -> Buffer | None:
    """Return a buffer for the program's own memory, without a copy.

    Return None under an allocator that maps pages itself, as with expandable segments.
    """
    base, handle = ctypes.c_uint64(), _Handle()
    with suppress(CudaError):
        _call("cuMemGetAddressRange_v2", ctypes.byref(base), None, ctypes.c_uint64(address))
        _call("cuIpcGetMemHandle", ctypes.byref(handle), base)
        _call("cuCtxSynchronize")
        return Buffer(size, handle=bytes(handle).hex(), offset=address - base.value, address=address)
    return None


def _in_a_file(address: int, size: int, folder: str) -> Buffer:
    path = Path(folder, uuid.uuid4().hex)
    path.write_bytes((ctypes.c_char * size).from_address(address))
    return Buffer(size, file=str(path), address=address)


def _unmap(handle: str) -> None:
    _driver().cuCtxSynchronize()  # after a fault this fails, and torch's next call says so
    _driver().cuIpcCloseMemHandle(ctypes.c_uint64(_mapped.pop(handle)))


def _on_gpu(address: int, size: int) -> torch.Tensor:
    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    return torch.as_tensor(type("Block", (), {"__cuda_array_interface__": interface})(), device="cuda")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(status, ctypes.byref(text))
        raise (OutOfMemory if status == _OUT_OF_MEMORY else CudaError)(
            f"CUDA error: {(text.value or b'').decode()}, in {name}"
        )


@functools.cache
def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")
