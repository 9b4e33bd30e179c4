"""Leaves a case without an answer if it uses a name of `torch.cuda` that the stand-ins do not play.

The names are read from torch itself, so one that a later torch adds is covered too.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Container, Iterator
from types import ModuleType
from typing import Any, NoReturn

import torch

from triton_compat.harness.adapters.patching import wrap
from triton_compat.harness.standins import state

_PACKAGES = ("torch.cuda.", "torch.accelerator.")
# These are plain Python over what is played, or ask nothing of a GPU.
_AS_THEY_ARE = {
    "amp", "device", "device_of", "stream", "StreamContext", "get_gencode_flags", "classproperty", "cudaStatus",
}  # fmt: skip


def refuse(what: str, kind: type[Exception] = RuntimeError) -> NoReturn:
    """Raise, and tell of a lasting limit.

    A library may catch the error, and then keep to another path than on a GPU.
    """
    state.tell("guessed", f"{what} has no stand-in without a GPU", lasting=True)
    raise kind(f"{what} needs a real GPU")


def public() -> Iterator[tuple[ModuleType, str]]:
    """Yield each function and class of those packages, as the module that offers it and its name there."""
    for path, module in list(sys.modules.items()):
        if f"{path}.".startswith(_PACKAGES) and "._" not in path and _AS_THEY_ARE.isdisjoint(path.split(".")):
            for name, value in list(vars(module).items()):
                is_own = f"{getattr(value, '__module__', '')}.".startswith((*_PACKAGES, "torch._C."))
                if is_own and name[0] != "_" and callable(value):
                    yield module, name


def install(played: Container[str]) -> None:
    """Refuse every public name but those in `played`, which are written as `cuda.nvtx.mark` is."""
    refusals: dict[Any, Any] = {}
    for module, name in public():
        value, path = vars(module)[name], f"{module.__name__}.{name}"
        if name in _AS_THEY_ARE or path.removeprefix("torch.") in played:
            continue
        if isinstance(value, type) and (issubclass(value, BaseException) or value in refusals):
            continue
        vars(module)[name] = refusals[value] = refusals.get(value) or _refusing(value, path)
    wrap(torch, "set_default_tensor_type", _set_default_type)


class Played:
    """This is the base of a stand-in for a class. It reports an attribute that it lacks, even to `hasattr`."""

    real: Any = object

    def __getattr__(self, name: str) -> Any:
        own = getattr(getattr(self.real.__init__, "__code__", None), "co_names", ())
        if name[0] != "_" and (hasattr(self.real, name) or name in own):
            refuse(f"{type(self).__name__}.{name}", AttributeError)
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")


class TensorType(type):
    """This is the class of `torch.cuda.FloatTensor` and its like, which programs give to `isinstance` and `.type`."""

    dtype: torch.dtype

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch.Tensor) and instance.type() == f"{cls.__module__}.{cls.__name__}"

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(f"{cls.__module__}.{cls.__name__}")


def _refusing(value: Any, path: str) -> Any:
    def refusal(*args: Any, **kwargs: Any) -> NoReturn:
        refuse(path)

    if type(value) is type(torch.FloatTensor):
        kept = {name: getattr(value, name) for name in ("__module__", "dtype", "layout", "is_cuda", "is_sparse")}
        return TensorType(value.__name__, (), kept)
    if not isinstance(value, type):
        return functools.wraps(value)(refusal)
    value.__new__ = staticmethod(refusal)  # type: ignore[method-assign]
    return value


def _set_default_type(set_type: Any, kind: Any) -> None:
    if isinstance(kind, TensorType) or str(kind).startswith("torch.cuda."):
        refuse("a default tensor type of CUDA")
    set_type(kind)
