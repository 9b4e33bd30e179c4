"""Python runs this as it starts, in a process that a case started. It needs nothing of ours."""

import importlib.machinery
import importlib.util
import os
import sys
from contextlib import suppress


class _Notice:
    def find_spec(self, name: str, *where: object) -> None:
        if name in ("torch", "triton") and "TRITON_COMPAT_EVENTS" in os.environ:
            with suppress(OSError), open(os.environ["TRITON_COMPAT_EVENTS"], "a") as events:
                events.write(os.environ["TRITON_COMPAT_EVENT"])


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Notice())
    sys.path.remove(os.path.dirname(__file__))
    if (_hidden := importlib.machinery.PathFinder.find_spec(__name__)) and _hidden.loader:
        _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
