"""Triton builds a launcher for each kernel, in C that only passes arguments on. -O3 makes that take twice as long."""

from __future__ import annotations

import subprocess
from typing import Any

from triton_compat.harness.adapters import frames
from triton_compat.harness.adapters.patching import Function, wrap


def skip_optimising(package: str) -> None:
    def check_call(original: Function, *args: Any, **options: Any) -> Any:
        if args and isinstance(args[0], list) and frames.module(frames.caller(__name__)).startswith(f"{package}."):
            args = ([word for word in args[0] if word != "-O3" or "-shared" not in args[0]], *args[1:])
        return original(*args, **options)

    wrap(subprocess, "check_call", check_call)
