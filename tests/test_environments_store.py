"""Real installs of tiny packages."""

import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from small_world import ask, small_triton, world_fixture  # noqa: F401
from wheels import write_wheel

from support import COMMAND, compat
from triton_compat.core.errors import UsageError
from triton_compat.matrix.environments import BuildError, Store, describe, home

TRITONS = "[name for name in have if 'triton' in name]"
BACKEND = """
import shutil
def build_editable(directory, config_settings=None, metadata_directory=None):
    return shutil.copy("mine-1.0-py3-none-any.whl", directory).rpartition("/")[2]
"""


def make_project(folder, requires, build_requires=()):
    (folder / "src").mkdir(parents=True, exist_ok=True)
    (folder / "src" / "mine.py").write_text("VALUE = 1\n")
    (folder / "backend.py").write_text(BACKEND)
    write_wheel(folder, "mine", "1.0", {"mine.pth": str(folder / "src")}, requires)
    system = f"[build-system]\nrequires = {list(build_requires)}\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    (folder / "pyproject.toml").write_text(f"{system}# {requires}\n")
    return folder


def test_tritons_share_one_torch_and_one_set_of_extras(world):
    world.index.add("library", "1.0", requires=["triton==3.3.0", "torch==2.7.0", "helper[fast]"])
    world.index.add("helper", "1.0", requires=["pytorch-triton", "numpy", "rival; extra == 'fast'"])
    world.index.add("rival", "1.0", small_triton("rival"))
    old, new = world.build("--triton", "2.0.0,3.7.1", "--with", "library", "--with", "torch==2.7.0")

    assert ask(old, f"m('triton').__version__, m('torch').__version__, {TRITONS}") == "2.0.0 2.13.0 ['triton 2.0.0']"
    assert ask(new, "m('triton').__version__, m('helper').__version__, m('numpy').__version__") == "3.7.1 1.0 2.3.5"
    assert [name.partition("-")[0] for name in world.layers()] == ["torch", "triton", "triton", "with"]
    assert len(world.index.downloads("triton")) == 2
    assert (old.record.declared, new.record.declared, new.record.paired_torch) == (False, True, "2.13.0")
    assert (new.record.column, new.record.series, new.record.extras) == (
        "3.7.1, with library",
        "with library",
        ["library"],
    )


def test_what_is_built_needs_no_network_and_no_process(world, monkeypatch):
    words = ["--triton", "2.1.0", "--torch", "paired", "--torch", "2.13.0", "--env", "A=1"]
    paired, crossed = first = world.build(*words)
    assert ask(paired, "*(m(name).__version__ for name in ['torch', 'numpy', 'setuptools'])") == "2.1.2 1.26.4 69.0"
    assert (paired.record.declared, crossed.record.declared, crossed.record.paired_torch) == (True, False, "2.1.2")
    assert crossed.variables == {"A": "1"}
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", None)
        patch.setattr(socket, "socket", None)
        assert world.build(*words) == first
        assert world.build(*paired.record.options) == [paired]
        assert {row[-1] for row in describe(world.plan(*words), Store(home()))} == {"exists"}

    world.index.close()
    assert world.build("--triton", "2.1.0")[0].record.torch == "2.13.0"
    assert world.failure("--triton", "3.9.0").triton == "3.9.0"


def test_a_nightly_index_supplies_one_package_and_keeps_its_password(world):
    feed = world.serve("feed", login="me:hunter%402")
    feed.add("triton", "3.8.0+gitaaaa", small_triton("tonight"), ["needed"], uploaded="2026-05-02T00:00:00Z")
    feed.add("needed", "99.0")
    world.index.add("needed", "1.0")
    words = ["--triton", "nightly", "--nightly-index", feed.url]
    (built,) = world.build(*words)
    assert ask(built, "m('triton').__version__, m('needed').__version__") == "tonight 1.0"
    assert (built.record.kind, built.record.triton, built.record.declared) == ("nightly", "3.8.0+gitaaaa", False)

    feed.add("triton", "3.8.0+gitbbbb", uploaded="2026-05-03T00:00:00Z").write_bytes(b"cut short")
    broken = world.failure(*words)
    feed.login = "me:another"
    refused = world.failure(*words)
    assert ("gitbbbb" in broken.error or "triton" in broken.error, "HTTP 401" in refused.error) == (True, True)
    saved = [file.read_text() for file in home().rglob("*.json")]
    assert "hunter" not in repr([broken.error, refused.error, saved, world.plan(*words)])


def test_an_index_with_a_login_and_an_extra_index(world):
    private = world.serve("private", login="token")
    private.login = "token:"
    private.add("triton", "3.10.0", small_triton("private"))
    world.set(PIP_EXTRA_INDEX_URL=private.url)
    assert ask(world.build("--triton", "latest")[0], "m('triton').__version__") == "private"


