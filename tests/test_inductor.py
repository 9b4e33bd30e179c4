"""torch.compile: a kernel that did not go through Inductor is never a pass of a compiled case."""

import json

import pytest

from support import SAMPLES, inside, observe

COMPILED = SAMPLES / "inductor" / "test_compiled.py"


def verdicts(observed):
    return {cell.case.partition("::test_")[2]: cell.verdict for cell in observed.results.results}


@pytest.mark.parametrize(("mode", "holds"), [("compile", "compiled"), ("interpret", "passed")])
def test_without_a_gpu_a_compiled_kernel_is_untested(tmp_path, mode, holds):
    observed = observe(tmp_path, COMPILED, mode=mode, args=["--", "-k", "not real_dynamo"])
    assert verdicts(observed) == {
        "kernel_inside": "untested",
        "kernel_inside_a_module": "untested",
        "kernel_beside_a_compiled_helper": holds,
        "compilation_switched_off": holds,
        "import_left_dynamo_alone": holds,
    }
    assert "cannot reach Inductor" in observed.cell("test_kernel_beside_a_compiled_helper").notes[0]
    assert not observed.cell("test_compilation_switched_off").notes


def test_built_in_cases_are_untested_also_where_their_kernel_aborts(tmp_path):
    """Otherwise they would be unknown on some releases only, and `pin` could admit none."""
    observed = observe(tmp_path, None, triton=["3.1.0"], args=["--", "-k", "torch_compile"])
    cells = [(cell.verdict, cell.kernels) for cell in observed.results.results]
    assert cells == [("untested", [])] * 4
    assert {(cell.seconds, *cell.notes) for cell in observed.results.results} == {
        (0, "compile mode cannot reach Inductor")
    }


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
    """Its one limit is the stand-in driver's, which cannot check a launcher's arguments."""
    assert [limit["reason"] for limit in watched("own_launcher", "Limit")] == [
        "the binary of doubling was launched with arguments which only a GPU can check"
    ]
    assert watched("own_launcher", "Outcome") == []


@pytest.mark.parametrize("scenario", ["forbidden_graph_break", "failing_backend"])
def test_a_failure_names_its_stage(watched, scenario):
    (outcome,) = watched(scenario, "Outcome")
    assert outcome["raised"]["stage"] == "inductor"


def test_inductors_launch_is_reported_under_the_id_of_its_compilation(watched):
    compiled, launched = watched("own_launcher", "Kernel")[-2:]
    assert (compiled["reached"], launched["reached"]) == ("compiled", "launched")
    assert launched["kernel"] == compiled["kernel"]
    assert launched["kernel"]["config"]["N"] == 32
    assert [name for _, name in launched["uses"]] == ["doubling"]


def test_inductor_reuses_nothing_from_an_earlier_run(watched):
    assert watched("caches", "Outcome") == []
