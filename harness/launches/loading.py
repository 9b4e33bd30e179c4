"""Turns the record of a launch back into a kernel and its arguments."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from triton_compat.harness.adapters.identity import Call
from triton_compat.harness.launches.distance import typed
from triton_compat.harness.protocol.launches import Launch, View, source_of


def load(launch: Launch, storage: Callable[[int], torch.Tensor]) -> tuple[Call, dict[int, View]]:
    """Return the call, and the view of each of its tensors by the tensor's `id`. `storage` gives a storage's bytes."""
    views, made = iter(launch.views), dict[int, View]()

    def make_tensor(dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> torch.Tensor:
        view = next(views)
        if view.storage is None:
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cuda")
        else:
            whole = typed(storage(view.storage), dtype)
            tensor = whole.as_strided(shape, strides, whole.storage_offset() + view.start)
        made[id(tensor)] = view
        return tensor

    scope = {**vars(_module(source_of(launch), repr(launch.variables))), "make_tensor": make_tensor}
    args = tuple(eval(expression, scope) for expression in launch.arguments)
    kwargs = {name: eval(expression, scope) for name, expression in launch.keywords.items()}
    kernel = scope[str(launch.kernel)]
    for parameter in (each for each in getattr(kernel, "params", ()) if each.name in launch.types):
        vars(parameter)["annotation_type"] = launch.types[parameter.name]
    return Call(kernel, args, {**kwargs, "grid": tuple(launch.grid or ())}), made


@functools.cache
def _module(source: str, variables: str) -> ModuleType:
    """Write the source to a file, since Triton reads a kernel from there, and import it.

    A binary stays in memory with its kernel even if variables change, so each set of `variables` has its own module.
    """
    name = f"launch_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    path = Path(os.environ["TRITON_CACHE_DIR"], "launches", f"{name}.py")
    path.parent.mkdir(parents=True, exist_ok=True)
    new = path.with_suffix(f".{os.getpid()}")
    new.write_text(source, encoding="utf-8")
    new.replace(path)
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
