"""Starts CUDA in a worker, and makes the lock with which the worker shares its cards."""

from __future__ import annotations

import ctypes
import os
import threading
from contextlib import suppress

from triton_compat.harness import recorder
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.locks import GpuLock


def start_cuda() -> None:
    """Start CUDA while torch is still being imported. Each takes seconds where many workers start together."""
    os.environ.setdefault("CUDA_MODULE_LOADING", "LAZY")  # as torch does, before it starts CUDA itself
    threading.Thread(target=_create_context, daemon=True).start()


def lock(path: str, numbers: list[int]) -> GpuLock:
    """Return a lock on the worker's own card, and on each other card from the first stage after a case has used it.

    `numbers` has the lock's number for each device that the worker sees.
    """

    def devices() -> list[int]:
        from triton_compat.harness.adapters import gpu

        return [device for device in range(len(numbers)) if device == 0 or gpu.has_context(device)]

    def cards() -> list[int]:
        return [numbers[device] for device in devices()]

    return GpuLock(path, lambda: recorder.emit(events.Waiting()), lambda: _drain(devices()), cards)


def _create_context() -> None:
    """Make the primary context, which torch and Triton use too. If that fails, they meet the failure and name it."""
    with suppress(OSError):
        cuda = ctypes.CDLL("libcuda.so.1")
        if cuda.cuInit(0) == 0:
            cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)


def _drain(devices: list[int]) -> bool:
    """Wait for this process's work on the devices. Return False if that would spoil a graph that is being captured."""
    import torch

    from triton_compat.harness.adapters import gpu

    with suppress(RuntimeError):  # a device fault stays, and is raised again where it can be reported
        if torch.cuda.is_initialized():
            if gpu.is_capturing():
                return False
            gpu.await_devices(devices)
    return True
