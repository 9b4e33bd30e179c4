"""Makes `torch.cuda` and `torch.accelerator` answer for a machine with a GPU of the target's kind."""

from __future__ import annotations

import abc
import contextlib
import functools
import sys
from collections import defaultdict
from typing import Any, Callable

import torch

from triton_compat.harness import recorder
from triton_compat.harness.adapters import frames
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.protocol.job import Target
from triton_compat.harness.standins import state
from triton_compat.harness.standins.device import generators, placement, unplayed
from triton_compat.harness.standins.device.unplayed import Played
from triton_compat.harness.standins.uncomputed.proxies import made_up

_CUDA_VERSION = "12.8"  # for a CPU build of torch, which has none
_HIP_VERSION = "7.0.51831"
_CUDNN_VERSION = 91002

_DO_NOTHING = (
    "init", "synchronize", "set_stream", "empty_cache", "empty_host_cache", "ipc_collect", "reset_peak_memory_stats",
    "reset_accumulated_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached",
    "set_per_process_memory_fraction", "set_sync_debug_mode",
)  # fmt: skip
_FIGURES = (
    "memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved", "memory_cached",
    "max_memory_cached", "device_memory_used", "memory_usage", "utilization", "temperature", "power_draw", "clock_rate",
)  # fmt: skip
_MARKERS = (
    "nvtx.range_push", "nvtx.range_pop", "nvtx.range_start", "nvtx.range_end", "nvtx.mark", "profiler.start",
    "profiler.stop",
)  # fmt: skip
_OTHERS = (*_MARKERS, "nvtx.range", "profiler.profile", "get_device_capability")
_MODULES = ("cuda", "cuda.memory", "cuda.random", "cuda.streams", "cuda.graphs", "accelerator", "accelerator.memory")


class Properties(Played):
    def __init__(self, target: Target) -> None:
        is_amd = target.maker == "amd"
        self.name = target.device_name
        self.gcnArchName = target.full_name if is_amd else target.device_name
        self.major, self.minor = divmod(target.capability, 10)
        self.total_memory = target.memory_bytes
        self.multi_processor_count = target.multiprocessors
        self.shared_memory_per_block = target.shared_bytes if is_amd else 48 * 1024
        self.shared_memory_per_block_optin = target.shared_bytes
        self.shared_memory_per_multiprocessor = target.shared_bytes + (1024 if self.major >= 8 and not is_amd else 0)
        self.max_threads_per_multi_processor = target.multiprocessor_threads
        self.max_threads_per_block = 1024
        self.regs_per_multiprocessor = 65536
        self.warp_size = target.warp_size
        self.L2_cache_size = target.cache_bytes
        self.is_integrated = self.is_multi_gpu_board = 0
        self.uuid = "00000000-0000-0000-0000-000000000000"
        self.pci_bus_id = self.pci_device_id = self.pci_domain_id = 0

    def __getattr__(self, name: str) -> Any:
        """Make up the speeds, since the table of cards has none."""
        if name in ("clock_rate", "memory_clock_rate", "memory_bus_width"):
            return made_up(1)
        return super().__getattr__(name)


