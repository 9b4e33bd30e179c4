"""Finds the NVIDIA GPUs that this process may use, through the driver's management library, NVML."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pynvml

from triton_compat.core.errors import CompatError

_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
# A cap on power is left out: it is how a card runs any heavy kernel.
_THROTTLES = (
    pynvml.nvmlClocksThrottleReasonHwSlowdown
    | pynvml.nvmlClocksThrottleReasonSwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown
)
_ASK_CUDA = """
import ctypes, uuid
cuda, count, found = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
cuda.cuInit(0), cuda.cuDeviceGetCount(ctypes.byref(count))
for device in range(count.value):
    cuda.cuDeviceGetUuid(found, device), print(f"GPU-{uuid.UUID(bytes=found.raw)}")
"""


@dataclass(frozen=True)
class Gpu:
    """A GPU is a whole card, or a MIG slice of one."""

    index: str  # a value for CUDA_VISIBLE_DEVICES
    name: str
    capability: int
    driver: str
    memory_mib: int = 0
    shareable: bool = False  # whether its compute mode admits several processes
    others: tuple[str, ...] = ()  # the cards that a worker on this one sees after it, for a test that needs several
    cuda: int = 0  # the newest major version of CUDA that the driver says it runs, if it says
    beside: tuple[Gpu, ...] = ()  # a visible card of each other architecture, which an environment must serve too

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"

    @property
    def kinds(self) -> tuple[Gpu, ...]:
        """Return one card of each architecture in the machine, beginning with this one."""
        return self, *self.beside

    @property
    def is_slice(self) -> bool:
        return self.index.startswith("MIG-")

    @property
    def is_exclusive(self) -> bool:
        """Tell whether the card admits only one process. A MIG slice has no compute mode of its own."""
        return not (self.shareable or self.is_slice)

    @property
    def driver_series(self) -> int:
        return int(self.driver.partition(".")[0])


@dataclass(frozen=True)
class _Card:
    uuid: str
    name: str
    capability: int
    gpus: list[Gpu]  # the whole card, or its slices if MIG is on


def visible_gpus() -> list[Gpu]:
    """Return the GPUs that CUDA would show. Raise `CompatError` if there may be some and the driver does not say."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is not None and not re.match(r"\s*(\d|GPU-|MIG-)", chosen):
        return []
    try:
        pynvml.nvmlInit()
        cards = list(_cards())
        visible = [gpu for card in cards for gpu in card.gpus] if chosen is None else list(_chosen(cards, chosen))
    except pynvml.NVMLError as error:
        if error.value in _NO_DRIVER and shutil.which("nvidia-smi") is None:  # a toolkit may bring the library alone
            return []
        raise _unusable(f'NVML (libnvidia-ml.so.1) answers "{error}"') from None
    finally:
        _optional(pynvml.nvmlShutdown)
    visible = [gpu for gpu in visible if gpu.is_slice][:1] or visible  # CUDA shows a process one slice and no other GPU
    kinds = {gpu.arch: gpu for gpu in reversed(visible)}
    return [replace(gpu, beside=tuple(each for each in kinds.values() if each.arch != gpu.arch)) for gpu in visible]


def is_throttled(uuid: str) -> bool:
    """Tell whether heat or its power supply slows a card now. Not every card says, and a MIG slice never does."""
    with suppress(pynvml.NVMLError):
        return bool(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(_lasting_handle(uuid)) & _THROTTLES)
    return False


@functools.cache
def _lasting_handle(uuid: str) -> Any:
    """Return a card's handle, and leave NVML running. The card is asked after each timed turn, and a start is slow."""
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(uuid)


def _cards() -> Iterator[_Card]:
    for number in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(number)
        except pynvml.NVMLError_NoPermission:  # the count includes the cards that a scheduler gave to other jobs
            continue
        uuid, gpu = _whole(handle, number)
        is_sliced = _optional(pynvml.nvmlDeviceGetMigMode, handle, otherwise=[None])[0] == pynvml.NVML_DEVICE_MIG_ENABLE
        yield _Card(uuid, gpu.name, gpu.capability, list(_slices(handle, gpu)) if is_sliced else [gpu])


