"""Finds and wraps the parts of a Triton build, whatever name it is imported under."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Any, Callable

Function = Callable[..., Any]


def find(triton: ModuleType, path: str) -> Any:
    """Return the part at `module` or `module:dotted.name` under `triton`, or None if this build has none."""
    module, _, names = path.partition(":")
    try:
        found = importlib.import_module(f"{triton.__name__}.{module}")
        return functools.reduce(getattr, names.split(".") if names else (), found)
    except (ImportError, AttributeError):
        return None


def around(original: Function, wrapper: Function) -> Function:
    """Return a function that calls `wrapper(original, ...)`, and binds as a method would."""

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return wrapped


def wrap(owner: Any, name: str, wrapper: Function) -> None:
    setattr(owner, name, around(getattr(owner, name), wrapper))
