"""Implements the functions of CUDA's and HIP's drivers that launchers call. Arguments are integers or addresses."""

from __future__ import annotations

import ctypes
import inspect
import math
from ctypes import POINTER, c_char, c_char_p, c_int, c_uint, c_uint64, c_void_p
from typing import Any

from triton_compat.harness.adapters import tracking
from triton_compat.harness.adapters.backends.base import Demands, Driver, Refusal
from triton_compat.harness.adapters.driver import tensor_maps
from triton_compat.harness.adapters.patching import Function

_INVALID_VALUE, _UNKNOWN = 1, 999
_COOPERATIVE, _CLUSTER = 2, 4  # the ids of two attributes of a launch
_MEMORY_TYPE, _ON_DEVICE = 2, 2  # an attribute of a pointer, and its value. Else Triton asks for its address
_CUDA_VERSION = 13000
_HIP_MAJOR = 10_000_000
_WITHOUT_EFFECT = ("cuFuncSet", "cuCtxSet", "hipGetLastError")


class _Attribute(ctypes.Structure):
    _fields_ = (("id", c_uint), ("padding", c_uint), ("value", c_uint * 3), ("rest", c_char * 52))


class _Config(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", POINTER(_Attribute)),
        ("count", c_uint),
    )


class Functions:
    """A method that has the name of one of the driver's functions is that function. It returns None for success."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._message = ctypes.create_string_buffer(256)  # of the last error
        self._callbacks: dict[bytes, Any] = {}
        self._finder = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._find)
        self.finder = ctypes.cast(self._finder, c_void_p).value  # of a C function that gives each by its name

    def cuGetErrorString(self, code: int, text: int) -> None:
        c_void_p.from_address(text).value = self.hipGetErrorString(code)

    def hipGetErrorString(self, code: int) -> int:
        return ctypes.addressof(self._message)

    def hipGetProcAddress(self, name: int, found: int, version: int, flags: int, status: int) -> None:
        c_void_p.from_address(found).value = self._find(ctypes.string_at(name))

    def cuDriverGetVersion(self, version: int) -> None:
        c_int.from_address(version).value = _CUDA_VERSION

    def hipDriverGetVersion(self, version: int) -> None:
        c_int.from_address(version).value = 7 * _HIP_MAJOR

    def cuCtxGetCurrent(self, context: int) -> None:
        c_void_p.from_address(context).value = 1

    def cuCtxGetLimit(self, value: int, limit: int) -> None:
        c_uint64.from_address(value).value = 0

    def cuPointerGetAttribute(self, answer: int, attribute: int, address: int) -> None:
        """Say that every pointer is the device's. The stand-ins for torch check for the host's tensors."""
        if _int32(attribute) == _MEMORY_TYPE:
            c_uint.from_address(answer).value = _ON_DEVICE
        else:
            c_uint64.from_address(answer).value = address

    def cuLaunchKernel(
        self, function: int, x: int, y: int, z: int, threads: int, _y: int, _z: int, shared: int
    ) -> None:
        self._launch(function, [x, y, z], threads, shared, {})

    def hipModuleLaunchCooperativeKernel(
        self, function: int, x: int, y: int, z: int, threads: int, _y: int, _z: int, shared: int
    ) -> None:
        self._launch(function, [x, y, z], threads, shared, {_COOPERATIVE: [1]})

    def cuLaunchKernelEx(self, address: int, function: int) -> None:
        config = _Config.from_address(address)
        attributes = {each.id: list(each.value) for each in config.attributes[: config.count]}
        self._launch(function, config.grid, config.block[0], config.shared_bytes, attributes)

    def cuTensorMapEncodeTiled(
        self, made: int, kind: int, rank: int, base: int, shape: int, strides: int, box: int, steps: int,
        interleave: int, swizzle: int, promotion: int, fill: int,
    ) -> None:  # fmt: skip
        rank = _int32(rank)
        if self._driver.backend.target.capability < 90:
            tracking.limit("partial", "only a GPU can show what its driver makes of a TMA descriptor before sm_90")
        sizes = _array(c_uint64, shape, rank), _array(c_uint64, strides, rank - 1), _array(c_uint, box, rank)
        if not tensor_maps.is_valid(made, _int32(kind), base, *sizes, _int32(swizzle), _int32(fill)):
            raise Refusal("invalid argument")

    hipPointerGetAttribute = cuPointerGetAttribute
    hipModuleLaunchKernel = cuLaunchKernel
    hipDrvLaunchKernelEx = cuLaunchKernelEx

    def _launch(self, function: int, grid: Any, threads: int, shared: int, attributes: dict[int, list[int]]) -> None:
        cluster = attributes.get(_CLUSTER, [1, 1, 1])
        programs = tuple(_int32(size) // blocks for size, blocks in zip(grid, cluster))
        registers, cooperative = self._driver.registers.get(function, 1), bool(attributes.get(_COOPERATIVE, [0])[0])
        demands = Demands(programs, _int32(threads), registers, _int32(shared), math.prod(cluster), cooperative)
        self._driver.backend.check_launch(demands)

    def _find(self, name: bytes) -> int | None:
        if name not in self._callbacks:
            self._callbacks[name] = self._callback(name.decode())
        return ctypes.cast(self._callbacks[name], c_void_p).value

    def _callback(self, name: str) -> Any:
        function: Function = getattr(self, name, lambda: self._lacking(name))

        def call(*arguments: int) -> int:
            """Turn an exception into an error code, since none can pass through C."""
            try:
                return function(*arguments) or 0
            except Refusal as refusal:
                self._message.value = str(refusal).encode()
                return _INVALID_VALUE
            except BaseException as error:
                tracking.case.gap = f"the stub of the driver failed in {name}: {error!r}"
                tracking.limit("untested", tracking.case.gap)
                return _UNKNOWN

        return ctypes.CFUNCTYPE(c_uint64, *[c_uint64] * len(inspect.signature(function).parameters))(call)

    def _lacking(self, name: str) -> None:
        """Mark the case as guessed, since the caller will read an arbitrary answer, which may choose its path."""
        if not name.startswith(_WITHOUT_EFFECT):
            tracking.limit("guessed", f"compile mode has no stand-in for the driver's {name}")


def _int32(argument: int) -> int:
    """Drop the upper half of the register that holds a 32-bit argument, since that half is arbitrary."""
    return argument & 0xFFFFFFFF


def _array(kind: Any, address: int, length: int) -> list[int]:
    return list((kind * max(length, 0)).from_address(address))
