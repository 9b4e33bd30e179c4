"""Runs `torch.distributed` on one machine without GPUs. Each rank is a real process, and NCCL and Gloo are played.

torch's own process groups stay, over a backend that does nothing. The operators that they call are in `collectives`,
which `mail` connects. Gloo could carry the numbers, but not which of them were never computed.

This serves DDP, both kinds of FSDP, tensor parallelism and the collectives. `SyncBatchNorm` has no stand-in.
"""

from __future__ import annotations

import functools
import importlib.util
import re
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.standins.device import placement
from triton_compat.harness.standins.distributed import collectives, mail

_NCCL_VERSION = (2, 27, 5)
_PLAYED = re.compile(r"undefined|((\w+:)?(nccl|gloo),?)+")


def install() -> None:
    if not torch.distributed.is_available():
        return
    c10d = torch.distributed.distributed_c10d
    c10d._NCCL_AVAILABLE = True
    c10d.default_pg_nccl_timeout = c10d.default_pg_timeout
    torch._C._get_accelerator = lambda check=False: torch.device("cuda")  # where a default device mesh is
    torch.cuda.nccl.version = lambda: _NCCL_VERSION
    wrap(c10d, "_new_process_group_helper", _new_group)
    wrap(torch.distributed, "init_process_group", _on_its_card)
    if not hasattr(c10d, "ProcessGroupNCCL"):  # a CPU build
        torch.distributed.ProcessGroupNCCL = c10d.ProcessGroupNCCL = ProcessGroupNCCL


class ProcessGroupNCCL:
    """This has only the options, which programs make to tune NCCL."""

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream = is_high_priority_stream
            self.config = SimpleNamespace()


def _on_its_card(initialise: Function, *args: Any, **kwargs: Any) -> None:
    placement.use_card(kwargs.get("device_id"))
    initialise(*args, **kwargs)


def _new_group(
    create: Function, size: int, rank: int, members: list[int], backend: str, *args: Any, **kwargs: Any
) -> Any:
    if not _PLAYED.fullmatch(backend):
        return create(size, rank, members, backend, *args, **kwargs)
    _prepare()
    c10d = torch.distributed.distributed_c10d
    options = {name: value for name, value in kwargs.items() if name not in ("backend_options", "pg_options")}
    group, store = create(size, rank, members, c10d.Backend("fake"), *args, **options)
    if store is not None and group not in mail.of_group:
        named = "cpu:gloo,cuda:nccl" if backend == "undefined" else backend
        c10d._world.pg_map[group] = ("nccl" if backend == "undefined" else backend, store)
        c10d._world.pg_backend_config[group] = str(c10d.BackendConfig(named))
        mail.of_group[group] = mail.Mailbox(rank, size, store)
        placement.cards = max(placement.cards, size)
    return group, store


@functools.cache
def _prepare() -> None:
    importlib.import_module("torch.testing._internal.distributed.fake_pg")
    collectives.install()
    wrap(torch.distributed.ProcessGroup, "barrier", lambda barrier, group, *args, **kwargs: barrier(group))
    if meshes := sys.modules.get("torch.distributed.device_mesh"):
        wrap(meshes.DeviceMesh, "__init__", _without_shard_seeds)


def _without_shard_seeds(initialise: Function, *args: Any, **kwargs: Any) -> None:
    """Keep DTensor from giving each shard its own stretch of CUDA's random numbers, which needs a real card."""
    initialise(*args, **kwargs)
    if importlib.util.find_spec("torch.distributed.tensor._random"):
        random: Any = importlib.import_module("torch.distributed.tensor._random")
        random._rng_tracker = SimpleNamespace(
            distribute_region_enabled=False, _distribute_region=lambda *args, **kwargs: nullcontext()
        )
