"""Starts CUDA while torch is still being imported. Each takes seconds where many workers start together."""

from __future__ import annotations

import ctypes
import os
import threading
from contextlib import suppress


def begin() -> None:
    os.environ.setdefault("CUDA_MODULE_LOADING", "LAZY")  # as torch does, before it starts CUDA itself
    threading.Thread(target=_create, daemon=True).start()


def _create() -> None:
    """torch and Triton use this primary context too. If it cannot be made, they meet the failure and name it."""
    with suppress(OSError):
        cuda = ctypes.CDLL("libcuda.so.1")
        if cuda.cuInit(0) == 0:
            cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
