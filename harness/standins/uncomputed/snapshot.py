"""Digests all that a running test can reach. Two forks of one process with the same digest will do the same."""

from __future__ import annotations

import ctypes
import functools
import gc
import hashlib
import os
import random
import sys
import types
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import torch

from triton_compat.harness.adapters import frames
from triton_compat.harness.standins.device import generators
from triton_compat.harness.standins.marks import address, on_host, uncomputed, unsized
from triton_compat.harness.standins.uncomputed import clocks, proxies, texts

_MOST_OBJECTS = 200_000  # more would use up a path's time; the state then counts as unlike any other
_NUMBERS = (int, float, complex, bool, type(None))
# What their objects hold is a record of the test, or a cache. No test steers by it.
_CLOSED = ("_pytest", "pluggy", "hypothesis", "logging", "triton", "triton_compat")
_STATE_METHODS = ("__reduce__", "__getstate__", "getstate", "get_state")  # of iterators, arrays and generators


def scalars(variables: Mapping[str, Any]) -> dict[str, tuple[str, int]]:
    """Return the type and a hash of each variable that holds a number or a string, or a proxy for one."""
    found = {}
    for name, held in variables.items():
        value = clocks.plain(held._value if type(held) is proxies.Uncomputed else held)
        if type(value) in (int, float, bool, str, texts.UncomputedText) and not _is_a_special_name(name):
            found[name] = "str" if isinstance(value, str) else type(value).__name__, hash((repr(value), type(held)))
    return found


def take(frame: types.FrameType | None, *more: object, besides: Collection[str] = ()) -> str | None:
    """Return a digest of `more` and the variables of `frame` and its callers, or None if there is too much of them.

    `besides` names variables of `frame` that are left out.
    """
    left_out = (frame.f_locals if frame else None, besides)
    stack = list(frames.up_to_the_test(frame))
    running = {frames.module(outer)[:-1] for outer in stack}
    settings = [torch.default_generator, random.getstate(), torch.get_default_dtype(), torch.is_grad_enabled()]
    waiting: list[Any] = [
        *more,
        settings,
        vars(generators.default),
        os.environ.copy(),
        *map(sys.modules.get, sorted(running)),
    ]
    waiting += [_variables(outer.f_locals, besides if outer is frame else ()) for outer in stack]
    digest = hashlib.sha256()
    seen: dict[int, tuple[int, object]] = {}  # holds each object, so that no other takes its id
    while waiting and len(seen) < _MOST_OBJECTS:
        item = clocks.plain(waiting.pop())
        kind = type(item)
        if kind in _NUMBERS:
            digest.update(f"{item!r},".encode())
        elif kind in (str, bytes) or kind is texts.UncomputedText:
            digest.update(f"'{hash(item[:])},".encode())
        elif id(item) in seen:
            digest.update(f"#{seen[id(item)][0]},".encode())
        else:
            seen[id(item)] = len(seen), item
            parts = _parts(item, running, left_out)
            digest.update(f"{id(kind)}({len(parts)},".encode())
            waiting += parts
    return None if waiting else digest.hexdigest()


def _parts(item: Any, running: set[str], left_out: tuple[Any, Collection[str]]) -> list[Any]:
    kind = type(item)
    if issubclass(kind, torch.Tensor):
        return _tensor(item)
    if issubclass(kind, (types.ModuleType, type)):
        variables = type.__dict__["__dict__"].__get__(item) if issubclass(kind, type) else _attributes(item)
        name = variables.get("__module__" if issubclass(kind, type) else "__name__")
        file = _attributes(sys.modules.get(str(name))).get("__file__")
        if name in running or (isinstance(file, str) and not frames.is_installed(file) and not _is_closed(name)):
            return [id(item), *_variables(variables, left_out[1] if variables is left_out[0] else ())]
        mark = _without_address if _is_pythons_own(file) else id
        return [id(item), hash(tuple(map(mark, _variables(variables))))]  # a library's: only what was assigned anew
    if kind is types.FunctionType:
        return [id(item.__code__), item.__closure__, item.__defaults__, vars(item), sys.modules.get(item.__module__)]
    if kind is types.CodeType or (_is_closed(kind.__module__) and not kind.__module__.startswith(frames.STANDINS)):
        return [id(item)]
    parts = [*_attributes(item).items(), *gc.get_referents(item)]
    if issubclass(kind, dict):
        parts += dict.keys(item)
    if kind is types.GeneratorType and item.gi_frame is not None:
        parts.append(item.gi_frame.f_lasti)
    for method in (getattr(kind, name, None) for name in _STATE_METHODS):
        if type(method) is types.MethodDescriptorType and method.__objclass__ is not object:
            with suppress(Exception):
                parts.append(method(item))
    return parts


def _tensor(tensor: torch.Tensor) -> list[Any]:
    with torch._C.DisableTorchFunction():
        parts = [*tensor.shape, str(tensor.dtype), tensor.requires_grad, type(tensor.grad_fn).__name__, vars(tensor)]
        parts += [tensor in marks for marks in (uncomputed, unsized, on_host)]
        parts.append(tensor.grad if tensor.is_leaf else None)
        if address(tensor) is None or type(tensor) not in (torch.Tensor, torch.nn.Parameter) or not tensor.is_cpu:
            return [*parts, id(tensor), tensor._version]
        parts += [_token(address(tensor)), tensor.storage_offset(), *tensor.stride()]
        if tensor not in uncomputed:
            storage = tensor.untyped_storage()
            parts.append(zlib.crc32((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())))
    return parts


def _without_address(value: Any) -> object:
    """Return what two forks have in common of a value. Each gives Python's own modules new locks and hooks."""
    if type(value) in (*_NUMBERS, str):
        return repr(value)
    return id(value.__code__ if type(value) is types.FunctionType else type(value))


def _is_pythons_own(file: object) -> bool:
    return not isinstance(file, str) or (file.startswith(os.path.dirname(os.__file__)) and "-packages" not in file)


@functools.cache
def _token(storage: int) -> object:
    """Return an object for the storage. Which tensors share memory matters, and where a fork allocated it does not."""
    return object()


def _attributes(item: object) -> Any:
    """Return the object's attributes without running any of its code."""
    try:
        return object.__getattribute__(item, "__dict__")
    except AttributeError:
        return {}


def _variables(namespace: Any, besides: Collection[str] = ()) -> list[Any]:
    kept = [
        (name, value) for name, value in list(namespace.items()) if not (_is_a_special_name(name) or name in besides)
    ]
    return [part for variable in kept for part in variable]


def _is_a_special_name(name: object) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


def _is_closed(module: object) -> bool:
    return str(module).partition(".")[0] in _CLOSED
