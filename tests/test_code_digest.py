"""`Run.code` is the same wherever the same code is tested, and only there."""

import pytest

from support import write
from triton_compat.matrix.execution import code
from triton_compat.matrix.project import REPRODUCER_MARK
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.suite import find_suites

CODE = {"tests/test_a.py": "def test_a(): pass\n", "kernel.py": "a = 1\n", "src/mine/build/__init__.py": ""}
LAYOUTS = [{"pyproject.toml": ""}, {"pytest.ini": ""}, {"tests/pytest.ini": ""}, {}]
LEFT_BY_RUNS = {
    **dict.fromkeys(["compat-report/results.json", "run.log", "weights.pt", ".git/HEAD", "dump/a.ttir"], "left"),
    **dict.fromkeys(["build/lib/a.py", "torchinductor_me/a.py", "src/mine/_version.py", "store/a.py"], "left"),
    "venv/pyvenv.cfg": "",
    "venv/a.py": "",
    "repro.py": f"# {REPRODUCER_MARK}",
}


@pytest.fixture
def digest(monkeypatch):
    def of(folder, **more):
        monkeypatch.chdir(folder)
        monkeypatch.setenv("TRITON_COMPAT_HOME", str(folder / "store"))
        settings = Settings(**{"paths": ("tests",), **more})
        return code.digest(settings, find_suites(settings))

    return of


@pytest.mark.parametrize("marks", LAYOUTS)
def test_it_is_the_same_in_any_checkout_and_after_any_run(tmp_path, digest, marks):
    here = write(tmp_path / "here", CODE | marks)
    write(tmp_path, {"far/pyproject.toml": ""})
    there = write(tmp_path / "far" / "th\udce9re", CODE | marks | LEFT_BY_RUNS)
    (there / "kernel.py").write_bytes(b"a = 1\r\n")
    assert digest(here) == digest(there) == digest(there, paths=("tests/test_a.py::test_a",))


@pytest.mark.parametrize("marks", LAYOUTS)
def test_it_changes_with_the_code(tmp_path, digest, marks):
    project = write(tmp_path / "project", CODE | marks)
    write(tmp_path, {"shared/linked.py": ""})
    (project / "shared").symlink_to("../shared")
    seen = [digest(project)]
    for name in [*CODE, *marks, "csrc/a.cu", "src/mine/build/h100.json", "shared/linked.py", "caf\udce9.py"]:
        seen.append(digest(write(project, {name: "def test_b(): pass\n"})))
    (project / "kernel.py").rename(project / "renamed.py")
    seen.append(digest(project))
    assert len(set(seen)) == len(seen)


def test_it_takes_in_a_project_that_is_installed_beside_the_tests(tmp_path, digest):
    project = write(tmp_path / "project", CODE)
    write(tmp_path, {"lib/setup.py": ""})
    before = digest(project, extras=("../lib",))
    write(tmp_path, {"lib/kernel.py": ""})
    assert digest(project, extras=("../lib",)) != before


def test_the_built_in_suite_is_known_by_its_kernels(tmp_path, digest, monkeypatch):
    before = digest(tmp_path, paths=())
    assert digest(write(tmp_path, CODE), paths=()) == before
    monkeypatch.setattr(code, "PACKAGE", write(tmp_path / "other", {"kernels/flash.py": ""}))
    assert digest(tmp_path, paths=()) != before
