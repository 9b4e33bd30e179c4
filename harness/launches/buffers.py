"""Bytes that several processes share: GPU memory through CUDA IPC, and otherwise files.

The GPU's memory comes from the driver and not from torch, so a program that measures its memory does not see it.
"""

from __future__ import annotations

import ctypes
import functools
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from triton_compat.harness.protocol.launches import Buffer

_PAGE = 2 << 20  # smaller blocks share a page, and with it an IPC handle
_LAZY_PEER_ACCESS = 1
_BEGINNING = 1 << 20
_OUT_OF_MEMORY = 2
_STACK_SIZE, _USUAL_STACK = 0, 1024  # the limit's number, and its default in bytes
_ROOM = 6  # a copy is made if the free memory would hold this many: a try makes further ones


class CudaError(RuntimeError):
    pass


class OutOfMemory(CudaError):
    pass


class _Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


def lend(address: int, size: int, folder: str | None, held: ExitStack) -> Buffer:
    """A program's storage. One that is too large to copy is read where it is, so the program must leave it alone."""
    if folder is None:
        free, total, base, handle = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_uint64(), _Handle()
        _call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        if size > _PAGE and _ROOM * size > free.value:
            with suppress(
                CudaError
            ):  # an allocator that maps pages itself, as with expandable segments, has no handles
                _call("cuMemGetAddressRange_v2", ctypes.byref(base), None, ctypes.c_uint64(address))
                _call("cuIpcGetMemHandle", ctypes.byref(handle), base)
                _call("cuCtxSynchronize")
                return Buffer(size, handle=bytes(handle).hex(), offset=address - base.value, address=address)
    return share(address, size, folder, held)


def share(address: int, size: int, folder: str | None, held: ExitStack) -> Buffer:
    """A copy of the bytes at `address`: in a file of `folder`, or else on the current GPU until `held` is closed."""
    if folder is not None:
        path = Path(folder, uuid.uuid4().hex)
        path.write_bytes((ctypes.c_char * size).from_address(address))
        return Buffer(size, file=str(path), address=address)
    copy, handle = ctypes.c_uint64(), _Handle()
    _call("cuMemAlloc_v2", ctypes.byref(copy), ctypes.c_size_t(-(-size // _PAGE) * _PAGE))
    held.callback(_driver().cuMemFree_v2, copy)
    _call("cuMemcpyDtoD_v2", copy, ctypes.c_uint64(address), ctypes.c_size_t(size))
    _call("cuStreamSynchronize", None)
    _call("cuIpcGetMemHandle", ctypes.byref(handle), copy)
    text = bytes(handle).hex()
    _own[text] = copy.value
    held.callback(_own.pop, text)
    return Buffer(size, handle=text, address=address)


@contextmanager
def opened(buffer: Buffer) -> Iterator[torch.Tensor]:
    """Its bytes, which are only to be read. No kernel under test runs while they are mapped."""
    if buffer.file is not None:
        yield torch.from_file(buffer.file, size=buffer.offset + buffer.size, dtype=torch.uint8)[buffer.offset :]
    elif buffer.handle in _own:
        yield _on_gpu(_own[buffer.handle], buffer.size)
    else:
        address, handle = ctypes.c_uint64(), _Handle.from_buffer_copy(bytes.fromhex(str(buffer.handle)))
        _call("cuIpcOpenMemHandle_v2", ctypes.byref(address), handle, _LAZY_PEER_ACCESS)
        try:
            yield _on_gpu(address.value + buffer.offset, buffer.size)
            torch.cuda.synchronize()
        finally:
            _driver().cuIpcCloseMemHandle(address)


def begins_blank(address: int, size: int, *, on_gpu: bool) -> bool:
    """Whether the first mebibyte at `address` is all zeros."""
    data = ctypes.create_string_buffer(min(size, _BEGINNING))
    if on_gpu:
        _call("cuMemcpyDtoH_v2", data, ctypes.c_uint64(address), ctypes.c_size_t(len(data)))
    else:
        ctypes.memmove(data, address, len(data))
    return data.raw == bytes(len(data))


def free_stacks() -> None:
    """After a kernel that spills, the driver keeps that much stack for every thread of the card, which is gigabytes."""
    size = ctypes.c_size_t()
    if not _driver().cuCtxGetLimit(ctypes.byref(size), _STACK_SIZE) and size.value > _USUAL_STACK:
        _driver().cuCtxSetLimit(_STACK_SIZE, ctypes.c_size_t(_USUAL_STACK))


def device_id(index: int) -> str:
    """The GPU's UUID, which unlike its number is the same in every process."""
    device, found = ctypes.c_int(), ctypes.create_string_buffer(16)
    _call("cuDeviceGet", ctypes.byref(device), index)
    _call("cuDeviceGetUuid_v2", found, device)
    return f"GPU-{uuid.UUID(bytes=found.raw)}"


_own: dict[str, int] = {}  # a process cannot open its own handles


def _on_gpu(address: int, size: int) -> torch.Tensor:
    interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    return torch.as_tensor(type("Block", (), {"__cuda_array_interface__": interface})(), device="cuda")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(status, ctypes.byref(text))
        raise (OutOfMemory if status == _OUT_OF_MEMORY else CudaError)(f"{name}: {(text.value or b'').decode()}")


@functools.cache
def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")
