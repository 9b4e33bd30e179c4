"""Makes the changes which `workaround` tries, as each kernel is launched. No file is edited."""

from __future__ import annotations

import copy
import functools
import io
import json
import linecache
import math
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import Any

from triton_compat.harness.adapters import imports, sources
from triton_compat.harness.adapters.identity import constexprs
from triton_compat.harness.adapters.patching import Function, around, find, wrap
from triton_compat.harness.protocol import changes, rewriting
from triton_compat.harness.protocol.changes import FLEX, FLEX_BACKWARD, Change, LaunchSite

_OPTIONS = ("num_warps", "num_stages")


def apply(triton: ModuleType, folder: Path) -> None:
    trial = _Trial(folder)
    wrap(find(triton, "runtime.jit:KernelInterface"), "__getitem__", trial.subscript)
    wrap(find(triton, "runtime.jit:JITFunction"), "__init__", trial.define)
    imports.patch({"torch._inductor.lowering": trial.watch_flex})


class _Trial:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._changes = [Change(**fields) for fields in json.loads((folder / changes.CHANGES).read_bytes())]
        self._originals: dict[int, tuple[Any, list[Any]]] = {}  # each autotuner, with the configurations that it had
        self._defined: dict[tuple[str, str], Any] = {}  # each `@jit` function, by its file and name
        self._last: LaunchSite | None = None

    def define(self, define: Function, kernel: Any, function: Any, /, *args: Any, **kwargs: Any) -> None:
        """Define a kernel with its changed text. Triton reads that from `linecache`, which trusts an undated entry."""
        place = sources.def_line(function)
        own = self._at(function.__name__, place.file, place.line)
        if any(each.kind in rewriting.IN_THE_TEXT for each in own):
            text = rewriting.rewritten("".join(linecache.getlines(place.file)), own, place.line)
            linecache.cache[place.file] = (0, None, io.StringIO(text).readlines(), place.file)
        function.__annotations__.update({each.name: "tl.constexpr" for each in own if each.kind == "constant"})
        if general := [each.name for each in own if each.kind == "general"]:
            kwargs["do_not_specialize"] = [*(kwargs.get("do_not_specialize") or ()), *general]
        define(kernel, function, *args, **kwargs)
        self._defined[place.file, function.__name__] = kernel

    def subscript(self, subscript: Function, kernel: Any, grid: Any) -> Function:
        """Change the launch outside any heuristics, so that they see a changed argument as they would an edited one."""
        launch = subscript(kernel, grid)
        function = sources.innermost(kernel)

        def changed(*given: Any, **kwargs: Any) -> Any:
            caller, args, names = sys._getframe(1), list(given), list(function.arg_names)
            place = (function.__name__, caller.f_code.co_filename, caller.f_lineno)
            for change in self._at(*place):
                if change.name in names[: len(args)]:
                    args[names.index(change.name)] = change.value
                else:
                    kwargs[change.name] = change.value
            defined = sources.definition(function)
            record = LaunchSite(*place, defined.file, defined.line, names, {})
            values = {**dict(zip(names, args)), **kwargs}
            record.passed = _integers({name: values[name] for name in _fixed(function) if name in values})
            scalars = {name: values[name] for name in _open(function) if type(values.get(name)) is int}
            record.ones = [name for name in _typed(function.src) if type(values.get(name)) is int and values[name] == 1]
            record.specialised, record.hints = changes.specialised(scalars), self._hints(function)
            tunable = record.passed
            if tuner := next((layer for layer in _layers(kernel) if hasattr(layer, "configs")), None):
                record.configurations = [_integers(_values(each)) for each in self._retune(tuner, record)]
                tunable = {**tunable, **_integers(_values(tuner.configs[0]))}
            record.blocks = [name for name in tunable if _grid_follows(grid, {**values, **tunable}, name)]
            self._report(record)
            return launch(*args, **kwargs)

        is_the_users = function is not None and not str(function.fn.__module__).startswith("triton_compat.harness.")
        return changed if is_the_users else launch

    def watch_flex(self, lowering: Any) -> None:
        """Add to flex attention's `kernel_options`, which are the only dictionary among its operator's arguments."""

        def lower(name: str, original: Function, /, *given: Any, **kwargs: Any) -> Any:
            options = {each.name: each.value for each in self._changes if each.kind == "flex"}
            self._report(LaunchSite(name, "", 0, "", 0, [], {}))
            return original(*({**each, **options} if isinstance(each, dict) else each for each in given), **kwargs)

        for operator, original in list(lowering.lowerings.items()):
            if (name := getattr(operator, "__name__", "")) in (FLEX, FLEX_BACKWARD):
                lowering.lowerings[operator] = around(original, functools.partial(lower, name))

    def _hints(self, function: Any) -> list[Change]:
        called = filter(None, map(self._defined.get, sources.uses(function)))
        return [hint for each in (function, *called) for hint in _hints_of(each.fn, each.src)]

    def _at(self, *place: object) -> list[Change]:
        return [each for each in self._changes if (each.kernel, each.file, each.line) == place]

    def _retune(self, tuner: Any, launch: LaunchSite) -> list[Any]:
        """Change the autotuner's configurations once, and return those that it had."""
        if id(tuner) not in self._originals:
            self._originals[id(tuner)] = tuner, list(tuner.configs)
            own = self._at(launch.kernel, launch.kernel_file, launch.kernel_line)
            dropped = {position for change in own for position in change.dropped}
            tuner.configs = [each for position, each in enumerate(tuner.configs) if position not in dropped]
            for change in own:
                if change.kind == "configurations":
                    tuner.configs = [_with(each, change.name, change.value) for each in tuner.configs]
        return self._originals[id(tuner)][1]

    def _report(self, launch: LaunchSite) -> None:
        if launch != self._last:
            self._last = launch
            with open(self._folder / changes.LAUNCHES, "ab", buffering=0) as file:
                file.write(json.dumps(asdict(launch)).encode() + b"\n")


