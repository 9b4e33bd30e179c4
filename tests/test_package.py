"""The wheel does the main job from any folder, with nothing of the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from support import ROOT
from triton_compat.reports.folder import load

FOLDERS = ["cli", "core", "harness", "kernels", "matrix", "reports"]


def call(*command, cwd=None):
    process = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """`build` makes the wheel from the sdist, so this checks both."""
    dist = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--installer", "uv", "--outdir", dist, source)
    return next(dist.glob("*.whl"))


def install(requirement, folder):
    call(sys.executable, "-m", "uv", "venv", "--python", sys.executable, folder)
    call(sys.executable, "-m", "uv", "pip", "install", "--python", folder, requirement)
    return folder / "bin" / "triton-compat"


def test_the_wheel_holds_every_file_under_one_name(source, wheel):
    files = {path.relative_to(source) for name in FOLDERS for path in (source / name).rglob("*") if path.is_file()}
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {f"triton_compat/{file}" for file in files}


def test_the_installed_command_runs_the_built_in_suite(wheel, tmp_path):
    command = install(wheel, tmp_path / "venv")
    assert not [*tmp_path.glob("venv/lib/*/site-packages/torch"), *tmp_path.glob("venv/lib/*/site-packages/triton")]
    call(command, "run", "--triton", "3.6.0", "--mode", "compile", "--", "-k", "ring and eager", cwd=tmp_path)
    (result,) = load(tmp_path / "compat-report").results
    assert (result.case.partition("[")[0], result.verdict) == ("kernels/test_ring.py::test_eager", "compiled")
    assert "test_ring.py" in (tmp_path / "compat-report" / "index.html").read_text()


def test_a_git_url_installs_and_help_imports_nothing_heavy(source, tmp_path):
    repository = shutil.copytree(source, tmp_path / "repository", ignore=shutil.ignore_patterns("*.egg-info"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        call("git", *arguments, cwd=repository)
    command = install(f"git+file://{repository}", tmp_path / "venv")
    python = command.with_name("python")
    process = subprocess.run(
        [python, "-X", "importtime", command, "--help"], capture_output=True, text=True, check=True
    )
    assert "bisect" in process.stdout
    assert not {"numpy", "rich", "jinja2"} & {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
