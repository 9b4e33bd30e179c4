"""Keeps the modules that a failed import leaves behind from the test files and cases that come after it.

When `import mylib` fails, Python keeps `mylib.fine` if that was already loaded. A later `from mylib.fine import x`
then succeeds, though it fails in any process where it comes first.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any


class Leftovers:
    """An import finder that sees each import, and the loader of the submodules that it has put away."""

    def __init__(self) -> None:
        self._asked: list[str] = []
        self._submodules: dict[str, ModuleType] = {}

    @contextmanager
    def around_case(self, left_by_its_file: dict[str, ModuleType]) -> Iterator[None]:
        """Give a case what its own file left, and have it leave nothing to the next."""
        self.watch()
        for name in left_by_its_file.keys() - sys.modules.keys():
            sys.modules[name] = left_by_its_file[name]
            self._asked += (name, name.rpartition(".")[0])
        yield
        self.put_away()

    def watch(self) -> None:
        """Start on a test file or a case."""
        self._asked.clear()
        sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if finder is not self)]

    def put_away(self) -> dict[str, ModuleType]:
        """Unload what depends on an import that has failed since `watch`, and return it."""
        loaded = {name: sys.modules[name] for name in self._asked if name in sys.modules}
        gone, left = set(self._asked) - {"", *loaded}, {}
        while found := [name for name, module in loaded.items() if _needs(name, module) & gone]:
            gone.update(found)
            for name in found:
                left[name] = loaded.pop(name)
                del sys.modules[name]
        self._submodules.update((name, module) for name, module in left.items() if name.rpartition(".")[0] in gone)
        self._asked.clear()
        return left

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        """Hand a package that is imported again its loaded submodules, since they may not bear running twice."""
        self._asked.append(name)
        if name not in self._submodules:
            return None
        loader: Any = self
        return ModuleSpec(name, loader)

    def create_module(self, spec: ModuleSpec) -> None:
        """Ask for an empty module, since `exec_module` replaces it."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = self._submodules.pop(name)


def _needs(name: str, module: object) -> set[object]:
    """Return the module's package and, in the project, the modules that its globals come from. No lazy object wakes."""
    needed: set[object] = {name.rpartition(".")[0]}
    names = vars(module) if type(module) is ModuleType else {}
    for value in () if "-packages/" in str(names.get("__file__")) else list(names.values()):
        if type(value) is ModuleType and "__file__" in vars(value):
            needed.add(vars(value).get("__name__"))
        elif type(value) in (FunctionType, type) and isinstance(origin := getattr(value, "__module__", None), str):
            needed.add(origin)
    return needed
