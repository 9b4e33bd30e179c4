"""Copies a kernel, and all that it refers to, out of the user's modules and into the source of one."""

from __future__ import annotations

import builtins
import dataclasses
import enum
import inspect
import itertools
import math
import re
import sys
import textwrap
import types
from typing import Any

import torch

from triton_compat.harness.adapters import sources
from triton_compat.harness.adapters.capture.free_names import free_names, rename
from triton_compat.harness.protocol.launches import Place

# These names are taken by the templates of `matrix/reproducer`.
_RESERVED = frozenset(
    {"make_tensor", "launch", "compile_without_gpu", "ON_GPU", "DEVICE", "check", "tensor", "source", *vars(builtins)}
)
_STANDARD_MODULES = (
    "builtins", "collections", "dataclasses", "enum", "functools", "itertools", "math", "operator", "os", "random",
    "sys", "time", "typing",
)  # fmt: skip
_KERNEL_CLASSES = ("JITFunction", "InterpretedFunction")
_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "noinline", "debug")
ALIGNMENT = 16  # in bytes: Triton specialises on whether a pointer is a multiple of this


class Excerpt:
    """The module that is being made. Each object gets one name in it, its own if that is free, and uses are renamed."""

    def __init__(self, kernel: Any) -> None:
        # A fork may import under another name, and a library may subclass JITFunction.
        base = [kind for kind in type(kernel).__mro__ if kind.__name__ in _KERNEL_CLASSES][-1]
        self._triton = sys.modules[base.__module__.partition(".")[0]]
        self.imports: list[str] = []
        self.definitions: list[str] = []  # each after those that it needs
        self.gaps: list[str] = []
        self.places: dict[str, Place] = {}  # where each function was copied from
        self.tensors: list[tuple[str, Any]] = []  # each expression that makes one, with the tensor if there is one
        self._values: dict[str, Any] = {}
        self._copied: dict[int, str] = {}
        self._filled: set[str] = set()
        self._bind("torch", torch)
        self._bind("triton", self._triton)
        self._bind("tl", self._triton.language)

    def expression(self, value: Any) -> str:
        """Return source that evaluates to `value` in the excerpt. A tensor's layout is kept, but not its contents."""
        tl, kind = self._triton.language, type(value)
        if value is None or kind in (bool, int, str, bytes, torch.dtype):
            return repr(value)
        if hasattr(kind, "__members__") and not isinstance(value, type):  # of an enum, Python's or pybind11's
            return f"{self.expression(kind)}.{value.name}"
        if isinstance(value, float):
            return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
        if isinstance(value, torch.Tensor):
            return self._tensor(_layout(value), value)
        if isinstance(value, (tuple, list, dict)):
            return self._collection(value)
        if isinstance(value, tl.constexpr):
            return f"tl.constexpr({self.expression(value.value)})"
        if isinstance(value, tl.pointer_type):
            return f"tl.pointer_type({self.expression(value.element_ty)})"
        if isinstance(value, tl.dtype):
            return next(f"tl.{name}" for name, known in vars(tl).items() if type(known) is kind and known == value)
        if kind.__name__ == "TensorWrapper":
            return f"triton.reinterpret({self.expression(value.base)}, {self.expression(value.dtype)})"
        if kind.__name__ == "MockTensor":
            return self._tensor(f"make_tensor({self.expression(value.dtype)}, (1,), (1,))", None)
        if dataclasses.is_dataclass(kind):
            # A field that has its default is left out, since another release's class may lack it.
            given = ((field, getattr(value, field.name)) for field in dataclasses.fields(value) if field.init)
            names = [field.name for field, held in given if held is not field.default]
            fields = ", ".join(f"{name}={self.expression(getattr(value, name))}" for name in names)
            return f"{self.expression(kind)}({fields})"
        if self._import_of(value):
            return self._bind(value.__name__.rpartition(".")[2], value)
        if _is_code(value):
            return self._copy(value)
        self.gaps.append(f"a value of type {kind.__name__} could not be written down, and None stands in for it")
        return "None"

    def _tensor(self, layout: str, tensor: Any) -> str:
        self.tensors.append((layout, tensor))
        return layout

    def _collection(self, value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.expression(k)}: {self.expression(v)}" for k, v in value.items()) + "}"
        items = ", ".join(map(self.expression, value))
        if hasattr(value, "_fields"):
            return f"{self.expression(type(value))}({items})"
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"

    def _import_of(self, value: Any) -> tuple[str, str | None] | None:
        """Return the module to import `value` from, and its name there, if that needs only torch and Triton."""
        is_module = isinstance(value, types.ModuleType)
        module = value.__name__ if is_module else getattr(value, "__module__", None)
        if str(module).partition(".")[0] not in (self._triton.__name__, "torch", *_STANDARD_MODULES):
            return None
        if str(module).startswith("torch._inductor"):  # its kernels and their helpers differ from one torch to the next
            return None
        if is_module:
            return str(module), None
        name = getattr(value, "__name__", "")
        return (str(module), name) if getattr(sys.modules.get(str(module)), name, None) is value else None

    def _claim(self, wanted: str, value: Any, avoid: frozenset[str]) -> tuple[str, bool]:
        """Return a name for `value`, and whether that name is new."""
        names = itertools.chain([wanted], (f"{wanted}_{number}" for number in itertools.count(2)))
        taken = _RESERVED | avoid
        name = next(name for name in names if name not in taken and self._values.get(name, value) is value)
        is_new = name not in self._values
        self._values[name] = value
        return name, is_new

    def _bind(self, wanted: str, value: Any, avoid: frozenset[str] = frozenset(), annotation: str = "") -> str:
        """Make `value` a global of the excerpt, under a name that is not in `avoid`."""
        origin = self._import_of(value)
        if not origin and _is_code(value) and _unwrap(value).__name__ == wanted:
            own_name = self._copy(value)
            if own_name not in avoid:
                return own_name
        name, is_new = self._claim(wanted, value, avoid)
        if is_new and origin:
            module, member = origin
            statement = f"from {module} import {member}" if member else f"import {module}"
            self.imports.append(statement if name == (member or module) else f"{statement} as {name}")
        elif is_new:
            self.definitions.append(f"{name}{annotation} = {self._holder(value) or self.expression(value)}")
        return name

    def _holder(self, value: Any) -> str | None:
        """Return the source of an empty copy of a user's module or object. `_fill` adds the used attributes."""
        if self._import_of(value):
            return None
        if isinstance(value, types.ModuleType):
            return f"{self._bind_types()}.ModuleType({value.__name__!r})"
        is_plain = not (_is_code(value) or dataclasses.is_dataclass(value) or isinstance(value, (enum.Enum, tuple)))
        is_users = isinstance(value, types.SimpleNamespace) or not self._import_of(type(value))
        wraps_kernel = isinstance(value, self._triton.runtime.KernelInterface)  # an autotuner, used for its `.fn`
        if is_plain and (is_users or wraps_kernel) and hasattr(value, "__dict__"):
            return f"{self._bind_types()}.SimpleNamespace()"
        return None

    def _bind_types(self) -> str:
        name, is_new = self._claim("types", types, frozenset())
        if is_new:
            self.imports.append("import types" if name == "types" else f"import types as {name}")
        return name

    def _fill(self, path: str, holder: Any, attributes: tuple[str, ...]) -> None:
        for attribute in attributes:
            if not self._holder(holder) or not hasattr(holder, attribute):
                return
            path, holder = f"{path}.{attribute}", getattr(holder, attribute)
            if path not in self._filled:
                self._filled.add(path)
                self.definitions.append(f"{path} = {self._holder(holder) or self.expression(holder)}")

    def _copy(self, value: Any) -> str:
        """Copy a @jit function, a plain function or a class."""
        if id(value) in self._copied:
            return self._copied[id(value)]
        code = _unwrap(value)
        name = self._copied[id(value)] = self._claim(re.sub(r"\W", "", code.__name__), value, frozenset())[0]
        if isinstance(value, type) and hasattr(value, "_fields"):
            factory = self._bind("collections", sys.modules["collections"])
            self.definitions.append(f"{name} = {factory}.namedtuple({name!r}, {value._fields!r})")
            return name
        decorator, source = self._source(value)
        if isinstance(code, types.FunctionType):
            defined = sources.def_line(code)
            self.places[name] = Place(defined.file, defined.line)
        scope = _scope(code)
        uses, local_names = free_names(source)
        renamed = {}
        for used, attributes in uses:
            if used in scope:
                is_constexpr = "constexpr" in str(scope.get("__annotations__", {}).get(used))
                avoid = local_names - {used}
                renamed[used] = self._bind(used, scope[used], avoid, ": tl.constexpr" if is_constexpr else "")
                self._fill(renamed[used], scope[used], attributes)
        self.definitions.append(decorator + rename(source, name, renamed).rstrip())
        return name

    def _source(self, value: Any) -> tuple[str, str]:
        """Return a decorator and a definition. A kernel loses its autotuner and heuristics, which have already run."""
        source = getattr(value, "src", None) or textwrap.dedent(inspect.getsource(_unwrap(value)))
        classes = {kind.__name__ for kind in type(value).__mro__}
        if classes.isdisjoint([*_KERNEL_CLASSES, "ConstexprFunction"]):
            return "", source
        source = source[source.find("\ndef ") + 1 :] if source.startswith("@") else source
        if "ConstexprFunction" in classes:
            return "@triton.constexpr_function\n", source
        given = {name: getattr(value, name, None) for name in _JIT_OPTIONS}
        options = [f"{name}={v if v is True else sorted(v, key=str)!r}" for name, v in given.items() if v]
        is_gluon = getattr(value, "is_gluon", bool)()
        owner = self.expression(sys.modules[f"{self._triton.__name__}.experimental.gluon"]) if is_gluon else "triton"
        return f"@{owner}.jit" + (f"({', '.join(options)})" if options else "") + "\n", source


def _layout(tensor: Any) -> str:
    skipped = tensor.data_ptr() % ALIGNMENT // tensor.element_size()
    offset = f", offset={skipped}" if skipped else ""
    return f"make_tensor({tensor.dtype}, {tuple(tensor.shape)}, {tuple(tensor.stride())}{offset})"


def _unwrap(value: Any) -> Any:
    """Return the function that the user wrote, from under @jit or another decorator."""
    return value if isinstance(value, type) else inspect.unwrap(getattr(value, "fn", value))


def _is_code(value: Any) -> bool:
    if isinstance(value, types.ModuleType):
        return False
    return isinstance(value, (type, types.FunctionType)) or inspect.isfunction(getattr(value, "fn", None))


def _scope(code: Any) -> dict[str, Any]:
    if isinstance(code, type):
        return vars(sys.modules[code.__module__])
    cells = zip(code.__code__.co_freevars, code.__closure__ or ())
    return {**code.__globals__, **{name: cell.cell_contents for name, cell in cells}}
