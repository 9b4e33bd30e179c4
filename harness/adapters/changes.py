"""Makes the changes which `workaround` tries, as each kernel is launched. No file is edited."""

from __future__ import annotations

import copy
import functools
import io
import json
import linecache
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from triton_compat.harness import recorder
from triton_compat.harness.adapters import imports, same_results, sources, tracking
from triton_compat.harness.adapters.identity import Call, constexprs
from triton_compat.harness.adapters.patching import Function, around, find, wrap
from triton_compat.harness.protocol import changes, rewriting
from triton_compat.harness.protocol.changes import FLEX, FLEX_BACKWARD, OPTIONS, Change, LaunchSite


def apply(triton: ModuleType, folder: Path) -> None:
    interprets = recorder.job is not None and recorder.job.mode == "interpret"
    trial = _Trial(folder, interprets)
    wrap(find(triton, "runtime.jit:KernelInterface"), "__getitem__", trial.subscript)
    if not interprets:
        wrap(find(triton, "runtime.jit:JITFunction"), "__init__", trial.define)
        imports.patch(
            {
                "torch._inductor.lowering": trial.watch_flex,
                "torch._higher_order_ops.triton_kernel_wrap": trial.watch_tracing,
            }
        )
    elif find(triton, "runtime.interpreter:InterpreterBuilder"):
        wrap(find(triton, "runtime.interpreter:InterpretedFunction"), "__getitem__", trial.subscript)
        same_results.observe(triton)


class _Tuner(NamedTuple):
    tuner: Any  # held, so that no other gets its `id`
    configs: list[Any]  # all that it had
    pairs: list[tuple[Any, Any]]


class _Trial:
    def __init__(self, folder: Path, interprets: bool) -> None:
        self._folder, self._interprets = folder, interprets
        self._changes = [Change(**fields) for fields in json.loads((folder / changes.CHANGES).read_bytes())]
        self._tuners: dict[int, _Tuner] = {}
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

        def changed(*given: Any, **keywords: Any) -> Any:
            caller, names, defined = sys._getframe(1), list(function.arg_names), sources.definition(function)
            place = (function.fn.__name__, caller.f_code.co_filename, caller.f_lineno)
            record = LaunchSite(*place, defined.file, defined.line, names, {}, given=[*names[: len(given)], *keywords])
            args, kwargs = _changed_call(self._at(*place), names, given, keywords)
            tuner = next((layer for layer in _layers(kernel) if hasattr(layer, "configs")), None)
            configs = self._retune(tuner, record) if tuner else []
            old, new = Call(function, given, keywords).arguments(), Call(function, args, kwargs).arguments()
            is_altered = any(
                each.sets_a_constant and old.get(each.name) != new.get(each.name) for each in self._at(*place)
            )
            is_altered |= any(before.kwargs != after.kwargs for before, after in configs)
            if is_altered and self._interprets:
                pair = functools.partial(launch, *given, **keywords), functools.partial(launch, *args, **kwargs)
                return same_results.compare(function, args, kwargs, _in_each(tuner, configs, *pair) or [pair])
            if is_altered:
                tracking.limit("note", changes.ALTERED)
            if not self._interprets:
                self._describe(record, function, {**kwargs, **new}, tuner, grid)
                self._report(record)
            return launch(*args, **kwargs)

        is_the_users = function is not None and not str(function.fn.__module__).startswith("triton_compat.harness.")
        return changed if is_the_users else launch

    def _describe(self, record: LaunchSite, function: Any, values: dict[str, Any], tuner: Any, grid: Any) -> None:
        """Add what else could be changed about the launch."""
        tuned = _values(tuner.configs[0]) if tuner else {}
        record.passed = _integers({name: values.get(name) for name in _fixed(function) if name not in tuned})
        scalars = {name: values[name] for name in _open(function) if type(values.get(name)) is int}
        record.ones = [name for name in _typed(function.src) if type(values.get(name)) is int and values[name] == 1]
        record.specialised, record.hints = changes.specialised(scalars), self._hints(function)
        record.configurations = [_integers(_values(each)) for each in self._tuners[id(tuner)].configs] if tuner else []
        tunable = {**record.passed, **_integers(tuned)}
        record.blocks = [name for name in tunable if _grid_follows(grid, {**values, **tunable}, name)]

    def watch_flex(self, lowering: Any) -> None:
        """Add to flex attention's `kernel_options`, which are the only dictionary among its operator's arguments."""

        def lower(name: str, original: Function, /, *given: Any, **kwargs: Any) -> Any:
            options = {each.name: each.value for each in self._changes if each.kind == "flex"}
            self._report(LaunchSite(name, "", 0, "", 0, [], {}))
            return original(*({**each, **options} if isinstance(each, dict) else each for each in given), **kwargs)

        for operator, original in list(lowering.lowerings.items()):
            if (name := getattr(operator, "__name__", "")) in (FLEX, FLEX_BACKWARD):
                lowering.lowerings[operator] = around(original, functools.partial(lower, name))

    def watch_tracing(self, tables: Any) -> None:
        """Tell when Dynamo takes over a launch that is to be changed, since that launch never comes to `subscript`."""

        def add(original: Function, table: Any, kernel: Any) -> Any:
            name = (function := sources.innermost(kernel)) and function.fn.__name__
            if any(each.kernel == name and each.kind not in rewriting.IN_THE_TEXT for each in self._changes):
                tracking.limit("note", changes.TRACED)
            return original(table, kernel)

        wrap(tables.KernelSideTable, "add_kernel", add)

    def _hints(self, function: Any) -> list[Change]:
        called = filter(None, map(self._defined.get, sources.uses(function)))
        return [hint for each in (function, *called) for hint in _hints_of(each.fn, each.src)]

    def _at(self, *place: object) -> list[Change]:
        return [each for each in self._changes if (each.kernel, each.file, each.line) == place]

    def _retune(self, tuner: Any, launch: LaunchSite) -> list[tuple[Any, Any]]:
        """Change the autotuner's configurations once. Return each that it keeps, as it was and as it is."""
        if id(tuner) not in self._tuners:
            configs, own = list(tuner.configs), self._at(launch.kernel, launch.kernel_file, launch.kernel_line)
            dropped = {position for change in own for position in change.dropped}
            tuner.configs = kept = [each for position, each in enumerate(configs) if position not in dropped]
            for change in own:
                if change.kind == "configurations":
                    tuner.configs = [_with(each, change.name, change.value) for each in tuner.configs]
            self._tuners[id(tuner)] = _Tuner(tuner, configs, list(zip(kept, tuner.configs)))
        return self._tuners[id(tuner)].pairs

    def _report(self, launch: LaunchSite) -> None:
        if launch != self._last:
            self._last = launch
            with open(self._folder / changes.LAUNCHES, "ab", buffering=0) as file:
                file.write(json.dumps(asdict(launch)).encode() + b"\n")


