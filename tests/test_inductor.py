"""torch.compile: a kernel that did not go through Inductor is never a pass of a compiled case."""

import json

import pytest

from support import SAMPLES, inside, observe, write

COMPILED = SAMPLES / "inductor" / "test_compiled.py"


def verdicts(observed):
    return {cell.case.partition("::test_")[2]: cell.verdict for cell in observed.results.results}


def test_the_interpreter_never_passes_a_compiled_kernel(tmp_path):
    observed = observe(tmp_path, COMPILED, mode="interpret", args=["--", "-k", "not real_dynamo"])
    assert verdicts(observed) == {
        "kernel_inside": "untested",
        "kernel_inside_a_module": "untested",
        "kernel_beside_a_compiled_helper": "passed",
        "compilation_switched_off": "passed",
        "import_left_dynamo_alone": "passed",
    }
    assert "cannot reach Inductor" in observed.cell("test_kernel_beside_a_compiled_helper").notes[0]
    assert not observed.cell("test_compilation_switched_off").notes


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    args = ["--", "-k", "inside or beside"]
    return observe(tmp_path_factory.mktemp("compiled"), COMPILED, triton=["2.1.0", "3.6.0"], args=args)


def test_without_a_gpu_inductors_kernels_are_compiled(compiled):
    cells = [compiled.cell(f"test_kernel_{name}", "3.6.0") for name in ("inside", "beside_a_compiled_helper")]
    assert [cell.verdict for cell in cells] == ["compiled"] * 2
    assert any(kernel.name.startswith("triton_poi_fused_add") for kernel in cells[1].kernels)


def test_an_eager_kernel_beside_a_compiled_one_does_not_admit_a_triton_that_inductor_cannot_use(compiled):
    cell = compiled.cell("test_kernel_beside_a_compiled_helper", "2.1.0")
    assert cell.verdict == "partial"
    assert "Inductor does not work with Triton 2.1.0" in cell.notes[0]
    assert cell.notes[0].endswith("that Triton goes with torch 2.1.2")


@pytest.mark.gpu
def test_on_a_gpu(tmp_path):
    observed = observe(tmp_path, COMPILED, mode="gpu", args=["--", "-k", "not left_dynamo_alone"])
    assert verdicts(observed) == {
        "kernel_inside": "passed",
        "kernel_inside_a_module": "passed",
        "kernel_beside_a_compiled_helper": "passed",
        "compilation_switched_off": "passed",
        "real_dynamo_leaves_a_kernel_out": "partial",
        "real_dynamo_disabled_outside_any_graph": "passed",
        "real_dynamo_may_not_break_the_graph": "compile-error",
        "real_dynamo_fails_in_the_backward_graph": "compile-error",
    }
    assert [(kernel.name, kernel.verdict) for kernel in observed.cell("test_kernel_inside").kernels] == [
        ("doubling", "passed")
    ]
    failure = observed.cell("test_real_dynamo_fails_in_the_backward_graph").failure
    assert (failure.stage, failure.message) == ("inductor", "ValueError: planted in a pass of Inductor")


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """The events of one kind that a scenario of `watched.py` left."""
    folder = tmp_path_factory.mktemp("watched")
    process = inside("3.6.0", SAMPLES / "inductor" / "watched.py", folder)
    assert process.returncode == 0, process.stderr

    def events(scenario, kind):
        lines = map(json.loads, (folder / scenario / "events").read_text().splitlines())
        return [fields for name, fields in lines if name == kind]

    return events


@pytest.mark.parametrize("scenario", ["graph_break", "suppressed_error"])
def test_falling_back_to_eager_limits_the_case(watched, scenario):
    (limit,) = watched(scenario, "Limit")
    assert limit["kind"] == "partial"
    assert "doubling" in limit["reason"]


@pytest.mark.parametrize("scenario", ["traced", "disabled_alone"])
def test_other_launches_do_not(watched, scenario):
    assert watched(scenario, "Kernel")
    assert watched(scenario, "Limit") == watched(scenario, "Outcome") == []