def test_the_project_is_linked_and_rebuilt_when_its_packaging_changes(world):
    for name in ("first", "second"):
        world.index.add(name, "1.0")
    project = make_project(world.folder / "project", ["triton>=99", "first; extra == 'test'"])
    words = ["--triton", "3.9.0", "--with", "./project[test]"]
    (built,) = world.build(*words)
    (project / "src" / "mine.py").write_text("VALUE = 22\n")
    assert ask(built, "m('mine').VALUE, m('first').__version__") == "22 1.0"
    assert world.build(*words) == [built]
    make_project(project, ["second"])
    (rebuilt,) = world.build(*words)
    assert ask(rebuilt, "m('second').__version__") == "1.0"
    assert (rebuilt.record.id, rebuilt.fingerprint != built.fingerprint) == (built.record.id, True)


def test_a_project_folder_may_end_in_brackets(world, monkeypatch):
    monkeypatch.chdir(make_project(world.folder / "my prój [x]", []))
    (built,) = world.build("--triton", "3.9.0", "--with", ".")
    assert ask(built, "m('mine').VALUE") == "1"


def test_a_failed_build_leads_with_its_exception(world):
    project = make_project(world.folder / "project", [])
    (project / "backend.py").write_text("print('noise\\n' * 30)\nraise ValueError('planted')")
    assert world.failure("--triton", "3.9.0", "--with", "./project").error.startswith("ValueError: planted\n")


def test_a_package_steps_back_to_a_version_that_fits(world):
    world.index.add("science", "1.0", requires=["numpy>=1.20"])
    world.index.add("science", "2.0", requires=["numpy>=2"])
    words = ["--triton", "2.1.0", "--torch", "paired", "--with"]
    assert ask(world.build(*words, "science")[0], "m('science').__version__, m('numpy').__version__") == "1.0 1.26.4"
    conflict = world.failure(*words, "science==2.0").error.splitlines()[0]
    assert "depends on numpy>=2 and you require numpy<2" in conflict


def test_a_package_below_gains_its_extras_or_is_replaced_and_stays_whole(world):
    world.index.add("sympy", "1.1", requires=["mpmath", "plots; extra == 'plot'"])
    world.index.add("plots", "1.0")
    fork = write_wheel(world.folder / "dist", "mpmath", "1.0", {"mpmath.py": "__version__ = 'fork'"})
    (built,) = world.build("--triton", "3.9.0", "--with", "sympy[plot]", "--with", fork, "--with", "numpy<2")
    assert ask(built, "*(m(name).__version__ for name in ['plots', 'mpmath', 'numpy'])") == "1.0 fork 1.26.4"
    added = sorted(folder.name.partition("-")[0] for folder in home().glob("layers/with-*/lib/*/*/*.dist-info"))
    assert added == ["mpmath", "numpy", "plots"]
    (plain,) = world.build("--triton", "3.9.0")
    assert ask(plain, "m('mpmath').__version__, m('numpy').__version__") == "1.0 2.3.5"


def test_pips_restrictions_are_kept_or_named(world, caplog):
    project = make_project(world.folder / "mine-1.0", [])
    archive = shutil.make_archive(world.folder / "links" / "mine-1.0", "gztar", world.folder, project.name)
    world.set(PIP_FIND_LINKS=os.path.dirname(archive), PIP_ONLY_BINARY=":all:", PIP_REQUIRE_HASHES=1)
    assert "no usable wheels" in world.failure("--triton", "3.9.0", "--with", "mine").error
    assert "require-hashes is not applied" in caplog.text


def test_verbose_says_what_is_installed_and_how(world):
    world.set(PIP_INDEX_URL=world.index.url.replace("//", "//me:hunter2@"))
    (world.folder / "test_a.py").touch()
    log = compat("run", "test_a.py", "--triton", "3.9.0", "--mode", "compile", "-v").stderr
    assert re.search(r"^\$ \S*uv pip install .* --no-deps .*triton===3\.9\.0$", log, re.MULTILINE), log
    assert re.search(r"^Installed in torch-2\.13\.0\S*: .*numpy==2\.3\.5", log, re.MULTILINE), log
    assert "hunter2" not in log


def test_the_interpreter_keeps_a_numpy_that_it_can_use(world):
    world.index.add("triton", "3.1.0", small_triton("3.1.0"))
    built = world.build("--triton", "3.1.0,3.3.1,3.7.1", "--with", "numpy>=2.4", mode="interpret")
    assert [ask(each, "m('numpy').__version__") for each in built] == ["1.26.4", "2.3.5", "2.4.0"]
    assert world.build("--triton", "3.3.1", mode="interpret") == world.build("--triton", "3.3.1")


def test_a_rebuilt_wheel_is_another_environment_of_the_same_column(world):
    wheel = write_wheel(world.folder / "my dist", "triton", "3.9.0", small_triton("before"))
    (before,) = world.build("--triton", wheel)
    write_wheel(wheel.parent, "triton", "3.9.0", small_triton("after"))
    (after,) = world.build("--triton", wheel)
    assert (ask(after, "m('triton').__version__"), after.record.column) == ("after", before.record.column)
    assert before.record.id != after.record.id
    assert "is not a Triton" in world.failure("--triton", "sympy==1.0").error
    url = f"{world.index.url.removesuffix('simple/')}files/triton-3.3.0-py3-none-any.whl"
    assert world.build("--triton", url)[0].record.column == "3.3.0 (wheel)"


