"""A Python process that a case starts has no stand-ins, so it finds no GPU, and its kernels are not seen."""

from __future__ import annotations

import os
from pathlib import Path

from triton_compat.harness import recorder
from triton_compat.harness.protocol import events

_LIMIT = events.Limit("partial", "the test started another Python process that uses torch, whose kernels are not seen")


def notice() -> None:
    """From here on, such a process writes a limit into the current case's events if it imports torch or Triton."""
    if recorder.folder is not None:
        own = str(Path(__file__).with_name("site"))
        entries = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each not in ("", own)]
        os.environ["PYTHONPATH"] = os.pathsep.join([own, *entries])
        os.environ["TRITON_COMPAT_EVENTS"] = str(recorder.folder / "events")
        os.environ["TRITON_COMPAT_EVENT"] = events.encode(_LIMIT).decode()