def _whole(handle: Any, number: int) -> tuple[str, Gpu]:
    """Return a card's UUID, and the card as one GPU.

    CUDA and NVML may number the cards differently, so a worker is given its card's UUID. A Jetson's UUID is not in the
    form that CUDA reads. It has one GPU, so there the number serves.
    """
    uuid, driver = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlSystemGetDriverVersion()
    if not driver.partition(".")[0].isdecimal():
        raise _unusable(f'NVML gives the version of the driver as "{driver}"')
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    mode = _optional(pynvml.nvmlDeviceGetComputeMode, handle, otherwise=pynvml.NVML_COMPUTEMODE_DEFAULT)
    return f"GPU-{uuid.removeprefix('GPU-')}", Gpu(
        index=uuid if uuid.startswith("GPU-") else str(number),
        name=pynvml.nvmlDeviceGetName(handle),
        capability=10 * major + minor,
        driver=driver,
        memory_mib=_memory_mib(handle),
        shareable=mode == pynvml.NVML_COMPUTEMODE_DEFAULT,
        cuda=_optional(pynvml.nvmlSystemGetCudaDriverVersion, otherwise=0) // 1000,
    )


def _slices(card: Any, whole: Gpu) -> Iterator[Gpu]:
    for number in range(_optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, card, otherwise=0)):
        if (handle := _optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, number)) is not None:
            uuid, name = pynvml.nvmlDeviceGetUUID(handle), _optional(pynvml.nvmlDeviceGetName, handle, otherwise="")
            name = name if "MIG" in name else f"{whole.name} MIG"
            yield replace(whole, index=uuid, name=name, memory_mib=_memory_mib(handle), shareable=False)


def _memory_mib(handle: Any) -> int:
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return 0 if memory is None else int(memory.total >> 20)


def _chosen(cards: list[_Card], variable: str) -> Iterator[Gpu]:
    """Yield the GPUs that `variable`, a value of CUDA_VISIBLE_DEVICES, selects."""
    named = {card.uuid: card.gpus for card in cards} | {gpu.index: [gpu] for card in cards for gpu in card.gpus}
    numbered = {str(number): card.gpus for number, card in enumerate(_in_cudas_order(cards))}
    for entry in map(str.strip, variable.split(",")):
        if entry.startswith("MIG-GPU-") and (handle := _optional(pynvml.nvmlDeviceGetHandleByUUID, entry)) is not None:
            entry = pynvml.nvmlDeviceGetUUID(handle)  # the entry was in the older form, with the slice's numbers
        gpus = numbered.get(entry, next((named[uuid] for uuid in named if entry and uuid.startswith(entry)), None))
        if gpus is None:
            return  # as CUDA does: an entry that names no card hides itself and the rest
        yield from gpus


def _in_cudas_order(cards: list[_Card]) -> list[_Card]:
    """Sort the cards as CUDA numbers them. NVML counts by the bus, and CUDA by default puts the fastest first."""
    if os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or len({card.name for card in cards}) < 2:
        return cards
    variables = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    order = subprocess.run([sys.executable, "-Ic", _ASK_CUDA], env=variables, capture_output=True, text=True).stdout
    return sorted(cards, key=lambda card: (order.find(card.uuid), -card.capability))


def _optional(query: Callable[..., Any], *arguments: Any, otherwise: Any = None) -> Any:
    """Return NVML's answer, or `otherwise`. Some cards, drivers and sandboxes answer only the basic queries."""
    with suppress(pynvml.NVMLError):
        return query(*arguments)
    return otherwise


def _unusable(why: str) -> CompatError:
    return CompatError(f"this machine's GPU cannot be used: {why}. To compile without it, add --mode compile")