def test_the_systems_torch_on_an_offline_box(world):
    system = world.folder / "system"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", system], check=True)
    site = next(system.glob("lib/*/site-packages"))
    for wheel in ("torch-2.7.1", "triton-3.3.1", "numpy-2.4.0", "pytest-9.0", "packaging-25.0", "setuptools-80.0"):
        subprocess.run([sys.executable, "-m", "zipfile", "-e", f"index/{wheel}-py3-none-any.whl", site], check=True)
    write_wheel(world.folder / "links", "pytorch-triton", "3.9.0+git0", small_triton("other"))
    world.set(PIP_NO_INDEX=1, PIP_FIND_LINKS="links", PATH=f"{os.environ['PATH']}:{system}/bin")
    before, project = sorted(site.iterdir()), make_project(world.folder / "project", ["torch"], ["setuptools"])

    words = ["--triton", "3.3.1", "--triton", "pytorch-triton==3.9.0+git0", "--python", system / "bin" / "python"]
    own, other = world.build(*words, "--torch", "system", "--with", project, mode="gpu")
    assert ask(own, f"m('torch').__version__, {TRITONS}, m('mine').VALUE") == "2.7.1 ['triton 3.3.1'] 1"
    assert ask(other, f"m('triton').__version__, {TRITONS}") == "other ['pytorch-triton 3.9.0+git0']"
    assert (own.record.declared, other.record.declared) == (True, False)
    assert [column.record().triton for column in world.plan(*words[-2:], mode="gpu").columns] == ["3.3.1"]
    assert compat("envs", "prune").returncode == 0
    assert (world.index.requests, world.layers(), sorted(site.iterdir())) == ([], [], before)

    (site / "torch-2.7.1.dist-info").rename(site / "gone")
    with pytest.raises(UsageError, match="there is no torch in"):
        world.plan(*words, "--torch", "system")


def test_a_torch_that_does_not_import_is_tried_once(world):
    world.index.add("torch", "2.13.0", {"torch/__init__.py": "raise OSError('libcudnn.so.9 is missing')"})
    store, plan = Store(home()), world.plan("--triton", "3.3.0,3.3.1")
    for column in plan.columns:
        world.index.requests.clear()
        with pytest.raises(BuildError, match=r"libcudnn\.so\.9 is missing"), store.provide(column):
            pass
    assert (world.index.downloads("torch"), world.layers("torch")) == (set(), [])


def test_a_build_that_meets_a_full_disk_is_not_reused(world):
    world.index.add("triton", "3.9.0", {**small_triton("whole"), "triton/large": "x" * 2**21})
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    script = "import small_world as s, triton_compat.matrix.environments as e\n"
    script += "with e.Store(e.home()).provide(e.plan(s.settings('--triton=3.9.0'), 'compile', None).columns[0]): pass"
    process = subprocess.run(
        [sys.executable, "-c", script],
        env={**os.environ, "PYTHONPATH": os.path.dirname(__file__)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limit[1])),
        capture_output=True,
        check=False,
    )
    assert (b"BuildError" in process.stderr, world.layers("triton")) == (True, [])
    assert ask(world.build("--triton", "3.9.0")[0], "m('triton').__version__") == "whole"


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_installer_and_nothing_half_built(world, ending):
    downloading, may_go_on = threading.Event(), threading.Event()
    world.index.before_download = lambda name: name.startswith("triton") and (downloading.set(), may_go_on.wait())
    (world.folder / "test_a.py").touch()
    with subprocess.Popen([*COMMAND, "run", "test_a.py", "--triton", "3.9.0", "--mode", "compile"]) as run:
        try:
            assert downloading.wait(120)
            run.send_signal(ending)
            run.wait(120)
            world.index.before_download = lambda name: None
            assert describe(world.plan("--triton", "3.9.0"), Store(home()))[0][-1] == "will be built"
            # An installer that lived on would still hold the layer's lock.
            assert ask(world.build("--triton", "3.9.0")[0], "m('triton').__version__") == "3.9.0"
        finally:
            may_go_on.set()
            run.kill()


def test_runs_at_once_share_the_store_and_prune_spares_them(world):
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: world.build("--triton", "3.3.0,3.3.1"), range(3)))
    assert runs[0] == runs[1] == runs[2]
    listed = compat("envs", "list").stdout
    assert ("triton 3.3.0; torch 2.13.0" in listed, "2 environments" in listed) == (True, True)
    assert "Removed 0 environments" in compat("envs", "prune", "--older-than", "1").stdout

    (foreign := home() / "layers" / "notes").mkdir()
    with Store(home()).provide(world.plan("--triton", "3.3.1").columns[0]) as built:
        pruned = compat("envs", "prune").stdout
        assert ("Removed 1 environment," in pruned, "Kept 1 environment" in pruned) == (True, True)
        assert ask(built, "m('triton').__version__, m('torch').__version__") == "3.3.1 2.13.0"
    compat("envs", "prune")
    assert world.layers() == [foreign.name]
