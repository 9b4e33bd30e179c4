"""Notices that a program asks which card it has. On another card, it may then make other launches."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch

from triton_compat.harness.adapters import frames
from triton_compat.harness.adapters.patching import Function, find, wrap

_QUESTIONS = ("get_device_properties", "get_device_capability", "get_device_name", "is_bf16_supported")
_PASSING_ON = ("torch.cuda.", "triton.backends.", "triton_compat.harness.")


def watch(triton: Any, tell: Callable[[str], None]) -> None:
    """Call `tell` with the first line of the program that asks. What torch and Triton ask for themselves is ignored."""
    told = False

    def asked(original: Function, *args: Any, **kwargs: Any) -> Any:
        nonlocal told
        if not told:
            frame = frames.caller(*_PASSING_ON)
            if frames.is_the_program(frame):
                told = True
                tell(f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}")
        return original(*args, **kwargs)

    for name in _QUESTIONS:
        wrap(torch.cuda, name, asked)
    for backend in (find(triton, "backends:backends") or {}).values():
        wrap(backend.driver, "get_current_target", asked)
