"""Names a specialisation. The name is made from what the caller passed, so it is the same on every release."""

from __future__ import annotations

import functools
import inspect
import math
import re
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any, Callable

from triton_compat.harness.adapters import sources
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.launches import element_type

# Keywords of a launch that do not shape the binary, or that Triton adds by itself.
_NOT_OPTIONS = {"grid", "warmup", "stream", "device", "device_type", "extern_libs"}

# Options that some releases' autotuners always pass, and the values that mean "off".
_OFF = {
    "num_ctas": 1,
    "enable_warp_specialization": False,
    "enable_persistent": False,
    "num_buffers_warp_spec": 0,
    "num_consumer_groups": 0,
    "reg_dec_producer": 0,
    "reg_inc_consumer": 0,
    "debug": False,
}
DIRECT_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


@dataclass
class Call:
    """A call of a `@jit` function's `run`, which is what `kernel[grid](...)` comes to."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    failure_reported: bool = False
    types: dict[str, str] = field(default_factory=dict)  # see `Launch.types`

    def arguments(self) -> dict[str, Any]:
        """Return the arguments by name and in the kernel's order, defaults included."""
        defaults = _parameters(self.function.fn).defaults
        given = {**defaults, **self.kwargs, **dict(zip(self.function.arg_names, self.args))}
        return {name: given[name] for name in self.function.arg_names if name in given}

    def runtime_arguments(self) -> dict[str, Any]:
        constexprs = _parameters(self.function.fn).constexprs
        return {name: value for name, value in self.arguments().items() if name not in constexprs}

    def convert(self, convert: Callable[[Any, bool], Any]) -> None:
        runtime = self.runtime_arguments()
        fixed = [name not in runtime for name in self.function.arg_names] + [True] * len(self.args)
        self.args = tuple(map(convert, self.args, fixed))
        self.kwargs = {name: convert(value, name not in runtime) for name, value in self.kwargs.items()}

    def kernel_id(self) -> events.KernelId:
        runtime = self.runtime_arguments()
        constants = {name: value for name, value in self.arguments().items() if name not in runtime}
        options = {name: value for name, value in self.kwargs.items() if name not in self.function.arg_names}
        return _kernel_id(self.function, constants, options, [_type_of(value) for value in runtime.values()])


@dataclass
class CompileRequest:
    """A direct call of `triton.compile`, as Inductor makes. Parameters are keyed as the release keys them."""

    name: str
    function: Any = None  # None when the source is a file of IR
    signature: dict[Any, Any] = field(default_factory=dict)
    constants: dict[Any, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    hints: Any = None  # which arguments are multiples of 16, in the release's own form; None if that is not known

    def __post_init__(self) -> None:
        if getattr(self.function, "fn", None) is None:  # Inductor strips a function in order to pickle it
            self.function = None

    def kernel_id(self) -> events.KernelId:
        if self.function is None:
            return events.KernelId(self.name)
        constexprs = _parameters(self.function.fn).constexprs
        constants = {name: value for name, value in self._by_name(self.constants).items() if name in constexprs}
        types = [str(kind) for name, kind in self._by_name(self.signature).items() if name not in constexprs]
        options = {name: self.options.get(name) for name in DIRECT_OPTIONS}
        return _kernel_id(self.function, constants, options, types)

    def as_call(self) -> Call | None:
        """Return a call that asks for much the same binary. An argument is a multiple of 16 if the hints say so."""
        import torch

        if self.function is None:
            return None
        dtypes = {f"*{element_type(each)}": each for each in vars(torch).values() if isinstance(each, torch.dtype)}
        values, types = self._by_name(self.constants), {}
        aligned = self._aligned()
        for name, kind in self._by_name(self.signature).items():
            excess = int(name not in aligned)
            if kind in dtypes:
                values.setdefault(name, torch.empty(1 + excess, dtype=dtypes[kind], device="meta")[excess:])
            elif re.fullmatch(r"(b?fp?|[iu])\d+", str(kind)) and name not in values:
                values[name] = 16 + excess if kind[0] in "iu" else 1.0
                types.update({name: kind} if kind != _type_of(values[name]) else {})
        options = {name: self.options.get(name) for name in DIRECT_OPTIONS}
        return Call(self.function, (), {**values, **options, "grid": (1,)}, types=types)

    def _aligned(self) -> Container[str]:
        if self.hints is None:
            return self.function.arg_names
        if isinstance(self.hints, dict):
            return self._by_name({key: own for key, own in self.hints.items() if "tt.divisibility" in str(own)})
        places = getattr(self.hints, "divisibility_16", None) or getattr(self.hints, "divisible_by_16", ())
        return self._by_name(dict.fromkeys(places))

    def _by_name(self, parameters: dict[Any, Any]) -> dict[str, Any]:
        """Key the parameters by name. A release gives a name, a position, or a path that starts with a position."""
        keys = (key[0] if isinstance(key, tuple) else key for key in parameters)
        names = (self.function.arg_names[key] if isinstance(key, int) else key for key in keys)
        return dict(zip(names, parameters.values()))


def constexprs(function: Any) -> set[str]:
    return _parameters(function.fn).constexprs


def is_option(name: str, value: Any) -> bool:
    """Return whether a keyword that is not the kernel's own shapes the binary. Another release may lack the rest."""
    return name not in _NOT_OPTIONS and value is not None and value != _OFF.get(name)


@dataclass(frozen=True)
class _Parameters:
    constexprs: set[str]
    defaults: dict[str, Any]


@functools.cache
def _parameters(python_function: Any) -> _Parameters:
    parameters = inspect.signature(python_function).parameters.values()
    return _Parameters(
        constexprs={parameter.name for parameter in parameters if "constexpr" in str(parameter.annotation)},
        defaults={
            parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
        },
    )


def _kernel_id(function: Any, constants: dict[str, Any], options: dict[str, Any], types: list[str]) -> events.KernelId:
    chosen = {name: value for name, value in sorted(options.items()) if is_option(name, value)}
    config = {name: _plain(value) for name, value in {**constants, "num_warps": 4, **chosen}.items()}
    return events.KernelId(function.__name__, config, ", ".join(types), sources.definition(function))


def _plain(value: Any) -> int | float | bool | str | None:
    """Return the value in a form that JSON can hold, and that is the same in every process."""
    if type(value).__name__ == "constexpr":
        value = value.value
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return value
    if sources.is_jit(value):
        return value.__name__
    return _type_of(value) if hasattr(value, "data_ptr") else re.sub(r" at 0x[0-9a-f]+", "", str(value))


def _type_of(value: Any) -> str:
    if hasattr(value, "data_ptr") and hasattr(value, "dtype"):
        return f"*{element_type(value.dtype)}"
    if hasattr(value, "block_shape") and hasattr(value, "base"):
        return f"tensordesc<{element_type(value.base.dtype)}{list(value.block_shape)}>"
    if isinstance(value, tuple):
        return f"({', '.join(map(_type_of, value))})"
    if isinstance(value, bool):
        return "i1"
    if isinstance(value, int):
        return "i32" if -(2**31) <= value < 2**31 else "i64" if value < 2**63 else "u64"
    if isinstance(value, float):
        return "fp32"
    return "None" if value is None else type(value).__name__
