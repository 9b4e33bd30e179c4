"""Triton's cache never hides a failure, and builds are told apart by what they have."""

import json

from support import SAMPLES, inside

FOLDER = SAMPLES / "adapters"
PIPELINE = ["front-end", "ttir", "ttgir", "llir", "ptx", "ptxas"]


def script(release, name, *args, cwd, env=None):
    process = inside(release, FOLDER / name, *args, cwd=cwd, env=env)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def test_cache_saves_a_compile_and_hides_no_failure(tmp_path):
    def compile_with(tile, case, **variables):
        variables["TRITON_CACHE_DIR"] = str(tmp_path / "cache")
        return script("3.1.0", "cached.py", tile, case, cwd=tmp_path, env=variables)

    assert compile_with(32, "cold")["stages"] == [*PIPELINE, "load", "launch"]
    assert compile_with(32, "warm")["stages"] == ["front-end", "load", "launch"]
    for damaged in tmp_path.glob("cache/*/*/[!_]*.json"):
        if damaged.parent.name != "records":
            damaged.write_text("")
    assert compile_with(32, "damaged")["stages"] == [*PIPELINE, "load", "launch"]
    # This release's own key leaves global constants out.
    assert compile_with(48, "edited")["failed"] == "front-end"

    ptxas = tmp_path / "ptxas"
    ptxas.write_text('#!/bin/sh\n[ "$1" = --version ] && echo "Cuda compilation tools, release 12.4, V12.4.99"\n')
    ptxas.chmod(0o755)
    other = compile_with(32, "other-ptxas", TRITON_PTXAS_PATH=str(ptxas))
    assert (other["failed"], other["ptxas"]) == ("ptxas", f"12.4.99 ({ptxas})")


def test_fork_is_observed_under_its_own_name(tmp_path):
    seen = script("2.1.0", "renamed.py", "nothing_of_the_kind", cwd=tmp_path)
    assert seen["unfit"] is None
    assert [(kind, fields["reached"]) for kind, fields in seen["events"]][-1] == ("Kernel", "compiled")


def test_build_that_no_adapter_fits_is_untested(tmp_path):
    seen = script("2.1.0", "renamed.py", "ttgir_to_llir", cwd=tmp_path)
    assert "triton_fork 2.1.0" in seen["unfit"]
    assert "ttgir_to_llir" in seen["unfit"]
    assert seen["events"] == [["Limit", {"kind": "untested", "reason": seen["unfit"], "lasting": False}]]


def test_launches_are_noticed_through_the_public_interface(tmp_path):
    seen = script("2.1.0", "public.py", cwd=tmp_path)
    assert [(kernel["kernel"]["name"], kernel["reached"]) for kernel in seen["kernels"]] == [("clear", "launched")]
    assert seen["launches"] == [["clear", ["X"], None]] * 2


def test_interpreter_that_stores_nothing_is_refused():
    """Compile mode's environment has NumPy 2, as a user's own may."""
    process = inside("3.1.0", "-B", "-c", "import watch; print(watch.install('interpret').unfit)", cwd=FOLDER)
    assert "does not work with NumPy 2" in process.stdout, process.stderr
