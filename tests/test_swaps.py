"""`reproduce` names the part at fault by real swaps of torch and ptxas, here between tiny made-up packages."""

import contextlib
import os
import subprocess

import pytest
from small_world import small_triton, world_fixture  # noqa: F401

from triton_compat.matrix.environments import Store, home
from triton_compat.matrix.reproducer.swaps import Swaps
from triton_compat.matrix.rerun import bare_column

SCRIPT = """
import os, sys, torch, triton
torch, triton = torch.__version__, triton.__version__
path = os.environ.get("TRITON_PTXAS_PATH")
ptxas = open(path).read() if path else triton
sys.exit({status})
"""
OUTCOMES = {0: "passes", 1: "fails", 2: "fails otherwise"}


@pytest.fixture
def name_the_part(world):
    for torch, triton, assemblers in [("2.5.0", "3.1.0", ["ptxas"]), ("2.11.0", "3.6.0", ["ptxas", "ptxas-blackwell"])]:
        files = {f"triton/backends/nvidia/bin/{each}": f"{each} of {triton}" for each in assemblers}
        world.index.add("triton", triton, small_triton(triton) | files)
        world.index.add("torch", torch, requires=[f"triton=={triton}"])

    def name(status, *more):
        def run(built):
            command = [built.python, "-c", SCRIPT.format(status=status)]
            return OUTCOMES[subprocess.run(command, env=os.environ | built.variables, check=False).returncode]

        with contextlib.ExitStack() as in_use:
            (bad,), (good,) = (world.build("--torch=paired", *words) for words in (["--triton=3.1.0"], more))
            assert (run(bad), run(good)) == ("fails", "passes")
            return Swaps(
                bad, good, run, lambda each: in_use.enter_context(Store(home()).provide(bare_column(each, None))), True
            ).conclusion()

    return name


@pytest.mark.parametrize(
    ("status", "ending"),
    [
        ("torch == '2.5.0'", "It passes on Triton 3.1.0 with torch 2.11.0, so the fault is torch's."),
        ("triton == '3.1.0'", "with torch 2.11.0. It still fails with the ptxas of 3.6.0, so the fault is Triton's."),
        ("triton == '3.1.0' and 'blackwell' not in ptxas", "so the fault is likely ptxas's."),
        ("{'3.1.0': 1 + (torch == '2.11.0')}.get(triton)", "with torch 2.11.0, so the part at fault is not known."),
        ("{'3.1.0': 1 + bool(path)}.get(triton)", "so the fault is Triton's or ptxas's."),
        ("{'3.1.0': 1 + (bool(path) and '#!' not in ptxas)}.get(triton)", "so the fault is Triton's."),
    ],
)
def test_only_what_a_try_showed_is_claimed(name_the_part, status, ending):
    assert name_the_part(status, "--triton=3.6.0").endswith(ending)


def test_no_part_is_named_if_a_variable_may_be_the_cause(name_the_part):
    said = name_the_part("'DISABLE_MMA_V3' not in os.environ", "--triton=3.6.0", "--env=DISABLE_MMA_V3=1")
    assert said.endswith("the part at fault is not known.")
