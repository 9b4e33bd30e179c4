"""What counts as a change to a project, after which an interrupted run starts again."""

import json
import os
import subprocess
import sys

import pytest

from support import write
from triton_compat.matrix.cache import snapshot
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.suite import find_suites
from triton_compat.reports.folder import SIGNATURE

REPORT = {"results.json": "{}", "index.html": "", "summary.md": SIGNATURE.decode(), f"logs/{'0' * 24}.txt": ""}
TESTS = Settings(paths=("tests",))


def take(settings=TESTS):
    return snapshot.take(settings, find_suites(settings))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    write(tmp_path, {"project/pyproject.toml": "", "project/tests/test_a.py": "def test_a(): pass", "far/a.bin": ""})
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.mark.parametrize(
    ("files", "counts"),
    [
        *(({name: "new"}, True) for name in ["tests/test_a.py", "csrc/a.cu", ".env", ".data/a.db", "build/a.so"]),
        *(({name: "new"}, True) for name in ["sizes.log", "a.out", "bench/results.json", "caf\udce9.txt"]),
        (REPORT | {"logs/sizes.txt": ""}, True),
        (REPORT, False),
        ({f"earlier/{name}": text for name, text in REPORT.items()}, False),
        (dict.fromkeys(["slurm-1_2.out", ".git/index", "tests/__pycache__/a.pyc", "a.egg-info/PKG-INFO"], ""), False),
        ({"venv/pyvenv.cfg": "", "venv/lib/a.py": ""}, False),
    ],
)
def test_which_files_count(project, files, counts):
    before = take()
    write(project, files)
    assert bool(snapshot.difference(before, take())) == counts


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        (TESTS, False),
        (Settings(paths=("../far/test_lone.py",)), True),
        (Settings(scripts=(("../far/test_lone.py",),)), True),
        (Settings(scripts=(("tests/test_a.py", "--data", "../far/a.bin"),)), True),
        (Settings(paths=("tests",), pytest_args=("--data=b.bin,../far",)), True),
        (Settings(paths=("tests",), env=((("DATA", "../far"),),)), True),
        (Settings(paths=("tests",), extras=("../far",)), True),
    ],
)
def test_a_file_outside_the_project_counts_if_the_command_leads_to_it(tmp_path, settings, counts):
    write(tmp_path, {"far/test_lone.py": "def test_a(): pass", **({"far/setup.py": ""} if settings.extras else {})})
    before = take(settings)
    write(tmp_path, {"far/a.bin": "new"})
    assert snapshot.difference(before, take(settings)) == (f"{tmp_path}/far/a.bin has changed" if counts else None)


@pytest.mark.parametrize(("name", "value"), [("PYTHONPATH", "../far"), ("WEIGHTS", "../far/a.bin")])
def test_a_variable_counts_and_so_does_the_file_that_it_names(tmp_path, monkeypatch, name, value):
    before = take()
    monkeypatch.setenv("SSH_TTY", "another terminal")
    assert snapshot.difference(before, take()) is None
    monkeypatch.setenv("SIZE", "3")
    assert snapshot.difference(before, take()) == "the variable SIZE has changed"
    monkeypatch.setenv(name, value)
    before = take()
    write(tmp_path, {"far/a.bin": "new"})
    assert snapshot.difference(before, take()) == f"{tmp_path}/far/a.bin has changed"


def test_links_are_followed_once(project, tmp_path):
    (project / "data").symlink_to("../far")
    (tmp_path / "far" / "back").symlink_to("../project")
    before = take()
    assert snapshot.difference(before, take()) is None
    write(tmp_path, {"far/a.bin": "new"})
    assert snapshot.difference(before, take()) == f"{project}/data/a.bin has changed"


def test_an_edit_that_was_undone_counts(project):
    file = project / "pyproject.toml"
    os.utime(file, (0, 0))
    before = take()
    for text in ("# what a test may have seen", ""):
        file.write_text(text)
    assert snapshot.difference(before, take()) == f"{file} has changed"


def test_the_runs_own_output_does_not_count(project):
    script = (
        "import json, test_snapshot; print('printed'); open('../taken', 'w').write(json.dumps(test_snapshot.take()))"
    )
    with open(project / "run.log", "w") as log:
        variables = os.environ | {"PYTHONPATH": os.path.dirname(__file__)}
        subprocess.run([sys.executable, "-c", script], stdout=log, env=variables, check=True)
    name = str(project / "run.log")
    taken = json.loads((project.parent / "taken").read_text())
    assert snapshot.difference({name: taken[name]}, {name: take()[name]}) is None


def test_a_project_that_is_too_large_is_never_unchanged(monkeypatch):
    monkeypatch.setattr(snapshot, "MOST_FILES", 1)
    assert "too many to check" in snapshot.difference(take(), take())
