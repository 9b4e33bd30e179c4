"""Python runs this as it starts, in each process that a case has started. It waits for torch or Triton to be imported.

The environment under test runs it from a `.pth` file, whatever has become of PYTHONPATH. Any other Python finds it on
PYTHONPATH, and then only reports that its kernels are not seen.
"""

import importlib.machinery
import importlib.util
import os
import sys
import types

_SITE = os.path.dirname(__file__)
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_PACKAGE = os.path.normpath(os.path.join(_SITE, *[os.pardir] * 4))


class _CaseFinder:
    """Acts around the first import of torch or Triton. Each may import the other, so only the outer one counts."""

    busy = False

    def find_spec(self, name: str, *where: object) -> "importlib.machinery.ModuleSpec | None":
        if name not in ("torch", "triton") or self.busy:
            return None
        self.busy = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.busy = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_observe(module: types.ModuleType) -> None:
            if self.busy:
                return execute(module)
            self.busy = True
            _find_our_package()
            from triton_compat.harness.process.children import child

            with child.importing():
                execute(module)

        spec.loader.exec_module = execute_and_observe  # type: ignore[method-assign]
        return spec


def _find_our_package() -> None:
    """Make our package importable, and leave the program's own `sys.path` as it is."""
    if "triton_compat" not in sys.modules:
        spec = importlib.util.spec_from_file_location("triton_compat", os.path.join(_PACKAGE, "__init__.py"))
        assert spec is not None
        sys.modules["triton_compat"] = importlib.util.module_from_spec(spec)


# Python code sees the cards that are played, and CUDA sees none. A program may still hide them from its child.
if (_cards := os.environ.get("TRITON_COMPAT_CARDS")) and os.environ.get(_VISIBLE) not in ("", "-1"):
    os.environ[_VISIBLE] = os.environ.get(_VISIBLE, "played").replace("played", _cards)
    os.putenv(_VISIBLE, "played")
if not any(type(finder).__name__ == _CaseFinder.__name__ for finder in sys.meta_path):
    sys.meta_path.insert(0, _CaseFinder())
if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if entry != _SITE]
    if (_hidden := importlib.machinery.PathFinder.find_spec(__name__)) and _hidden.loader:
        _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))
