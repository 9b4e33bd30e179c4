"""What the hooks ask of a real GPU. They do not go through `torch.cuda`, whose functions a test may have mocked."""

from __future__ import annotations

import torch
from torch.cuda import current_stream


def current_device() -> int:
    return int(torch._C._cuda_getDevice())


def is_capturing() -> bool:
    return bool(torch._C._cuda_isCurrentStreamCapturing())


def await_stream() -> None:
    current_stream(current_device()).synchronize()


def await_device() -> None:
    torch._C._cuda_synchronize()
