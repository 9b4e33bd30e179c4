"""Answers a program that looks for its card without torch, through the maker's libraries, tools and files.

Those of the target's maker are there, and the other maker's are not. NVML answers its common questions. Any other use
leaves the case without an answer, since what the program then chooses is not what it would on the card.

Native code that looks for the driver by itself finds none.
"""

from __future__ import annotations

import ctypes
import ctypes.util
import inspect
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import torch

from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.protocol.job import Target
from triton_compat.harness.standins import state
from triton_compat.harness.standins.device import unplayed

_LIBRARIES = {"nvidia": ("nvidia-ml", "cuda"), "amd": ("amd_smi", "rocm_smi64", "amdhip64")}
_TOOLS = {"nvidia": ("nvidia-smi",), "amd": ("rocm-smi", "amd-smi", "rocminfo")}
_FILES = {
    "nvidia": ("/dev/nvidia", "/proc/driver/nvidia", "/sys/module/nvidia"),
    "amd": ("/dev/kfd", "/sys/module/amdgpu"),
}
_READS = ("open", "os.listdir", "os.scandir", "glob.glob")
_RUNS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")


class Nvml:
    """This plays NVML. Each argument is an integer or an address, and a name also serves for its `_v2` and later."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def nvmlInit(self) -> None:
        pass

    nvmlInitWithFlags = nvmlShutdown = nvmlInit

    def nvmlDeviceGetCount(self, count: int) -> None:
        ctypes.c_uint.from_address(count).value = torch.cuda.device_count()

    def nvmlDeviceGetHandleByIndex(self, index: int, handle: int) -> None:
        ctypes.c_void_p.from_address(handle).value = 1

    def nvmlDeviceGetName(self, device: int, name: int, length: int) -> None:
        size = ctypes.c_uint(length).value
        (ctypes.c_char * size).from_address(name).value = self._target.device_name.encode()[: size - 1]

    def nvmlDeviceGetCudaComputeCapability(self, device: int, major: int, minor: int) -> None:
        for address, value in zip((major, minor), divmod(self._target.capability, 10)):
            ctypes.c_int.from_address(address).value = value


def install(target: Target) -> None:
    probes = _Probes(target)
    wrap(ctypes.CDLL, "__init__", probes.load)
    wrap(ctypes.CDLL, "__getitem__", probes.function)
    wrap(ctypes.util, "find_library", probes.find_library)
    wrap(shutil, "which", probes.which)
    for owner, name in ((os.path, "exists"), (os.path, "isdir"), (Path, "exists"), (Path, "is_dir")):
        wrap(owner, name, probes.exists)
    sys.addaudithook(probes.notice)


class _Probes:
    def __init__(self, target: Target) -> None:
        self._maker = target.maker
        self._nvml = Nvml(target)
        tools = [tool for maker, own in _TOOLS.items() for tool in own if maker == target.maker or shutil.which(tool)]
        self._tool = re.compile(rf"(?<![\w-])({'|'.join(tools)})(?![\w./-])")

    def load(self, load: Function, library: Any, name: Any, *args: Any, **kwargs: Any) -> None:
        found = re.fullmatch(r"lib(.*)\.so[.\d]*", os.path.basename(str(name)))
        maker = found and _maker_of(found[1], _LIBRARIES)
        if maker and maker != self._maker:
            raise OSError(f"{name}: cannot open shared object file: No such file or directory")
        load(library, None if maker else name, *args, **kwargs)
        library._played = maker and name

    def function(self, find: Function, library: Any, name: Any) -> Any:
        if not vars(library).get("_played"):
            return find(library, name)
        answer = getattr(self._nvml, re.sub(r"_v\d$", "", name), None) if str(name).startswith("nvml") else None
        if answer is None:
            return lambda *args: unplayed.refuse(f"{name} of {library._played}")
        count = len(inspect.signature(answer).parameters)
        callback = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * count)(lambda *args: answer(*args) or 0)
        return ctypes.cast(callback, library._FuncPtr)  # which takes any arguments, as one of a real library does

    def find_library(self, find: Function, name: str) -> str | None:
        maker = _maker_of(name, _LIBRARIES)
        return find(name) if maker is None else f"lib{name}.so.1" if maker == self._maker else None

    def which(self, which: Function, cmd: Any, *args: Any, **kwargs: Any) -> Any:
        maker = _maker_of(cmd, _TOOLS)
        return which(cmd, *args, **kwargs) if maker is None else f"/usr/bin/{cmd}" if maker == self._maker else None

    def exists(self, exists: Function, *args: Any, **kwargs: Any) -> bool:
        self.notice("open", args or (None,))
        return exists(*args, **kwargs)

    def notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _RUNS and (found := self._tool.search(str(arguments[:2]))):
            used = found[0]
        elif event in _READS and str(arguments[0]).startswith(_FILES[self._maker]):
            used = str(arguments[0])
        elif event == "import" and arguments[0] == "amdsmi" and self._maker == "amd":  # it comes with ROCm
            used = "amdsmi"
        else:
            return
        state.tell("guessed", f"{used} has no stand-in without a GPU", lasting=True)


def _maker_of(name: Any, names: dict[str, tuple[str, ...]]) -> str | None:
    return next((maker for maker, own in names.items() if name in own), None)