def test_inductors_own_launcher_is_no_fall_back(watched):
    assert watched("own_launcher", "Kernel")
    assert watched("own_launcher", "Limit") == watched("own_launcher", "Outcome") == []


@pytest.mark.parametrize("scenario", ["forbidden_graph_break", "failing_backend"])
def test_a_failure_names_its_stage(watched, scenario):
    (outcome,) = watched(scenario, "Outcome")
    assert outcome["raised"]["stage"] == "inductor"


def test_inductors_launch_is_reported_under_the_id_of_its_compilation(watched):
    compiled, launched = watched("own_launcher", "Kernel")[-2:]
    assert (compiled["reached"], launched["reached"]) == ("compiled", "launched")
    assert launched["kernel"] == compiled["kernel"]
    assert launched["kernel"]["config"]["N"] == 32
    assert launched["kernel"]["source"]["file"].endswith("watched.py")


def test_inductor_reuses_nothing_from_an_earlier_run(watched):
    assert watched("caches", "Outcome") == []


ABORTS = """
import torch, triton, triton.language as tl

@triton.jit
def broken(X):
    tl.store(X, 1.0)
    {line}

def launch(x):
    broken[(1,)](x)
    return x + 1

def test_it():
    torch.compile(launch, fullgraph=True)(torch.ones(4, device="cuda"))
"""


# By its file, the line that breaks the kernel, the verdict, and the line that is blamed.
BROKEN = {
    "test_crash.py": ('tl.inline_asm_elementwise("", "=r,=r", [], tl.int32, False, 1)', "crash", "def broken(X):"),
    "test_error.py": ("tl.store(X + tl.arange(0, 3), 1.0)", "compile-error", "tl.store(X + tl.arange(0, 3), 1.0)"),
}


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    files = {name: ABORTS.format(line=line) for name, (line, _, _) in BROKEN.items()}
    folder = write(tmp_path_factory.mktemp("broken"), files)
    return observe(folder, folder)


@pytest.mark.parametrize("file", BROKEN)
def test_a_failure_under_torch_compile_points_at_the_users_kernel(broken, file):
    cell, (_, verdict, text) = broken.cell(f"{file}::test_it"), BROKEN[file]
    assert (cell.verdict, cell.failure.source.file, cell.failure.source.text) == (verdict, file, text)
    assert cell.failure.message == cell.kernels[0].failure.message
    assert not cell.kernels[0].skipped


@pytest.mark.parametrize("mode", ["compile", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_a_ptxas_that_torch_or_the_test_chooses_is_used_for_that_case_alone(tmp_path, mode):
    run = observe(tmp_path, SAMPLES / "inductor" / "test_own_ptxas.py", ["3.2.0"], mode, args=["-j", "1", "--fresh"])
    for case in ("test_compiled[1]", "test_compiled[2]", "test_set_by_the_test"):
        cell = run.cell(case)
        assert (cell.verdict, cell.failure.cause) == ("compile-error", "ptxas-too-new")
        assert any("comes with torch" in note for note in cell.notes) == ("compiled" in case)
    for case in ("test_eager_afterwards", "test_eager_at_last"):
        assert run.cell(case).verdict == ("passed" if mode == "gpu" else "compiled")


def test_inductor_makes_kernels_of_many_kinds(tmp_path):
    chosen = ["--", "-k", "norm or dynamic_shapes or optimizer or custom_op or graph_break or (attention and half)"]
    observed = observe(tmp_path, SAMPLES / "inductor" / "test_programs.py", args=chosen)
    assert len(observed.results.results) == 8
    assert {cell.verdict for cell in observed.results.results} <= {"compiled", "partial"}
    names = [kernel.name for kernel in observed.cell("test_norm_and_softmax").kernels]
    assert observed.cell("test_norm_and_softmax").verdict == "compiled"
    assert any("backward" in name for name in names) and any(name.startswith("triton_per_") for name in names)
