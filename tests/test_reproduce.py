"""`triton-compat reproduce`, on real failures of kernels that are spread over modules."""

import ast
import re
import shutil

import msgspec
import pytest

from support import SAMPLES, compat, inside, observe
from triton_compat.core.errors import UsageError
from triton_compat.core.model import Environment, Failure, Result, Results
from triton_compat.matrix.reproducer import bug_report, destination
from triton_compat.matrix.reproducer.subject import Subject

SAME = "the file shows the same failure"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    sample = SAMPLES / "reproduce" / "test_tangled.py"
    return observe(tmp_path_factory.mktemp("tangled"), sample, triton=["2.1.0", "3.6.0"], arch=["sm_86"])


def reproduce(folder, case, triton, out, *more):
    return compat("reproduce", folder, case, "--triton", triton, "--out", out, *more, cwd=out.parent)


@pytest.fixture(scope="module")
def reproduced(run, tmp_path_factory):
    script = tmp_path_factory.mktemp("reproduced") / "tangled.py"
    return script, reproduce(run.folder, "test_too_much_shared_memory", "v2.1", script, "--no-shrink")


def test_the_file_stands_alone_and_needs_the_same_shared_memory(run, reproduced, tmp_path):
    script, process = reproduced
    assert (process.returncode, SAME in process.stdout) == (0, True), process.stdout + process.stderr

    text = script.read_text()
    header = re.match(r"# /// script\n(.*?)# ///\n", text, re.DOTALL)[1]
    metadata = msgspec.toml.decode(re.sub(r"^# ?", "", header, flags=re.MULTILINE))
    assert metadata["dependencies"] == ["torch==2.13.0", "triton==2.1.0"]
    imported = {name.name for node in ast.parse(text).body if isinstance(node, ast.Import) for name in node.names}
    assert imported == {"torch", "triton", "triton.language", "types"}
    assert "UNUSED" not in text and "autotune" not in text and str(SAMPLES) not in text
    assert "make_tensor(torch.float32, (128, 128), (1, 128), offset=1)" in text
    assert "[(2,)](" in text and "do_not_specialize=" in text and "noinline=True" in text

    # Upstream will try it on another release.
    needed = run.cell("test_too_much_shared_memory", "3.6.0").kernels[0].shared_bytes
    assert f"Required: {needed}," in inside("3.6.0", script, cwd=tmp_path).stderr
    report = script.with_suffix(".md").read_text()
    assert all(part in report for part in ("triton 2.1.0", "sm_86", "out of resource: shared memory", SAME))


@pytest.mark.parametrize("edited", [None, "tangled.py", "tangled.md"])
def test_a_file_is_replaced_only_until_it_is_edited(reproduced, tmp_path, edited):
    shutil.copytree(reproduced[0].parent, tmp_path, dirs_exist_ok=True)
    if edited is None:
        assert destination.paths(tmp_path / "tangled.py") == (tmp_path / "tangled.py", tmp_path / "tangled.md")
        return
    text = (tmp_path / edited).read_text()
    for changed in (f"{text}# my note\n", f"# my note\n{text}"):
        (tmp_path / edited).write_text(changed)
        with pytest.raises(UsageError, match=f"{edited} exists"):
            destination.paths(tmp_path / "tangled.py")


def test_a_descriptor_is_written_so_that_an_older_release_takes_it(tmp_path):
    source = """
        import torch, triton, triton.language as tl
        from triton.tools.tensor_descriptor import TensorDescriptor

        @triton.jit
        def moved(A, N: tl.constexpr):
            tl.static_assert(A.block_shape[0] < N)

        def test_moved():
            moved[(1,)](TensorDescriptor.from_tensor(torch.zeros(64, 64, device="cuda"), [32, 32]), 32)
    """
    seen = observe(tmp_path, source, triton=["3.9.0"])
    assert SAME in reproduce(seen.folder, "moved", "3.9.0", script := tmp_path / "a.py", "--no-shrink").stdout
    assert "CompileTimeAssertionFailure" in inside("3.6.0", script, cwd=tmp_path).stderr


def test_a_file_that_holds_comes_to_its_end_on_triton_2_which_imports_it(reproduced, tmp_path):
    script = tmp_path / "a.py"
    script.write_text(re.sub(r'"max_shared_mem": \d+', '"max_shared_mem": 10**9', reproduced[0].read_text()))
    assert "without an error" in inside("2.1.0", script, cwd=tmp_path).stdout


def test_functions_tuples_enums_and_closures(run, tmp_path):
    process = reproduce(run.folder, "test_functions_as_arguments", "3.6.0", tmp_path / "applied.py")
    assert "reached the end" in process.stdout and SAME in process.stdout, process.stdout + process.stderr


def test_another_failure_is_not_called_the_same(run, tmp_path):
    launch = run.cell("test_functions_as_arguments", "3.6.0").failure.launch
    (tmp_path / "launches").mkdir()
    (tmp_path / "results.json").write_bytes((run.folder / "results.json").read_bytes())
    (tmp_path / launch).write_text((run.folder / launch).read_text().replace("constexpr(5)", "constexpr(6)"))
    process = reproduce(tmp_path, "test_functions_as_arguments", "3.6.0", tmp_path / "applied.py")
    assert process.returncode == 3 and "does not fail in the same way by itself" in process.stdout
    assert "fails in another way" in process.stdout and SAME not in (tmp_path / "applied.md").read_text()


@pytest.mark.parametrize(
    ("case", "triton", "out", "more", "code", "message"),
    [
        ("test_no_kernel", "3.6.0", "a.py", [], 3, "there is no kernel to write out"),
        ("test_no_kernle", "3.6.0", "a.py", [], 2, "did you mean 'test_no_kernel'"),
        ("test_too_much", "3.1.0", "a.py", [], 2, "They have 2.1.0, 3.6.0"),
        ("test_too_much", "3.6.0", "a.py", ["--arch", "H100"], 2, "not tested for sm_90"),
        ("test_too_much", "3.6.0", "triton.py", [], 2, "would hide the module triton"),
        ("test_too_much", "3.6.0", "notes.py", [], 2, "notes.md exists"),
    ],
)
def test_mistakes_write_nothing(run, tmp_path, case, triton, out, more, code, message):
    (tmp_path / "notes.md").write_text("mine")
    process = reproduce(run.folder, case, triton, tmp_path / out, *more)
    assert (process.returncode, message in process.stderr) == (code, True), process.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes.md", "mine")]


def test_the_report_names_the_releases_around_this_failure():
    bug, other = Failure("native-crash", "llir", "``` @someone", "a"), Failure("missing-api", "front-end", "no", "b")
    history = {"2.0.0": bug, "2.1.0": None, "2.2.0": other, "3.0.0": bug, "3.1.0": bug, "3.2.0": None}
    environments = [Environment(version, version, version, "2.13.0", "3.11.7") for version in history]
    cells = [
        Result("t.py::t", "run", version, "sm_90", "compile", "crash" if failure else "compiled", failure)
        for version, failure in history.items()
    ]
    results = Results(runs=[], environments=environments, results=cells)
    text = bug_report.render(Subject(environments[4], cells[4], bug, "crash"), results, "a.py", "")
    assert "- Last good: 2.1.0\n- First bad of those tested: 3.0.0\n- Good again in: 3.2.0\n" in text
    alone = Results(runs=[], environments=environments[4:5], results=cells[4:5])
    assert "First bad" not in bug_report.render(Subject(environments[4], cells[4], bug, "crash"), alone, "a.py", "")
    assert "````\n``` @someone\n````" in text
