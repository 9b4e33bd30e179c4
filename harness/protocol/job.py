"""Describes what a worker is asked to do."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

Mode = Literal["gpu", "compile", "interpret"]


@dataclass(frozen=True)
class Target:
    """The GPU that kernels are compiled for, with the properties that tests ask about."""

    name: str  # sm_90, gfx942
    capability: int  # 90, 94
    shared_bytes: int  # the most that one block may use
    tensor_memory_columns: int  # 0 where there is none
    device_name: str  # a typical card of the architecture
    multiprocessors: int
    memory_bytes: int
    cache_bytes: int = 40 << 20  # level 2
    multiprocessor_threads: int = 2048
    multiprocessor_blocks: int = 32
    warp_size: int = 32
    maker: Literal["nvidia", "amd"] = "nvidia"

    @property
    def full_name(self) -> str:
        """Return the name as ROCm gives it, with the features that Instinct cards have by default."""
        return f"{self.name}:sramecc+:xnack-" if self.name.startswith("gfx9") else self.name


@dataclass(frozen=True)
class Script:
    """A program that runs as one case."""

    path: str  # absolute: its file, or else the folder that it runs in
    argv: list[str]  # a file, `python -m MODULE` or `torchrun`, and then its arguments


@dataclass(frozen=True)
class Job:
    """One worker's settings, the same for all of its cases."""

    mode: Mode
    target: Target
    pytest_args: list[str] = field(default_factory=list)
    select: list[str] = field(default_factory=list)  # absolute paths, each perhaps followed by `::name`
    avoid: list[str] = field(default_factory=list)  # test files whose import killed an earlier worker
    search_path: list[str] = field(default_factory=list)  # joins sys.path once torch and Triton are imported
    triton_module: str = "triton"  # a fork may import under another name
    paired_torch: str | None = None  # the release that declares this Triton
    configs: int | None = None  # how many autotune configurations of a kernel to try; None is all
    cases: int | None = None  # how many parametrisations of a function to run; None is all
    seed: int = 0
    fresh: bool = False  # compile again what the compiler's cache has as a failure
    scripts: dict[str, Script] = field(default_factory=dict)  # by case id; a worker has these or pytest's cases
    root: str = ""  # the folder that their ids start from
    stop_after: float | None = None  # seconds without a new kernel, after which a script is stopped
    cores: str | None = None  # the folder with a lock file for each of the run's cores
    gpu_lock: str | None = None  # the file of `locks.GpuLock`
    cards: list[int] = field(default_factory=list)  # the number in that file of `cuda:0`, `cuda:1` and so on
    link: str | None = None  # the folder with the socket on which launches are offered to be tried
    tries: bool = False  # its cases are requests to try a launch: see `launches.py`
    trial: str | None = None  # see `changes.py`
    other_cards: bool = False  # `check` also compiles the launches for other targets than this
    foresees: bool = False  # `check` has cores to compile launches before they are made

    @classmethod
    def load(cls, file: Path) -> Job:
        fields = json.loads(file.read_bytes())
        scripts = {case: Script(**script) for case, script in fields["scripts"].items()}
        return cls(**{**fields, "target": Target(**fields["target"]), "scripts": scripts})


class CaseCommand(NamedTuple):
    """One case for a worker to run."""

    folder: str  # for its events and its log, inside the worker's
    case: str | None  # None: there are no more, so tear down the shared fixtures
    slot: int  # cases that run at the same time have different ones
    keep: int  # how many of its shared fixtures the next case needs
