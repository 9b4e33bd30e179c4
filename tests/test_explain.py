"""`explain`, on errors as people paste them."""

import re

import pytest
from result_tables import command

REPORTED = {
    "RuntimeError: PassManager::run failed": "pass-failure",
    "error: 'scf.for' op expects region #0 to have 0 or 1 blocks\nPassManager::run failed": "scf-control-flow",
    'python: /x/Utility.h:12: Value f(): Assertion `op->hasAttr("allocation.offset")\' failed.': "layout-assert",
    "RuntimeError: Triton Error [CUDA]: invalid argument": "invalid-launch",
    "TypeError: launcher() got an unexpected keyword argument 'num_warps'": "torch-triton-mismatch",
    "RuntimeError: No valid triton configs. OutOfMemoryError: out of resource: triton_tem_fused_0 Required: 107008"
    " Hardware limit:101376": "out-of-shared-memory",
    "error: unsupported target: 'gfx1030'\nPassManager::run failed": "unsupported-target",
    "ValueError: invalid AMD GPU architecture: gfx1199": "unsupported-target",
    "LLVM ERROR: PTX version 8.8 does not support target 'sm_88'.": "unsupported-target",
    "ModuleNotFoundError: No module named 'triton'": "no-triton",
    "ModuleNotFoundError: No module named 'triton.language'": "broken-triton",
    "AttributeError: module 'triton' has no attribute 'jit'": "broken-triton",
    "ModuleNotFoundError: No module named 'triton.language.extra'": "missing-api",
    "SystemError: PY_SSIZE_T_CLEAN macro must be defined for '#' formats": "stale-launcher",
    ":0:rocdevice.cpp :2991: 231 us: Callback: Queue 0x7f41 aborting with error :"
    " HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION": "device-fault",
    "*** Bad machine code: Using an undefined physical register ***\n- function: f\n"
    "LLVM ERROR: Found 1 machine code errors.": "bad-machine-code",
    "AssertionError: Input shapes should have M >= 16, N >= 16 and K >= 16": "language-rule",
    "KeyError: 'Keyword argument BLOCK_SIZE_S3 was specified but unrecognised'": "stray-keyword",
    "KeyError: 'Keyword argument num_consumer_groups was specified but unrecognised'": "missing-api",
    "AttributeError: Cannot set attribute 'src' directly. Use '_unsafe_update_src()'": "missing-api",
}
WAYS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "coloured": lambda text: "".join(f"\x1b[1;31m{line}\x1b[0m\n" for line in text.splitlines()),
    "ci": lambda text: "".join(f"2026-01-02T03:04:05.1234567Z {line}\n" for line in text.splitlines()),
    "pytest": lambda text: "".join(f"E       {line}\n" for line in text.splitlines()),
    "long": lambda text: "step 1: loss 0.5\n" * 100_000 + text + "\nCleaning up\n",
}


@pytest.fixture
def explain(tmp_path, capsys):
    def run(text, encoding="utf-8"):
        (tmp_path / "error.txt").write_bytes(text.encode(encoding))
        return command("explain", tmp_path / "error.txt"), "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("text", REPORTED, ids=REPORTED.values())
def test_a_reported_error_is_known_however_it_is_pasted(explain, text, way):
    code, said = explain(WAYS[way](text))
    assert (code, said) == explain(text)
    assert code == 0 and f"({REPORTED[text]})" in said


def test_it_says_where_we_met_the_error_and_how_to_check_ones_own_code(explain):
    _, said = explain(
        'Traceback (most recent call last):\n  File "my train.py", line 3, in <module>\n' + list(REPORTED)[1]
    )
    assert "met this error on Triton 2.0.0, 2.1.0" in said
    assert "2.2.0 is the first that is free of it" in said
    assert "triton-compat run 'my train.py'\n" in said


def test_an_unknown_error_is_called_unknown(explain):
    assert "does not know this error" in explain("ValueError: the moon is full")[1]


@pytest.mark.parametrize(("text", "encoding", "why"), [(" \n", "utf-8", "is empty"), ("error", "utf-16", "UTF-16")])
def test_a_file_that_cannot_be_read_is_refused(explain, text, encoding, why):
    code, said = explain(text, encoding)
    assert code == 2 and why in said


def test_the_command_has_the_target_that_the_error_names_and_no_file_of_inductors(explain):
    frame = f'Traceback (most recent call last):\n  File "c{"a" * 51}.py", line 3, in <module>\n'
    _, said = explain(f"{frame}ptxas fatal   : Value 'sm_121a' is not defined for option 'gpu-name'")
    assert "triton-compat run YOUR_TESTS_OR_SCRIPT --arch sm_121\n" in said


