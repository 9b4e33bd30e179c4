"""Asks a real GPU what the hooks need to know. A test may have mocked `torch.cuda`, so no name is looked up there."""

from __future__ import annotations

import torch
from torch.cuda import current_stream, synchronize


def current_device() -> int:
    return int(torch._C._cuda_getDevice())


def is_capturing() -> bool:
    return bool(torch._C._cuda_isCurrentStreamCapturing())


def await_stream() -> None:
    current_stream(current_device()).synchronize()


def await_device() -> None:
    torch._C._cuda_synchronize()


def await_devices(devices: list[int]) -> None:
    """Wait for the current device, and for each of these."""
    await_device()
    for device in set(devices) - {current_device()}:
        synchronize(device)


def has_context(device: int) -> bool:
    """Return whether this process has used the device."""
    try:
        return bool(torch._C._cuda_hasPrimaryContext(device))
    except RuntimeError:  # CUDA does not show that device, or has met a fault that the case reports
        return False
