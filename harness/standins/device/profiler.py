"""Lets torch's profiler run, though it records no kernel and no device time without a GPU."""

from __future__ import annotations

from typing import Any

import torch

from triton_compat.harness.adapters.patching import Function, around, wrap
from triton_compat.harness.standins import state

_READERS = ("events", "key_averages", "export_chrome_trace", "export_stacks", "export_memory_timeline")


def install() -> None:
    """Run each profile on the CPU, and leave a case that reads one without an answer."""
    wrap(torch.autograd.profiler.profile, "__init__", _on_the_cpu)
    for owner in (torch.profiler.profile, torch.autograd.profiler.profile):
        for name in _READERS:
            if hasattr(owner, name):
                wrap(owner, name, _read)
    events = getattr(torch.autograd.profiler.profile, "function_events", None)
    if isinstance(events, property) and events.fget:
        torch.autograd.profiler.profile.function_events = events.getter(around(events.fget, _read))


def _on_the_cpu(initialise: Function, /, *args: Any, **kwargs: Any) -> None:
    kwargs = {name: value for name, value in kwargs.items() if name not in ("use_cuda", "use_device")}
    initialise(*args, **{**kwargs, "use_cpu": True})


def _read(read: Function, /, *args: Any, **kwargs: Any) -> Any:
    state.tell("partial", "the test read a profile, which has no kernels in it without a GPU")
    return read(*args, **kwargs)
