"""`compare` under plain pytest. Its tests need torch, so they are in samples/ and run in a real environment."""

import ast
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support import SAMPLES, inside

SAMPLE = SAMPLES / "numbers" / "test_compare.py"
NAMES = [node.name for node in ast.parse(SAMPLE.read_text()).body if getattr(node, "name", "").startswith("test_")]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    report = tmp_path_factory.mktemp("compare") / "junit.xml"
    alone = ["-c", os.devnull, "--noconftest", "-p", "no:cacheprovider", f"--rootdir={SAMPLE.parent}"]
    plugin = ["-p", "triton_compat.harness.fixture"]
    process = inside(
        "3.6.0", "-m", "pytest", *alone, *plugin, f"--junitxml={report}", SAMPLE, env={"OMP_NUM_THREADS": "1"}
    )
    assert process.returncode in (0, 1), process.stdout + process.stderr
    return list(ElementTree.parse(report).iter("testcase"))


@pytest.mark.parametrize("name", NAMES)
def test_compare(cases, name):
    own = [case for case in cases if case.get("name").partition("[")[0] == name]
    assert own
    assert not [f"{case.get('name')}: {problem.text}" for case in own for problem in case]


def test_the_plugin_imports_neither_torch_nor_numpy():
    script = "import sys, triton_compat.harness.fixture; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
