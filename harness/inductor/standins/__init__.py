"""Plays the GPU that Dynamo and Inductor see in compile mode.

They trace fake tensors that are on `cuda:0`, and so generate what they would for the target. The generated code then
runs on the CPU tensors of `harness/standins`, and its launches reach the adapters' stand-in for the driver.
"""

from __future__ import annotations

import functools
import importlib

from triton_compat.harness.standins import modes

_SLOW_IMPORTS = ("_dynamo", "_inductor.compile_fx", "_inductor.scheduler", "_inductor.codegen.triton")


def load() -> None:
    """Import what every compilation needs, so that forks of this process need not. It changes no behaviour."""
    with modes.suspended():
        for name in _SLOW_IMPORTS:
            importlib.import_module(f"torch.{name}")
        importlib.import_module("torch._inductor.codecache").torch_key()  # a digest of all of torch's source


@functools.cache
def install() -> None:
    """Install the stand-ins for the rest of this process. Call it after `load`, and only where the self-test passes."""
    from triton_compat.harness.inductor.standins import mode_stack, native, operators, running, timing, tracing

    with modes.suspended():
        for part in (native, tracing, mode_stack, operators, timing, running):
            part.install()
