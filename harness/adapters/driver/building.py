"""Builds the C that a release has written, with each of its calls to the driver sent to `functions.py`.

Nothing is linked to a library of the driver's name, so a real one is never touched. The modules stay out of the entries
of Triton's own cache, where a run on a GPU might find them.
"""

from __future__ import annotations

import ctypes
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from types import BuiltinFunctionType, ModuleType

from triton_compat.harness import blame
from triton_compat.harness.adapters.backends.base import Driver
from triton_compat.harness.adapters.driver.functions import Functions

_BEFORE = """\
void *stub_symbol(void *, const char *);
#define dlopen(...) stub_open(__VA_ARGS__)
#define dlsym(...) stub_symbol(__VA_ARGS__)
#define DRIVER(name) ((int (*)())stub_symbol(0, #name))
"""
# A build may look functions up in a constructor of its own, as fbtriton does, so ours runs before any other.
# Python cannot be called while an exception is set, and a launcher may look for one only after the launch.
_AFTER = """
void *(*stub_find)(const char *);
__attribute__((constructor(101))) static void stub_begin(void) {
  PyGILState_STATE state = PyGILState_Ensure();
  stub_find = PyLong_AsVoidPtr(PySys_GetObject("triton_compat_finder"));
  PyGILState_Release(state);
}
static int stub_nothing() { return 0; }
void *stub_open(const char *file, int flags) { return &stub_find; }
void *stub_symbol(void *library, const char *name) {
  PyGILState_STATE state = PyGILState_Ensure();
  void *found = PyErr_Occurred() ? stub_nothing : stub_find(name);
  PyGILState_Release(state);
  return found;
}
"""


class Stub:
    def __init__(self, driver: Driver, folder: Path) -> None:
        self._driver = driver
        self._functions = Functions(driver)
        self._folder = folder
        self._compiler = next(filter(None, map(shutil.which, (os.environ.get("CC", ""), "gcc", "clang"))), "")
        self._variables = dict(os.environ)  # a test may change its own
        if not self._compiler:
            raise blame.Gap("Triton builds its launchers with a C compiler, and there is none. Install gcc, or set CC")
        if not Path(_python_headers(), "Python.h").exists():
            raise blame.Gap("Triton builds its launchers with Python.h. Install this Python's development headers")

    def module(self, source: str, name: str, headers: Path) -> ModuleType:
        """Build and import the module. `Driver` replaces its functions that load a binary and describe the card."""
        spec = importlib.util.spec_from_file_location(name, self.file(source, headers))
        assert spec is not None
        module = importlib.util.module_from_spec(spec)
        for own, function in vars(module).items():
            if own in ("load_binary", "unload_module", "get_device_properties"):
                setattr(module, own, getattr(self._driver, own))
            elif isinstance(function, BuiltinFunctionType):
                setattr(module, own, blame.passing_on(function))
        return module

    def file(self, source: str, headers: Path) -> str:
        text = _BEFORE + source + _AFTER
        key = hashlib.sha256(f"{headers} {sysconfig.get_config_var('SOABI')} {text}".encode()).hexdigest()[:32]
        path = self._folder / f"{key}.so"
        vars(sys)["triton_compat_finder"] = self._functions.finder
        try:
            library = ctypes.CDLL(str(path))
        except OSError:  # it is not there yet, or is damaged
            self._build(_redirected(text, headers), headers, path)
            library = ctypes.CDLL(str(path))
        ctypes.c_void_p.in_dll(library, "stub_find").value = self._functions.finder
        return str(path)

    def _build(self, text: str, headers: Path, path: Path) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            made = Path(scratch, path.name)
            folders = [f"-I{folder}" for folder in (headers, headers.parent, _python_headers())]
            command = [
                self._compiler,
                "-std=gnu11",
                "-w",
                "-pipe",
                "-shared",
                "-fPIC",
                *folders,
                "-xc",
                "-",
                "-o",
                str(made),
            ]
            ended = subprocess.run(command, input=text.encode(), capture_output=True, env=self._variables, check=False)
            if ended.returncode:
                lines = ended.stderr.decode(errors="replace").splitlines() or [f"status {ended.returncode}"]
                said = next((line for line in lines if "error" in line), lines[-1])
                raise blame.Gap(f"Triton's launcher could not be built over the stub of the driver: {said}")
            made.replace(path)


def _redirected(text: str, headers: Path) -> str:
    """Send direct calls of CUDA's functions to the stub. HIP's are all looked up by name, and need no change."""
    header = headers / "cuda.h"
    declared = set(re.findall(rb"CUDAAPI (\w+)", header.read_bytes())) if header.exists() else set()
    return re.sub(r"\bcu\w+(?=\()", lambda it: f"DRIVER({it[0]})" if it[0].encode() in declared else it[0], text)


def _python_headers() -> str:
    return sysconfig.get_paths("posix_prefix")["include"]
