"""Patches modules when a test first causes their import, since importing them in advance takes seconds."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

Patch = Callable[[Any], None]
Context = Callable[[], AbstractContextManager[None]]

_waiting: dict[str, list[Patch]] = {}
_contexts: dict[str, Context] = {}


def patch(patches: Mapping[str, Patch], importing: Context = nullcontext) -> None:
    """Call each patch with its module: now if that is loaded, and otherwise once it is, inside `importing`."""
    if _PatchOnImport not in sys.meta_path:
        sys.meta_path.insert(0, _PatchOnImport)
    for name, apply in patches.items():
        if name in sys.modules:
            apply(sys.modules[name])
        else:
            _waiting.setdefault(name, []).append(apply)
            _contexts[name] = importing


class _PatchOnImport:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _waiting else None
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_patch(module: Any) -> None:
                with _contexts[name]():
                    execute(module)
                for apply in _waiting[name]:
                    apply(module)

            loader.exec_module = execute_and_patch
        return spec
