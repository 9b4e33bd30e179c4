"""What the measures share: a scratch folder, one set of downloads, and commands that are timed."""

from __future__ import annotations

import functools
import os
import re
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from triton_compat.reports.folder import load
from triton_compat.reports.model import Results

TORCH = "2.13.0"
# No release aborts on the built-in suite there. An abort would end the baseline's pytest early, and flatter it.
ARCH = "sm_80"


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float  # with all its descendants
    peak_megabytes: float  # of the command's own process
    output: str


class Bench:
    def __init__(self, folder: Path, releases: list[str]) -> None:
        self.folder = folder
        self.releases = releases
        self.home = folder / "home"
        self.variables = {"TRITON_COMPAT_HOME": str(self.home), "UV_CACHE_DIR": str(folder / "uv")}

    def download(self, releases: Sequence[str]) -> Path:
        """From here on, both sides install from one folder of wheels, and from nowhere else."""
        wheels = self.folder / "wheels"
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", str(wheels)]
        tools = ["pytest", "numpy<2.4", "packaging", "setuptools"]
        for arguments in ([f"torch=={TORCH}", *tools], *(["--no-deps", f"triton=={version}"] for version in releases)):
            subprocess.run([*pip, *arguments], check=True, capture_output=True)
        self.variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels)}
        return wheels

    def cost(self, *command: object, variables: dict[str, str] | None = None, codes: Sequence[int] = (0,)) -> Cost:
        log = self.folder / "log"
        began, cpu, peak = time.monotonic(), _cpu_of_children(), 0
        environment = os.environ | self.variables | (variables or {})
        with log.open("w") as output:
            process = subprocess.Popen(
                list(map(str, command)), cwd=self.folder, env=environment, stdout=output, stderr=output
            )
            while process.poll() is None:
                if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                    peak = int(found[1])
                time.sleep(0.02)
        if process.returncode not in codes:
            raise SystemExit(f"{command} gave exit code {process.returncode}:\n{log.read_text()[-4000:]}")
        return Cost(time.monotonic() - began, _cpu_of_children() - cpu, peak / 1024, log.read_text())

    def ours(self, *arguments: object, releases: Sequence[str] = (), mode: str = "compile") -> Cost:
        tritons = [f"--triton={version}" for version in releases or self.releases]
        options = ["--torch=system"] if mode == "gpu" else [f"--arch={ARCH}"]
        return self.cost(
            sys.executable, "-m", "triton_compat.cli", "run", f"--mode={mode}", *tritons, *options, *arguments
        )

    @functools.cached_property
    def cold(self) -> Cost:
        """Our first run, with nothing built."""
        self.download(self.releases)
        shutil.rmtree(self.home, ignore_errors=True)
        return self.ours()

    def results(self) -> Results:
        return load(self.folder / "compat-report")


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
