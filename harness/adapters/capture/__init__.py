"""Records a launch as a value that stands alone: it needs torch and Triton, and nothing of the program."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from triton_compat.harness.adapters.capture.excerpt import ALIGNMENT, Excerpt
from triton_compat.harness.adapters.identity import Call, constexprs, is_option
from triton_compat.harness.protocol.launches import Launch, Storage, View

# Variables that change what the compiler does.
_VARIABLE = re.compile(
    r"TRITON_(?!COMPAT_|INTERPRET$)\w+|AMDGCN_\w+|DISABLE_(LLVM_OPT|PTXAS_OPT|FAST_REDUCTION|MMA_V\d)|ENABLE_(MMA_V3|TMA)"
)
_SWITCHES = ("0", "1", "true", "false", "on", "off", "ieee", "tf32", "tf32x3")


def capture(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], grid: Any) -> tuple[Launch, list[Any]]:
    """Return the launch, and a tensor in each of its storages. What cannot be recorded goes into `Launch.gaps`."""
    launch, tensors = Launch(name=str(getattr(function, "__name__", "kernel"))), list[Any]()
    try:
        excerpt, names = Excerpt(function), list(function.arg_names)
        keywords = {name: value for name, value in kwargs.items() if name in names or is_option(name, value)}
        keywords.update({"extern_libs": kwargs["extern_libs"]} if kwargs.get("extern_libs") else {})
        launch.grid = _grid(grid, {**kwargs, **Call(function, tuple(args), dict(kwargs)).arguments()})

        def argument(name: str, value: Any) -> str:
            excerpt.tensors.clear()
            expression = excerpt.expression(value)
            launch.views += [_view(name, *made, launch, tensors) for made in excerpt.tensors]
            return expression

        with torch._C.DisableTorchFunction():
            kernel = excerpt.expression(function)
            launch.arguments = [argument(name, value) for name, value in zip([*names, *["?"] * len(args)], args)]
            launch.keywords = {name: argument(name, value) for name, value in keywords.items()}
    except Exception as error:
        return Launch(name=launch.name, gaps=[f"the launch could not be recorded ({type(error).__name__})"]), []
    launch.kernel, launch.parameters, launch.variables = kernel, names, _variables()
    launch.constants = sorted(constexprs(function))
    launch.imports, launch.definitions, launch.places = excerpt.imports, excerpt.definitions, excerpt.places
    launch.gaps += excerpt.gaps
    return launch, tensors


def _view(name: str, layout: str, tensor: Any, launch: Launch, tensors: list[Any]) -> View:
    """Describe the tensor, and add its storage to the launch if that is a new one."""
    storage = None if tensor is None else tensor.untyped_storage()
    if storage is None or not storage.nbytes():
        return View(name, layout, None)
    dtype = str(tensor.real.dtype if tensor.is_complex() else tensor.dtype).removeprefix("torch.")
    addresses = [each.untyped_storage().data_ptr() for each in tensors]
    is_new = tensor.is_meta or storage.data_ptr() not in addresses  # every meta tensor has the address 0
    if is_new:
        tensors.append(tensor)
        launch.storages.append(Storage(storage.nbytes(), dtype))
    number = len(addresses) if is_new else addresses.index(storage.data_ptr())
    launch.storages[number].mixed |= launch.storages[number].dtype != dtype
    if storage.data_ptr() % ALIGNMENT:
        launch.gaps.append(f"the memory under {name} is not aligned as torch would align it")
    return View(name, layout, number, tensor.storage_offset())


def _grid(grid: Any, arguments: dict[str, Any]) -> list[int] | None:
    try:
        return [int(size) for size in (grid(arguments) if callable(grid) else grid)]
    except Exception:  # the launch itself will meet this error, and report it
        return None


def _variables() -> dict[str, str]:
    """Return the compiler's variables that are mere switches, so that no path or secret is sent upstream."""
    return {
        name: value for name, value in os.environ.items() if _VARIABLE.fullmatch(name) and value.lower() in _SWITCHES
    }