def _layers(kernel: Any) -> Iterator[Any]:
    while not sources.is_jit(kernel):
        yield kernel
        kernel = kernel.fn


def _fixed(function: Any) -> list[str]:
    """Return the options and parameters whose values are fixed when the kernel is compiled."""
    return [*_OPTIONS, *(name for name in function.arg_names if name in constexprs(function))]


def _open(function: Any) -> list[str]:
    """Return the parameters on whose values Triton may specialise the kernel."""
    closed = [*_fixed(function), *(function.do_not_specialize or ())]
    return [name for place, name in enumerate(function.arg_names) if name not in closed and place not in closed]


@functools.cache
def _typed(source: str) -> list[str]:
    function = rewriting.function_in(source)
    return list(rewriting.integer_types(function)) if function else []


@functools.cache
def _hints_of(python_function: Any, source: str) -> list[Change]:
    function, place = rewriting.function_in(source), sources.def_line(python_function)
    return rewriting.without_hints(function, place.file, place.line) if function else []


def _integers(values: dict[str, Any]) -> dict[str, int]:
    return {name: int(value) for name, value in values.items() if isinstance(value, int)}


def _values(config: Any) -> dict[str, Any]:
    return {**{name: getattr(config, name) for name in _OPTIONS}, **config.kwargs}


def _with(config: Any, name: str, value: object) -> Any:
    changed = copy.copy(config)
    if name in _OPTIONS:
        setattr(changed, name, value)
    else:
        changed.kwargs = {**config.kwargs, name: value}
    return changed


def _grid_follows(grid: Any, values: dict[str, Any], name: str) -> bool:
    """Return whether halving this argument gives more programs. If not, it may be the size of the data."""
    if not callable(grid) or name in _OPTIONS or values[name] < 2:
        return False
    try:
        return bool(math.prod(grid({**values, name: values[name] // 2})) > math.prod(grid(values)))
    except Exception:  # it reads a value that a heuristic has yet to supply
        return False
