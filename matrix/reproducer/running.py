"""Runs a reproducer as its reader would, and keeps what it left behind.

A server cannot do this: the file must be seen to fail in a plain Python, with an empty cache and none of our hooks.
"""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from triton_compat.core.causes import Evidence, diagnose
from triton_compat.core.model import Failure, Verdict
from triton_compat.matrix.environments import Built

_MLIR = re.compile(r"^(?:#\w+ = [^\n]*\n)*module\b.*?mlir_reproducer.*?^#-}", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class ScriptRun:
    status: int | None  # None: it did not finish in time
    chain: list[tuple[str, str]]
    stderr: str
    launched: bool  # on a GPU, without an error
    mlir: str | None  # what Triton's passes printed as they failed, for `triton-opt`

    def failure(self, verdict: Verdict, stage: str, kernel: str | None) -> Failure | None:
        """Diagnose the run. A reproducer announces no stages, so the verdict, stage and kernel are taken as given."""
        if self.status == 0:
            return None
        if self.status is None:
            return diagnose(Evidence("timeout", stage, kernel=kernel))
        if not self.chain:
            return diagnose(Evidence("crash", stage, (), self.stderr, self.status, kernel=kernel))
        raised: Verdict = "compile-error" if verdict in ("crash", "timeout", "wrong", "flaky") else verdict
        return diagnose(Evidence(raised, stage, self.chain, self.stderr, kernel=kernel))


def run_script(
    script: str, built: Built, *, gpu: str | None, timeout: float, beside: Mapping[str, bytes] = {}
) -> ScriptRun:
    """Run the script on the GPU with the index `gpu`. `beside` has its data files, by their suffixes.

    Neither the working directory nor PYTHONPATH lends the script a module.
    """
    with tempfile.TemporaryDirectory(prefix="triton-compat-") as name:
        folder = Path(name)
        path, report, cache = folder / "reproducer.py", folder / "raised.json", folder / "cache"
        path.write_text(script, encoding="utf-8")
        for suffix, data in beside.items():
            path.with_suffix(suffix).write_bytes(data)
        variables = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "TRITON_INTERPRET")}
        variables |= {**built.variables, "TRITON_CACHE_DIR": str(cache), "CUDA_VISIBLE_DEVICES": gpu or ""}
        command = [built.python, Path(__file__).with_name("catch.py"), path, report]
        try:
            process = subprocess.run(
                command, cwd=folder, env=variables, capture_output=True, text=True, errors="replace", timeout=timeout
            )
            status, stdout, stderr = process.returncode, process.stdout, process.stderr
        except subprocess.TimeoutExpired:
            status, stdout, stderr = None, "", ""
        chain = [(kind, text) for kind, text in json.loads(report.read_bytes())] if report.exists() else []
        mlir = _MLIR.search(stderr)
        return ScriptRun(status, chain, stderr, "launched without an error" in stdout, mlir[0] if mlir else None)
