"""Keeps proxies from the functions that ask natively for a number's type, where no proxy passes for a number."""

from __future__ import annotations

import functools
import hashlib
import json
import statistics
import zlib
from contextlib import suppress
from typing import Any

import numpy

from triton_compat.harness.adapters import imports
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.standins.blame import PLACEHOLDER
from triton_compat.harness.standins.uncomputed import files, libraries, proxies

_STATISTICS = ("mean", "fmean", "geometric_mean", "harmonic_mean", "median", "stdev", "pstdev", "variance", "pvariance")


def install() -> None:
    wrap(json.JSONEncoder, "iterencode", _encode)
    for name in _STATISTICS:
        wrap(statistics, name, _sum_up)
    for name in ("md5", "sha1", "sha256", "sha512"):
        wrap_builtin(hashlib, name, forward)
    wrap_builtin(zlib, "crc32", forward)
    for name in ("save", "savez", "savez_compressed", "savetxt"):
        wrap(numpy, name, _save)
    imports.patch({"pandas": _patch_pandas, "tabulate": lambda module: wrap(module, "tabulate", _tabulate)})


def wrap_builtin(module: Any, name: str, wrapper: Function) -> None:
    """Wrap a native function in one that does not bind either, since a class may hold it."""
    original = getattr(module, name)
    wrapped = functools.update_wrapper(_Builtin(wrapper, original), original)
    vars(wrapped).update(__module__=module.__name__, __name__=name, __qualname__=name)
    setattr(module, name, wrapped)


class _Builtin(functools.partial):  # type: ignore[type-arg]
    def __get__(self, instance: object, owner: object = None) -> _Builtin:
        return self

    def __reduce__(self) -> Any:
        return vars(self)["__name__"]


def forward(digest: Function, /, *args: Any, **kwargs: Any) -> Any:
    return proxies.derive(digest, args, kwargs) if proxies.found_in(args) else digest(*args, **kwargs)


def _encode(encode: Function, encoder: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    with suppress(RecursionError):  # the encoder has its own words for a cycle
        if proxies.found_in(value):
            value = proxies.replace(value, lambda _: PLACEHOLDER)
    return encode(encoder, value, *args, **kwargs)


def _sum_up(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    args = tuple(list(each) if hasattr(type(each), "__iter__") else each for each in args)
    return proxies.derive(function, args, kwargs) if proxies.found_in(args) else function(*args, **kwargs)


def _save(save: Function, /, *args: Any, **kwargs: Any) -> None:
    if proxies.found_in((args, kwargs)):
        files.distrust()
        args, kwargs = proxies.plain((args, kwargs))
    save(*args, **kwargs)


def _patch_pandas(pandas: Any) -> None:
    """Give pandas plain values. It would keep proxies in a column of objects, which it neither plots nor describes."""
    empty = pandas.DataFrame()
    for owner in (pandas.Series, pandas.DataFrame):
        wrap(owner, "__init__", _tabulate)
    for owner in (pandas.Series, pandas.DataFrame, *map(type, (empty.loc, empty.iloc, empty.at, empty.iat))):
        wrap(owner, "__setitem__", _tabulate)


def _tabulate(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if proxies.found_in((args, kwargs)) and libraries.hold(f"{function.__module__.partition('.')[0]}."):
        args, kwargs = proxies.plain((args, kwargs))
    return function(*args, **kwargs)