def test_a_rule_of_the_language_is_known_without_its_traceback(explain):
    assert "(language-rule)" in explain("ValueError: arange's range must be a power of 2")[1]


NO_ROOM = "OutOfResources: out of resource: shared memory, Required: 262144, Hardware limit: {}."
AMDS_PASS = "a.py:3:0: note: Pipeline failed while executing [`TritonAMDGPUCanonicalizePointers` on 'tt.func'"


@pytest.mark.parametrize(
    ("text", "target"),
    [
        (NO_ROOM.format(232448), "sm_90"),
        (NO_ROOM.format(166912), "sm_80"),
        ("GPU 0: NVIDIA GeForce RTX 4090\n" + NO_ROOM.format(101376), "sm_89"),
        ("It works on an H100.\n" + NO_ROOM.format(101376), "sm_86"),
        ('File "triton/backends/amd/driver.py"\n' + NO_ROOM.format(65536), "gfx942"),
        (f"{AMDS_PASS}\nRuntimeError: PassManager::run failed", "gfx942"),
        (f'module attributes {{ttg.target = "hip:gfx950"}}\n{AMDS_PASS}\nPassManager::run failed', "gfx950"),
        ('module attributes {ttg.target = "cuda:120"}\nRuntimeError: PassManager::run failed', "sm_120"),
        ("ptxas a.ptx, line 3; error   : Feature '.bf16' requires .target sm_80 or higher", None),
        ("It supports sm_70 sm_80 sm_90.\nRuntimeError: CUDA error: no kernel image is available", None),
        ("RuntimeError: PassManager::run failed", None),
    ],
)
def test_the_card_is_the_one_that_the_text_shows(explain, text, target):
    assert re.findall(r"--arch (\w+)", explain(text)[1]) == ([target] if target else [])


def test_a_cause_that_needs_an_old_card_is_not_given_for_a_new_one(explain):
    assert "On Turing" in explain("IndexError: map::at")[1]
    assert "On Turing" not in explain("NVIDIA H100 80GB HBM3\nIndexError: map::at")[1]


@pytest.mark.parametrize(
    ("files", "package"),
    [
        (["train.py", "/v/site-packages/peft/a.py", "/v/site-packages/bitsandbytes/nn/b.py"], "bitsandbytes"),
        ([r"C:\v\Lib\site-packages\bitsandbytes\b.py"], "bitsandbytes"),
        (["/v/site-packages/_pytest/python.py", "tests/test_mine.py"], None),
    ],
)
def test_a_name_that_an_installed_package_lacks_calls_for_its_upgrade(explain, files, package):
    frames = "".join(f'  File "{file}", line 3, in <module>\n    import x\n' for file in files)
    _, said = explain(f"Traceback (most recent call last):\n{frames}ModuleNotFoundError: No module named 'triton.ops'")
    assert re.findall(r"installed package (\w+), so upgrade", said) == ([package] if package else [])
    assert ("a kernel of your own" in said) == (package is None)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("AssertionError: Input shapes should have M >= 16, N >= 16 and K >= 16", "Pad its block"),
        ("KeyError: 'Keyword argument waves_per_eu was specified but unrecognised'", "only for AMD's cards"),
        ("KeyError: 'Keyword argument num_consumer_groups was specified but unrecognised'", "removed in 3.4"),
        ("OutOfMemoryError: out of resource: triton_tem_fused_0 Required: 107008", "pass kernel_options"),
        ("AttributeError: Cannot set attribute 'src' directly.", "kernel._unsafe_update_src(text)"),
        ("CompilationError: Block pointers have been removed", "3.9. Use plain pointers with masks"),
        ("ptxas fatal   : Value 'sm_121a' is not defined for option 'gpu-name'", "knows this card is 3.6.0"),
    ],
)
def test_the_advice_fits_the_message(explain, text, advice):
    assert advice in explain(text)[1]


@pytest.mark.parametrize(
    "text",
    [
        "RuntimeError: PassManager::run failed",
        "python: a.cpp:3: Assertion `false' failed.",
        "error: 'arith.extf' op operand #0 must be floating-point-like, but got 'tensor<16x16xi8>'",
    ],
)
def test_no_release_is_called_free_of_an_error_that_is_vague_or_still_there(explain, text):
    code, said = explain(text)
    assert code == 0 and "does not know" not in said and "Fixed:" not in said
