"""Notices that a program asks which card it has. On another card, it may then make other launches."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch

from triton_compat.harness.adapters.patching import Function, find, wrap

_QUESTIONS = ("get_device_properties", "get_device_capability", "get_device_name", "is_bf16_supported")
_PASSING_ON = ("torch.cuda.", "triton.backends.", "triton_compat.harness.")
_NOT_THE_PROGRAM = ("torch.", "triton.", "importlib.", "_frozen_importlib", "functools.", "contextlib.")


def watch(triton: Any, tell: Callable[[str], None]) -> None:
    """`tell` gets the place that asks first. torch and Triton also ask, for their own needs."""
    told = False

    def asked(original: Function, *args: Any, **kwargs: Any) -> Any:
        nonlocal told
        if not told:
            callers = (
                (f"{it.f_globals.get('__name__')}.", it, line) for it, line in traceback.walk_stack(sys._getframe())
            )
            module, frame, line = next((it for it in callers if not it[0].startswith(_PASSING_ON)), ("", None, 0))
            if frame is not None and not module.startswith(_NOT_THE_PROGRAM):
                told = True
                tell(f"{os.path.basename(frame.f_code.co_filename)}:{line}")
        return original(*args, **kwargs)

    for name in _QUESTIONS:
        wrap(torch.cuda, name, asked)
    for backend in (find(triton, "backends:backends") or {}).values():
        wrap(backend.driver, "get_current_target", asked)
