"""The measures that need a GPU. They use the machine's own torch, beside which pytest-xdist must be installed."""

from __future__ import annotations

import functools
import os
import tempfile
from collections import Counter

from benchmarks.bench import Bench, Cost, plain_pytest, tests_run
from triton_compat.matrix.environments import Built
from triton_compat.matrix.suite import worker_package


def against_xdist(bench: Bench) -> str:
    """On the first release, and on all. The baseline runs them in turn, with the `-n` that was best on the first."""
    built = _prepared(bench)
    cores = len(os.sched_getaffinity(0))
    counts = sorted({max(1, cores * quarters // 4) for quarters in (2, 3, 4, 6)})
    tried = {workers: _xdist(bench, built[0], workers) for workers in counts}
    best = min(tried, key=lambda workers: tried[workers].seconds)
    theirs = [tried[best], *(_xdist(bench, environment, best) for environment in built[1:])]
    lines = [", ".join(f"-n {workers} takes {cost.seconds:.1f} s" for workers, cost in tried.items())]
    for count in sorted({1, len(built)}):
        ours = _cold(bench, count, "--matrix=full")
        verdicts = dict(Counter(result.verdict for result in bench.results().results))
        baseline, tests = (
            sum(cost.seconds for cost in theirs[:count]),
            sum(tests_run(cost.output) for cost in theirs[:count]),
        )
        lines.append(
            f"{baseline / ours.seconds:.2f} times as fast on {count} of the releases "
            f"({ours.seconds:.1f} s for {verdicts}; {baseline:.1f} s for {tests} tests)"
        )
    return "; ".join(lines)


def checks(bench: Bench) -> str:
    """What the comparison of launches adds to the default cases. Each way goes first once."""
    seconds, sizes = {False: 0.0, True: 0.0}, {}
    for on in (False, True, True, False):
        seconds[on] += _cold(bench, len(bench.releases), f"--{'' if on else 'no-'}compare-launches").seconds / 2
        sizes[on] = sum(path.stat().st_size for path in (bench.folder / "compat-report").rglob("*") if path.is_file())
    added = (sizes[True] - sizes[False]) / len(bench.results().results) / 1000
    times = f"{seconds[False]:.1f} s and {seconds[True]:.1f} s"
    return f"{seconds[True] / seconds[False] - 1:+.0%} in time ({times}), {added:.1f} kB a cell"


@functools.cache
def _prepared(bench: Bench) -> list[Built]:
    """After one run that is not timed. Else the first side would pay for Python's bytecode and for a cold disk."""
    bench.variables["PYTHONDONTWRITEBYTECODE"] = ""  # many containers set it, and our workers ignore it
    bench.ours("kernels/test_ring.py", mode="gpu")
    return bench.built(bench.releases, "gpu")


def _cold(bench: Bench, releases: int, *options: str) -> Cost:
    bench.forget_binaries(_prepared(bench))
    with tempfile.TemporaryDirectory() as empty:
        bench.variables["CUDA_CACHE_PATH"] = empty
        return bench.ours(*options, releases=bench.releases[:releases], mode="gpu")


def _xdist(bench: Bench, environment: Built, workers: int) -> Cost:
    with tempfile.TemporaryDirectory() as empty:
        caches = dict.fromkeys(("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH"), empty)
        command = (environment.python, "-m", "pytest", *plain_pytest(""), "-n", workers)
        return bench.cost(*command, variables={"PYTHONPATH": str(worker_package().parent), **caches}, codes=(0, 1))