def _changed_call(
    own: Sequence[Change], names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    places, keywords = list(args), dict(kwargs)
    for change in own:
        if change.name in names[: len(args)]:
            places[names.index(change.name)] = change.applied_to(args[names.index(change.name)])
        elif (value := change.applied_to(kwargs.get(change.name))) is not None:
            keywords[change.name] = value
    return tuple(places), keywords


def _in_each(
    tuner: Any, configs: list[tuple[Any, Any]], unchanged: Function, changed: Function
) -> list[tuple[Function, Function]]:
    """Return both launches in each configuration. The interpreter ignores options, so only constants count."""

    def only_in(config: Any, launch: Function) -> None:
        every, tuner.configs = tuner.configs, [config]
        try:
            launch()
        finally:
            tuner.configs = every

    distinct = {repr(before.kwargs): (before, after) for before, after in configs}.values()
    return [
        (functools.partial(only_in, old, unchanged), functools.partial(only_in, new, changed)) for old, new in distinct
    ]


def _layers(kernel: Any) -> Iterator[Any]:
    while not sources.is_jit(kernel):
        yield kernel
        kernel = kernel.fn


def _fixed(function: Any) -> list[str]:
    """Return the options and parameters whose values are fixed when the kernel is compiled."""
    return [*OPTIONS, *(name for name in function.arg_names if name in constexprs(function))]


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
    return {
        name: value if isinstance(value, bool) else int(value)
        for name, value in values.items()
        if isinstance(value, int)
    }


def _values(config: Any) -> dict[str, Any]:
    return {**{name: getattr(config, name) for name in OPTIONS}, **config.kwargs}


def _with(config: Any, name: str, value: object) -> Any:
    changed = copy.copy(config)
    if name in OPTIONS:
        setattr(changed, name, value)
    else:
        changed.kwargs = {**config.kwargs, name: value}
    return changed


def _grid_follows(grid: Any, values: dict[str, Any], name: str) -> bool:
    """Return whether halving this argument gives more programs. If not, it may be the size of the data."""
    if not callable(grid) or name in OPTIONS or values[name] < 2:
        return False
    try:
        return bool(math.prod(grid({**values, name: values[name] // 2})) > math.prod(grid(values)))
    except Exception:  # it reads a value that a heuristic has yet to supply
        return False
