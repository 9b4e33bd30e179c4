"""One function a measure. Each returns the line that is printed."""

from __future__ import annotations

import json
import shutil
import sys
import zipfile
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from benchmarks import page as page_benchmark
from benchmarks.bench import ARCH, TORCH, WITHOUT_INDUCTOR, Bench, plain_pytest, tests_run
from triton_compat.matrix import environments
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.suite import PACKAGE, worker_package
from triton_compat.matrix.targets import target

BASELINE = Path(__file__).parent / "baseline"
TRIVIAL = """
import pytest, torch, triton, triton.language as tl

@triton.jit
def fill(X, N: tl.constexpr):
    tl.store(X + tl.arange(0, N), 2.0)

@pytest.mark.parametrize("number", range({cases}))
def test_fill(number):
    fill[(1,)](torch.empty(64, device="cuda"), N=2 ** (number % 5 + 1))
"""


def cold(bench: Bench) -> str:
    ours = bench.cold
    cells = len(bench.results().results)
    variables = {
        "BASELINE_RELEASES": " ".join(bench.releases),
        "BASELINE_TORCH": TORCH,
        "UV_CACHE_DIR": str(bench.folder / "baseline-uv"),
        "UV_FIND_LINKS": bench.variables["PIP_FIND_LINKS"],
        "UV_OFFLINE": "1",
        "BASELINE_TARGET": json.dumps(asdict(target(ARCH))),
        "PYTHONPATH": f"{worker_package().parent}:{BASELINE}",
    }
    nox = (sys.executable, "-m", "nox", "-f", BASELINE / "noxfile.py", "--envdir", bench.folder / "nox")
    baseline = bench.cost(*nox, "--", *plain_pytest(WITHOUT_INDUCTOR), variables=variables)
    shutil.rmtree(bench.folder / "nox")
    return (
        f"{baseline.seconds / ours.seconds:.1f} times faster than the baseline "
        f"({ours.seconds:.0f} s for {cells} cells; "
        f"{baseline.seconds:.0f} s for {tests_run(baseline.output)} tests)"
    )


def rerun(bench: Bench) -> str:
    """Every test runs again, with the environments and the compiler's cache that the cold run left."""
    first, before = bench.cold, _binaries(bench)
    again = bench.ours("--", "-m", WITHOUT_INDUCTOR)
    return (
        f"{first.seconds / again.seconds:.1f} times faster than our cold run "
        f"({again.seconds:.1f} s against {first.seconds:.1f} s; "
        f"{again.cpu_seconds:.0f} s of CPU time against {first.cpu_seconds:.0f} s; "
        f"{len(_binaries(bench) - before)} binaries were made)"
    )


def edit(bench: Bench) -> str:
    """On a copy of the built-in suite, so that it can be edited."""
    suite = bench.folder / "suite"
    shutil.copytree(PACKAGE / "kernels", suite, ignore=shutil.ignore_patterns("__pycache__"))
    for path in suite.rglob("*.py"):
        path.write_text(path.read_text().replace("triton_compat.kernels", "suite"))
    arguments = (suite, "--", "-m", WITHOUT_INDUCTOR, f"--ignore={suite / 'libraries'}")
    bench.forget_binaries(bench.built(bench.releases[-1:]))
    first = bench.ours(*arguments, releases=bench.releases[-1:])
    before = _binaries(bench)
    source = (suite / "lightning.py").read_text()
    (suite / "lightning.py").write_text(source.replace("tl.program_id(0)", "tl.program_id(0) % 65521", 1))
    again = bench.ours(*arguments, releases=bench.releases[-1:])
    compiled = Counter(path.stem for path in _binaries(bench) - before)
    return (
        f"after an edit to one kernel, these binaries were made: {dict(compiled)}; "
        f"the run was {first.seconds / again.seconds:.1f} times faster than the first ({again.seconds:.0f} s)"
    )


def overhead(bench: Bench) -> str:
    """With every kernel in Triton's cache, what is left beyond the imports is ours, pytest's or the tests' own."""
    built = bench.built(bench.releases)
    bench.forget_binaries(built)
    whole = bench.ours("--", "-m", WITHOUT_INDUCTOR).cpu_seconds
    cached = bench.ours("--", "-m", WITHOUT_INDUCTOR).cpu_seconds
    imports = sum(bench.cost(environment.python, "-c", "import torch, triton").cpu_seconds for environment in built)
    return (
        f"at most {(cached - imports) / whole:.0%} of the CPU time "
        f"({whole:.0f} s in all; {cached:.0f} s without compiling, of which {imports:.0f} s are imports)"
    )


def scale(bench: Bench) -> str:
    costs = []
    for cases in (5, 500, 5000):  # the first builds the environment, and compiles
        (bench.folder / "test_many.py").write_text(TRIVIAL.format(cases=cases))
        costs.append(bench.ours("test_many.py", releases=bench.releases[-1:]))
    _, few, many = costs
    return (
        f"10 times the cases take {many.seconds / few.seconds:.1f} times as long "
        f"({few.seconds:.0f} s and {many.seconds:.0f} s); the parent peaks at {many.peak_megabytes:.0f} MB"
    )


def disk(bench: Bench) -> str:
    """The store, against the same wheels merely unpacked."""
    releases = [column.label for column in environments.plan(Settings(triton=(">=2.0",)), "compile", None).columns]
    own = Bench(bench.folder / "disk", releases)
    wheels = own.download(releases)
    own.built(releases)
    files = {status.st_ino: status.st_size for status in map(Path.lstat, own.home.rglob("*"))}
    unpacked = sum(member.file_size for wheel in wheels.glob("*.whl") for member in zipfile.ZipFile(wheel).infolist())
    shutil.rmtree(own.folder)
    return (
        f"{len(releases)} releases take {sum(files.values()) / unpacked:.2f} times one torch and the Tritons "
        f"({sum(files.values()) / 1e9:.2f} GB and {unpacked / 1e9:.2f} GB)"
    )


def page(bench: Bench) -> str:
    return ", ".join(f"{name} {value:.3g}" for name, value in page_benchmark.measure().items())


def _binaries(bench: Bench) -> set[Path]:
    return set(bench.home.rglob("*.cubin"))
