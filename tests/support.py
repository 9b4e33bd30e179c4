"""These helpers make real runs of the product. The runs share one store, so each environment is built once."""

import atexit
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from triton_compat.matrix import environments
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.suite import worker_package
from triton_compat.reports.folder import load

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "tests" / "samples"
COMMAND = [sys.executable, "-m", "triton_compat.cli"]
# The Triton that gpu tests use, over the torch that the machine has.
GPU_TRITON = os.environ.get("TRITON_COMPAT_TEST_TRITON", "3.6.0")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def compat(*args, cwd=None, env=None):
    # A test's id may look like a secret, whose words would then be hidden in the output.
    variables = os.environ | {"COLUMNS": "200", "PYTEST_CURRENT_TEST": ""} | (env or {})
    command = [*COMMAND, *map(str, args)]
    return subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=1500, check=False)


@dataclass
class Observed:
    folder: Path
    process: subprocess.CompletedProcess

    @functools.cached_property
    def results(self):
        assert (self.folder / "results.json").exists(), self.process.stdout + self.process.stderr
        return load(self.folder)

    def cell(self, name, triton=None, target=None):
        """Return the one result whose node id ends with `name`."""
        versions = {environment.id: environment.triton for environment in self.results.environments}
        found = [
            result
            for result in self.results.results
            if (result.case == name or result.case.endswith((f"::{name}", f"/{name}")))
            and triton in (None, versions[result.environment])
            and target in (None, result.target)
        ]
        assert len(found) == 1, (name, [result.cell for result in self.results.results], self.process.stderr)
        return found[0]


def observe(tmp_path, source, triton=None, mode="compile", arch=("sm_90",), args=(), env=None):
    """Run tests, given as their text or as a path. With None, run the built-in suite."""
    if isinstance(source, str):
        text, source = textwrap.dedent(source), tmp_path / "test_sample.py"
        if not source.exists() or source.read_text() != text:
            source.write_text(text)
    words = ["run", *([source] if source else []), "--mode", mode, "--out", tmp_path / "report"]
    for version in triton or [GPU_TRITON if mode == "gpu" else "3.6.0"]:
        words += ["--triton", version]
    if mode == "gpu":
        words += ["--torch", "system"]
    else:
        words += [word for name in arch for word in ("--arch", name)]
    if source and source.is_relative_to(SAMPLES):  # keep this project's own pytest settings out of it
        folder = source if source.is_dir() else source.parent
        if not any((folder / name).exists() for name in ("pytest.ini", "pyproject.toml")):
            alone = ["-c", os.devnull, f"--rootdir={folder}", f"--confcutdir={folder}"]
            args = [*args, *([] if "--" in args else ["--"]), *alone]
    return Observed(tmp_path / "report", compat(*words, *args, cwd=tmp_path, env=env))


@functools.cache
def python_with(triton):
    """Return a Python like a user's own, which has torch and that Triton, and neither pytest nor triton-compat."""
    (column,) = environments.plan(Settings(triton=(triton,)), "interpret", None).columns
    with environments.Store(environments.home()).provide(column) as built:
        sites = subprocess.check_output([built.python, "-c", "import sys; print(*sys.path)"], text=True).split()
    folder = Path(tempfile.mkdtemp(prefix="user-"))
    atexit.register(shutil.rmtree, folder)
    subprocess.run([built.python, "-m", "venv", "--without-pip", folder], check=True)
    (own,) = folder.glob("lib/*/site-packages")
    for entry in (entry for site in sites if "/layers/" in site for entry in Path(site).iterdir()):
        if "pytest" not in entry.name and not (own / entry.name).exists():
            (own / entry.name).symlink_to(entry)
    return folder / "bin" / "python"


def inside(triton, *python_args, cwd=None, env=None):
    """Run Python in that release's compile-mode environment, with `harness` and `kernels` on its path."""
    (column,) = environments.plan(Settings(triton=(triton,)), "compile", None).columns
    with environments.Store(environments.home()).provide(column) as built:
        variables = {"PYTHONPATH": str(worker_package().parent), "TRITON_CACHE_DIR": str(built.triton_cache)}
        return subprocess.run(
            [built.python, *map(str, python_args)],
            cwd=cwd,
            env=os.environ | variables | (env or {}),
            capture_output=True,
            text=True,
            timeout=1500,
            check=False,
        )
