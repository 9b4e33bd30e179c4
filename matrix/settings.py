"""Holds what the user asked for on the command line and in `[tool.triton-compat]`, checked and normalised."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

Variables = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Settings:
    paths: tuple[str, ...] = ()  # with none, the built-in suite runs
    pytest_args: tuple[str, ...] = ()
    matrix: str | None = None
    triton: tuple[str, ...] = ()
    torch: tuple[str, ...] = ()
    python: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()  # the values of --with
    requirements: tuple[str, ...] = ()  # the values of --with-requirements
    env: tuple[Variables, ...] = ()  # each is a column
    nightly_index: tuple[str, ...] = field(default=(), repr=False)  # may hold credentials
    wheels: Path | None = None  # a folder of builds for `bisect` to search
    arch: tuple[str, ...] = ()  # as `sm_90`
    mode: Literal["auto", "gpu", "compile", "interpret"] = "auto"
    out: Path = field(default_factory=lambda: Path("compat-report"))
    timeout: float = 300.0  # seconds a case, starting again with each compile
    memory: float | None = None  # GiB a case; None is half of the machine's
    jobs: int | None = None  # None is every core
    shard: tuple[int, int] | None = None  # (I, N), from 1
    configs: int | None = None
    seed: int = 0
    baseline: Path | None = None
    require: str | None = None
    max_slowdown: float | None = None  # in percent
    allow_unknown: tuple[str, ...] = ()
    anchor: str | None = None
    fresh: bool = False
    dry_run: bool = False
    verbose: bool = field(default=False, repr=False)  # no part of what identifies a run
    scripts: tuple[tuple[str, ...], ...] = ()  # each is a file, `python -m MODULE` or `torchrun`, then arguments
    stop_after: float | None = None  # seconds without a new kernel, after which a script is stopped
    compare_launches: bool = True
    cases: int | None = None  # how many parametrisations of each test function to run
    list_cases: bool = False
    fill: bool = False
    keep_data: bool = False
    against: Path | None = None
    libraries: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()  # patterns of the files that `scan` leaves out

    # Commands set these for the runs that they make. They have no option.
    keep_launches: bool = False  # `bisect` asks for every kernel's launch record
    known_good: bool = False  # `bisect` and `workaround` trust the anchor against any evidence
    trial: Path | None = None  # the folder that holds the changes which `workaround` is trying

    @property
    def cell_options(self) -> list[str]:
        """Return the options that bear on every cell, where they are not the default."""
        return self._options("seed", "configs", "timeout", "memory", "stop_after")

    @property
    def comparing_options(self) -> list[str]:
        """Return the options that bear on how cells are compared with each other."""
        return self._options("anchor", "against") + ["--no-compare-launches"] * (not self.compare_launches)

    def _options(self, *names: str) -> list[str]:
        given = [name for name in names if getattr(self, name) != getattr(Settings(), name)]
        return [f"--{name.replace('_', '-')}={getattr(self, name)}" for name in given]