class _Idle(Played):
    """This accepts any arguments. All work is done by the time a call returns, so it never has to wait."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    @property
    def device(self) -> torch.device:
        return placement.GPU

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def query(self) -> bool:
        return True

    def synchronize(self, *args: Any, **kwargs: Any) -> None:
        pass


class Event(_Idle):
    cuda_event = event_id = 0
    record = wait = _Idle.synchronize

    def elapsed_time(self, end_event: Event) -> float:
        return made_up(1.0)


class Stream(_Idle):
    cuda_stream = stream_id = native_handle = device_index = priority = 0
    device_type = 1
    wait_event = wait_stream = _Idle.synchronize

    def record_event(self, event: Event | None = None) -> Event:
        return event or Event()

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream)

    def __hash__(self) -> int:
        return 0

    def is_capturing(self) -> bool:
        """Tell only the program of a capture, since torch would refuse its tensors of the CPU in one."""
        return state.case.is_capturing and frames.is_the_program(frames.caller())


class CUDAGraph(_Idle):
    """What is captured runs once, at the capture. A replay should change its results, so they are uncomputed."""

    instantiate = register_generator_state = reset = pool = _Idle.synchronize

    def capture_begin(self, *args: Any, **kwargs: Any) -> None:
        state.case.is_capturing = True

    def capture_end(self, *error: object) -> None:
        state.case.is_capturing = False

    def replay(self) -> None:
        if recorder.job is not None and recorder.job.mode == "interpret":
            state.tell("untested", "a CUDA graph cannot be replayed without a GPU")


class _Capture(_Idle):
    __enter__, __exit__ = CUDAGraph.capture_begin, CUDAGraph.capture_end


def install(target: Target) -> None:
    properties, stream, generator = Properties(target), Stream(), generators.default
    constants: dict[str, Any] = {
        **dict.fromkeys(_DO_NOTHING),
        "is_available": True,
        "is_initialized": True,
        **dict.fromkeys(("_exchange_device", "_maybe_exchange_device"), 0),
        "current_accelerator": torch.device("cuda"),
        "current_stream": stream,
        "default_stream": stream,
        "get_device_name": target.device_name,
        "get_device_properties": properties,
        "get_arch_list": [target.name],
        "is_tf32_supported": target.capability in (94, 95) if target.maker == "amd" else properties.major >= 8,
        "mem_get_info": (target.memory_bytes, target.memory_bytes),
        "get_memory_info": (target.memory_bytes, target.memory_bytes),
        "memory_summary": "",
        "get_allocator_backend": "native",
        "get_per_process_memory_fraction": 1.0,
        "get_sync_debug_mode": 0,
        "get_stream_from_external": stream,
        "graph_pool_handle": (0, 0),
    }
    # torch counts emulated bfloat16 as support from 2.3 on.
    emulates = "including_emulation" in torch.cuda.is_bf16_supported.__code__.co_varnames
    answers: dict[str, Any] = {
        **{name: _returning(value) for name, value in constants.items()},
        **dict.fromkeys(_FIGURES, lambda *args, **kwargs: made_up(1)),
        **dict.fromkeys(("set_device", "set_device_index", "set_device_idx"), placement.use_card),
        **dict.fromkeys(("current_device", "current_device_index", "current_device_idx"), lambda: placement.GPU.index),
        **dict.fromkeys(("seed", "seed_all"), generator.seed),
        "device_count": lambda: max(placement.cards, placement.GPU.index + 1),
        "device_index": _Idle,
        "graph": _Capture,
        "is_current_stream_capturing": stream.is_capturing,
        **dict.fromkeys(("manual_seed", "manual_seed_all"), generator.manual_seed),
        "memory_stats": lambda *args, **kwargs: defaultdict(lambda: made_up(1)),
        "is_bf16_supported": lambda including_emulation=emulates: including_emulation or properties.major >= 8,
        "initial_seed": generator.initial_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state": lambda new_state, device=None: generator.set_state(new_state),
        "set_rng_state_all": lambda new_states: generator.set_state(next(iter(new_states))),
        "default_generators": (generator,),
        "Event": Event,
        "Stream": Stream,
        "ExternalStream": Stream,
        "_CudaDeviceProperties": Properties,  # Dynamo takes one of these for a constant
        "CUDAGraph": CUDAGraph,
    }
    unplayed.install(
        {*(f"{module}.{name}" for module in _MODULES for name in answers), *(f"cuda.{path}" for path in _OTHERS)}
    )
    for module in _MODULES:
        namespace = vars(sys.modules[f"torch.{module}"]) if f"torch.{module}" in sys.modules else {}
        namespace.update(
            {name: _like(namespace[name], answer) for name, answer in answers.items() if name in namespace}
        )
    torch.cuda.get_device_capability = _returning((properties.major, properties.minor))
    torch.cuda.nvtx.range = torch.cuda.profiler.profile = lambda *args, **kwargs: _do_nothing()
    for path in _MARKERS:
        module, _, name = path.partition(".")
        setattr(getattr(torch.cuda, module), name, _returning(0))
    torch.cuda._lazy_init = lambda: unplayed.refuse("a part of CUDA that the test used")
    wrap(torch.cuda, "_get_device_index", _device_index)
    torch.Tensor.record_stream = _returning(None)
    torch._C._cuda_getCurrentRawStream = _returning(0)
    if target.maker == "amd":
        torch.version.cuda, torch.version.hip = None, torch.version.hip or _HIP_VERSION
    else:
        torch.version.cuda, torch.version.hip = torch.version.cuda or _CUDA_VERSION, None
    _answer_for_the_build()


def _answer_for_the_build() -> None:
    """Tell the program, but not torch, of a CUDA build. torch would go on to call what only such a build has."""

    def ask(answer: Any, own: Function, *args: Any, **kwargs: Any) -> Any:
        if not frames.is_the_program(frames.caller()):
            return own(*args, **kwargs)
        return unplayed.refuse(f"torch.backends.cuda.{own.__name__}") if answer is None else answer

    backends = torch.backends
    answers = {
        (backends.cuda, "is_built"): True,
        (backends.cuda, "is_flash_attention_available"): True,
        (backends.cudnn, "is_available"): True,
        (backends.cudnn, "version"): _CUDNN_VERSION,
        **{(backends.cuda, name): None for name in vars(backends.cuda) if name.startswith("can_use_")},
    }
    for (module, name), answer in answers.items():
        if hasattr(module, name):
            wrap(module, name, functools.partial(ask, answer))


def _like(original: Any, answer: Any) -> Any:
    """Return `answer` as an object of its own, named as `original` is. Dynamo refuses an object with two names."""
    if isinstance(original, type):
        kind: Any = type(original.__name__, (answer,), {}) if answer is _Idle else answer
        kind.real = vars(kind).get("real", original)
        for base in original.__mro__:
            if isinstance(base, abc.ABCMeta) and base.__module__ == "torch._streambase":  # Dynamo of 2.4 asks
                base.register(kind)
        return kind
    if callable(original):
        return functools.wraps(original)(lambda *args, **kwargs: answer(*args, **kwargs))
    return answer


def _device_index(index_of: Function, device: Any, optional: bool = False, allow_cpu: bool = False) -> int:
    """Accept the CPU, since torch is told that a tensor is there and then hands that device to `torch.cuda.device`."""
    return index_of(device, optional, allow_cpu=True)


def _returning(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


@contextlib.contextmanager
def _do_nothing() -> Any:
    yield
