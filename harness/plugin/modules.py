"""Tells the run which source files are imported, so that it can search them for missing names and unreached kernels."""

from __future__ import annotations

import sys

from triton_compat.harness import recorder
from triton_compat.harness.protocol import events

_told: set[str] = set()


def pass_over_present() -> None:
    """Leave out the modules that are loaded by now, since what a worker imports before any test is not the user's."""
    _told.update(sys.modules)


def tell_new() -> None:
    names = sys.modules.keys() - _told
    _told.update(names)
    files = (_file_of(sys.modules.get(name)) for name in names)
    if own := sorted(file for file in files if isinstance(file, str) and "-packages/" not in file):
        recorder.emit(events.Imported(own))


def _file_of(module: object) -> object:
    """Return the module's file without waking a lazy module, which imports more when it is asked for an attribute."""
    return object.__getattribute__(module, "__dict__").get("__file__") if issubclass(type(module), type(sys)) else None
