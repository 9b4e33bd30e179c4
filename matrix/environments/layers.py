"""Keeps the layers: folders that are built once and then shared, between environments and between runs.

A layer counts as built only once its manifest is written, which happens last. So one that was interrupted or met a full
disk is built again. It has two locks: everyone who uses it shares one, which `prune` needs alone, and whoever builds it
holds the other.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from triton_compat.matrix.environments import files
from triton_compat.matrix.environments.packages import Package


class Manifest(msgspec.Struct):
    title: str
    abi: str
    package: Package | None = None  # the Triton or torch that it holds
    uses: list[str] = []  # an environment's layers
    module: str = "triton"
    paired_torch: str | None = None
    pins: list[str] = []  # the Triton that the torch declares


@dataclass(frozen=True)
class Layer:
    folder: Path

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def sites(self) -> list[Path]:
        return sorted(self.folder.glob("lib/*/site-packages"))

    @property
    def manifest(self) -> Manifest | None:
        return files.load(self._manifest_file, Manifest)

    @property
    def last_used(self) -> float:
        return (self._manifest_file if self._manifest_file.exists() else self.folder).stat().st_mtime

    @property
    def _manifest_file(self) -> Path:
        return self.folder / "manifest.json"

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self._lock("use", fcntl.LOCK_SH):
            yield

    def ensure(self, build: Callable[[int], Manifest], stopped: threading.Event) -> None:
        """Build the layer unless it is there, or wait for whoever is building it. The caller holds `in_use`.

        `build` gets the lock's descriptor, so that the processes which it starts hold the lock too.
        """
        while self.manifest is None:
            with suppress(BlockingIOError), self._lock("build", fcntl.LOCK_EX | fcntl.LOCK_NB) as descriptor:
                if self.manifest is None:
                    self._build(build, descriptor)
            if self.manifest is None and stopped.wait(0.05):
                raise InterruptedError("the run was interrupted")
        os.utime(self._manifest_file)

    def remove(self) -> bool:
        """Delete the layer, and return True. Return False if a run is using it."""
        try:
            with self._lock("use", fcntl.LOCK_EX | fcntl.LOCK_NB), self._lock("build", fcntl.LOCK_EX | fcntl.LOCK_NB):
                self._manifest_file.unlink(missing_ok=True)
                shutil.rmtree(self.folder, ignore_errors=True)
        except BlockingIOError:
            return False
        return True

    def _build(self, build: Callable[[int], Manifest], lock: int) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        try:
            self.folder.mkdir(parents=True)
            files.save(self._manifest_file, build(lock))
        except BaseException:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise

    @contextmanager
    def _lock(self, purpose: str, operation: int) -> Iterator[int]:
        """Hold one of the locks. Its file is open for both reading and writing, as NFS needs."""
        folder = self.folder.parent.parent / "locks"
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / f"{self.folder.name}.{purpose}", "a+") as file:
            fcntl.flock(file, operation)
            yield file.fileno()


def layers_in(folder: Path) -> list[Layer]:
    """Return the layers in a folder. Only names that we made count, whatever else is there."""
    return [Layer(path) for path in sorted(folder.glob("*-" + "[0-9a-f]" * 12)) if path.is_dir()]
