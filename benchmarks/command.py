"""What `check` adds to a program, on a GPU. The Python on PATH must have torch, Triton and transformers."""

from __future__ import annotations

import re
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.bench import Bench, Cost

LLAMA = Path(__file__).with_name("train_llama.py")
STEPS = 3
# Nothing but launches of a tiny kernel, with a scalar that changes: the worst case for the cost of watching.
TINY = """
import time, torch, triton, triton.language as tl

@triton.jit
def add(X, Y, n, step, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(Y + at, tl.load(X + at, mask=at < n) + step, mask=at < n)

x, y = torch.randn(2, 100, device="cuda")
for number in range(8):
    start = time.perf_counter()
    for step in range(10_000):
        add[(1,)](x, y, 100, step, BLOCK=128)
    print(f"step {number}: {(time.perf_counter() - start) / 10_000:.9f} s")
"""


def against_the_plain_program(bench: Bench) -> str:
    """After one run that is not timed, which builds the environments and Python's bytecode."""
    bench.variables["PYTHONDONTWRITEBYTECODE"] = ""
    _cold(bench, LLAMA, 1, checked=True)
    plain, short = (_cold(bench, LLAMA, STEPS, checked=checked) for checked in (False, True))
    judged = bench.judged()
    plain_long, long = (_cold(bench, LLAMA, 10 * STEPS, checked=checked) for checked in (False, True))
    return (
        f"{short.seconds / plain.seconds:.2f} times as long ({short.seconds:.1f} s against {plain.seconds:.1f} s), "
        f"{judged}; a later step takes {_step(long) / _step(plain_long):.3f} times as long; at 10 times the steps it "
        f"adds {long.seconds - plain_long.seconds:.1f} s in place of {short.seconds - plain.seconds:.1f} s, with "
        f"{long.peak_megabytes / short.peak_megabytes:.2f} times the memory"
    )


def known_launch(bench: Bench) -> str:
    (tiny := bench.folder / "tiny.py").write_text(TINY)
    bare, watched = (_step(_cold(bench, tiny, 0, checked=checked)) * 1e6 for checked in (False, True))
    return f"{watched / bare:.1f} times as long ({watched:.1f} us against {bare:.1f} us)"


def _cold(bench: Bench, program: Path, steps: int, *, checked: bool) -> Cost:
    for cache in bench.home.glob("environments/*/triton-cache"):
        shutil.rmtree(cache)
    check = [sys.executable, "-m", "triton_compat.cli", "check", *(f"--triton={each}" for each in bench.releases), "--"]
    with tempfile.TemporaryDirectory() as empty:
        caches = dict.fromkeys(("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH"), empty)
        return bench.cost(*(check if checked else []), "python", program, steps, variables=caches)


def _step(cost: Cost) -> float:
    """Without the first, which compiles."""
    return statistics.median(map(float, re.findall(r"^step \d+:.* ([\d.]+) s$", cost.output, re.MULTILINE)[1:]))
