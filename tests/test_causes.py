"""Diagnosis, on failures that happen here, on recorded ones, and on the texts of those that need a GPU or a machine."""

import csv
import json
import re
from dataclasses import replace

import pytest

from support import SAMPLES, observe
from triton_compat.core.causes import CAUSES, Evidence, advice_after, advice_for, diagnose, kernel_lines
from triton_compat.core.model import Failure

# What real releases wrote for our own kernels, under "kernel release target". Only the folders were renamed.
RECORDED = {
    name: Evidence(**fields) for name, fields in json.loads((SAMPLES / "causes" / "recorded.json").read_text()).items()
}

LIVE = [
    ("test_plain_global", "language-rule", "front-end", "NameError: Cannot access global variable SCALE"),
    ("test_error_inside_tritons_library", "language-rule", "front-end", "must be a power of 2"),
    ("test_static_assert", "static-assert", "front-end", "N is too small"),
    ("test_missing_function", "missing-api", "front-end", "has no attribute 'not_invented_yet'"),
    ("test_unknown_option", "stray-keyword", "launch", "num_wraps"),
    ("test_fp8", "unsupported-target", "front-end", "fp8e4nv not supported"),
    ("test_int8_dot", "pass-failure", "ttgir", "error: 'arith.extf' op operand #0 must be floating-point-like"),
    ("test_bad_instruction", "ptxas", "ptxas", "Not a name of any known instruction: 'frobnicate'"),
    ("test_abort_after_misleading_prints", "native-crash", "llir", "cannot return struct: UNREACHABLE"),
    ("test_exit", "process-exit", "test", "exited with status 0"),
    ("test_own_error", "test-error", "test", "No such file or directory: 'weights.bin'"),
    ("test_missing_package", "missing-package", "test", "a_package_that_is_not_there"),
]

FROM_RECORDS = [
    ("early_return_inside_loop 2.0.0 sm_80", "scf-control-flow", "error: 'scf.for' op expects region #0"),
    ("upcast_then_transposed_dot 2.1.0 sm_80", "pass-failure", "error: mismatching kWidth"),
    ("rescaled_scores_eight_warps 2.2.0 sm_90", "layout-assert", "Assertion `!(srcMmaLayout"),
    ("rescaled_scores_eight_warps 3.1.0 sm_90", "layout-assert", "SharedEncodingAttr builder"),
    ("block_pointer 2.0.0 sm_80", "missing-api", "AttributeError: module 'triton.language'"),
    ("block_pointer 3.9.0 sm_80", "missing-api", "CompilationError: Block pointers have been removed"),
    ("static_assert 2.1.0 sm_80", "static-assert", "CompileTimeAssertionFailure: N is too small"),
    ("fp64_dot 3.3.1 sm_80", "language-rule", "AssertionError: Unsupported lhs dtype fp64"),
    ("plain_dot 3.1.0 sm_120", "unsupported-target", 'Assertion `false && "computeCapability not supported"'),
    ("bf16_dot 3.1.0 sm_70", "unsupported-target", "ptxas error: Feature '.bf16' requires"),
    ("too_few_registers 3.6.0 sm_90", "out-of-registers", "ptxas fatal: (C7602) Insufficient registers"),
    ("no_cuda_h 3.6.0", "missing-toolchain", "fatal error: cuda.h: No such file"),
    ("no_c_compiler 3.6.0", "missing-toolchain", "RuntimeError: Failed to find C compiler"),
    ("no_libcuda 3.6.0", "missing-toolchain", "AssertionError: libcuda.so cannot found"),
]

CUDA = "Triton Error [CUDA]: "
FROM_TEXTS = [
    ("killed", "untested", "ptxas", "PTXASError", "`ptxas` failed with error code -9"),
    ("machine-limit", "untested", "ttir", "OSError", "[Errno 28] No space left on device"),
    ("machine-limit", "untested", "llir", "MemoryError", "std::bad_alloc"),
    ("broken-cache", "untested", "load", "ImportError", "__triton_launcher.so: file too short"),
    ("broken-cache", "untested", "compile", "PermissionError", "[Errno 13] Permission denied"),
    ("out-of-shared-memory", "out-of-resources", "load", "OutOfResources", "out of resource: shared memory, Required"),
    ("out-of-shared-memory", "error", "inductor", "OutOfMemoryError", "out of resource: triton_tem_0 Required: 107008"),
    ("stale-launcher", "untested", "load", "SystemError", "PY_SSIZE_T_CLEAN macro must be defined for '#' formats"),
    ("no-triton", "error", "import", "ModuleNotFoundError", "No module named 'triton'"),
    ("broken-triton", "error", "import", "ModuleNotFoundError", "No module named 'triton.language'"),
    ("bad-machine-code", "crash", "amdgcn", "LLVM ERROR", "Found 2 machine code errors."),
    ("out-of-tensor-memory", "out-of-resources", "load", "OutOfResources", "out of resource: tensor memory, Required"),
    ("out-of-registers", "launch-error", "launch", "RuntimeError", f"{CUDA}too many resources requested for launch"),
    ("gpu-out-of-memory", "error", "test", "OutOfMemoryError", "CUDA out of memory. Tried to allocate 2.00 GiB"),
    ("ptxas-too-new", "compile-error", "llir", "RuntimeError", "Triton only support CUDA 10.0 or higher, but got CUDA"),
    ("no-gpu", "error", "test", "RuntimeError", "0 active drivers ([]). There should only be one."),
    ("driver-too-old", "launch-error", "load", "RuntimeError", f"{CUDA}device kernel image is invalid"),
    ("driver-too-old", "error", "test", "RuntimeError", "The NVIDIA driver on your system is too old (found version"),
    ("device-fault", "error", "test", "AcceleratorError", "CUDA error: an illegal memory access was encountered"),
    (
        "torch-triton-mismatch",
        "error",
        "test",
        "TypeError",
        "launcher() got an unexpected keyword argument 'num_warps'",
    ),
    ("torch-triton-mismatch", "compile-error", "inductor", "ImportError", "cannot import name 'f' from 'triton.x'"),
    ("missing-api", "error", "import", "ModuleNotFoundError", "No module named 'triton.ops'"),
    ("inductor", "compile-error", "inductor", "ValueError", "no lowering"),
    ("hang", "timeout", "llir", "Timeout", "did not finish within 300 seconds (--timeout)"),
    ("memory-limit", "crash", "test", "MemoryLimit", "used more than 4 GiB of memory (--memory)"),
    ("flaky", "flaky", "check", "AssertionError", "out is outside tolerance"),
    ("unwritten-output", "wrong", "check", "AssertionError", "out has 64 of 8256 elements left unwritten; at [0]"),
    ("non-finite-output", "wrong", "check", "AssertionError", "out is not finite where the reference is"),
    ("wrong-numbers", "wrong", "test", "AssertionError", "Tensor-likes are not close!"),
    ("failed-check", "wrong", "test", "AssertionError", "assert 3 == 4"),
    ("invalid-launch", "launch-error", "launch", "RuntimeError", f"{CUDA}invalid argument"),
    (
        "host-tensor",
        "launch-error",
        "launch",
        "ValueError",
        "Pointer argument (at 0) cannot be accessed from Triton (cpu tensor?)",
    ),
    ("launch-too-large", "launch-error", "launch", "RuntimeError", f"{CUDA}too many blocks in cooperative launch"),
    ("no-allocator", "error", "launch", "RuntimeError", "Kernel requires memory, but no allocator was set."),
    ("amd-assembler", "compile-error", "hsaco", "RuntimeError", "invalid instruction"),
    ("overrun", "wrong", "check", "AssertionError", "fill stores 3 elements past the end of out"),
    ("launcher-refusal", "launch-error", "launch", "OverflowError", "signed integer is greater than maximum"),
    ("missing-package", "error", "test", "RuntimeError", "Could not find `libcublas.so`."),
    ("import-error", "error", "import", "ImportError", "cannot import name 'f' from 'mine'"),
    ("test-error", "error", "test", "AttributeError", "module 'triton_compat.harness' has no attribute 'f'"),
    ("replay", "untested", "replay", "RuntimeError", "the copy failed"),
    ("unknown", "launch-error", "launch", "RuntimeError", f"{CUDA}operation not permitted"),
]


def raised(text, kind="RuntimeError", verdict="compile-error", stage="ttgir", **more):
    return diagnose(Evidence(verdict, stage, [(kind, text)], **more))


def passes(stderr):
    return raised("PassManager::run failed", stderr=stderr)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return observe(tmp_path_factory.mktemp("causes"), SAMPLES / "causes" / "test_mistakes.py", arch=["sm_75"])


@pytest.mark.parametrize(("case", "cause", "stage", "message"), LIVE)
def test_a_real_failure(run, case, cause, stage, message):
    failure = run.cell(case).failure
    assert (failure.cause, failure.stage) == (cause, stage)
    assert message in failure.message
    assert "\n" not in failure.message
    assert not re.search(r"(?<![\w.])/\w+/", failure.message)


def test_the_pass_is_named_where_the_compiler_names_it(run):
    assert run.cell("test_int8_dot").failure.compiler_pass == "TritonGPUAccelerateMatmul"


@pytest.mark.parametrize(
    ("case", "text"),
    [
        ("test_plain_global", "return x * SCALE"),
        ("test_error_inside_tritons_library", "total = tl.sum(tl.zeros([N], tl.float32), 0)"),
        ("test_int8_dot", "tl.store(A + tile, tl.dot(a, a).to(A.dtype.element_ty))"),
    ],
)
def test_the_line_is_the_users_innermost(run, case, text):
    assert run.cell(case).failure.source.text == text


@pytest.mark.parametrize(("name", "cause", "message"), FROM_RECORDS)
def test_a_recorded_failure(name, cause, message):
    failure = diagnose(RECORDED[name])
    assert failure.cause == cause
    assert failure.message.startswith(message)


@pytest.mark.parametrize(("cause", "verdict", "stage", "kind", "text"), FROM_TEXTS)
def test_a_known_text(cause, verdict, stage, kind, text):
    failure = raised(text, kind, verdict, stage)
    assert (failure.cause, failure.message) == (cause, f"{kind}: {text}")


def test_every_cause_is_tested_and_explained():
    tested = {row[1] for row in LIVE + FROM_RECORDS} | {row[0] for row in FROM_TEXTS}
    assert tested == set(CAUSES) - {"miscompiled", "race", "our-fault"}  # no message gives those
    assert all(cause.title and cause.meaning and cause.advice for cause in CAUSES.values())


def test_messages_hold_what_the_triggers_table_expects():
    with open(SAMPLES / "triggers" / "expected.csv") as file:
        rows = {f"{row['test'][5:]} {row['release']} {row['arch']}": row["message"] for row in csv.DictReader(file)}
    shared = rows.keys() & RECORDED.keys()
    assert len(shared) == 6
    for name in shared:
        assert rows[name] in diagnose(RECORDED[name]).message


@pytest.mark.parametrize("name", RECORDED)
def test_prints_warnings_and_stack_dumps_change_nothing(name):
    before = "step 3: 0 errors\n/home/me/a.py:3: UserWarning: shared layout, scf.for\n  warn(error)\n\n"
    after = (
        'Fatal Python error: Aborted\n\nCurrent thread 0x7f (most recent call first):\n  File "/a/b.py", line 3 in f\n'
    )
    evidence = RECORDED[name]
    assert diagnose(replace(evidence, stderr=before + evidence.stderr + after)) == diagnose(evidence)


def test_a_dump_of_ir_does_not_make_a_control_flow_failure():
    failure = passes("loc(unknown): error: 'tt.dot' op is broken\nmodule {\n  %0 = scf.for %i = %a to %b {\n")
    assert (failure.cause, failure.message) == ("pass-failure", "error: 'tt.dot' op is broken")


def test_an_abort_that_mlir_caught_is_still_the_root():
    failure = passes(
        "python: /project/lib/A.cpp:4: void f(): Assertion `isa<SharedEncodingAttr>(x)' failed.\nmodule {}\n"
        "/home/me/k.py:7:0: error: Failures have been detected while processing an MLIR pass pipeline\n"
        "/home/me/k.py:7:0: note: Pipeline failed while executing [`TritonGPUPipeline` on 'builtin.module' operation]"
    )
    assert (failure.cause, failure.compiler_pass) == ("layout-assert", "TritonGPUPipeline")
    assert failure.message == "Assertion `isa<SharedEncodingAttr>(x)' failed."


def test_a_segfault_is_not_blamed_on_an_assert_that_was_only_printed():
    failure = diagnose(Evidence("crash", "test", stderr="old log: Assertion `x' failed.\n", status=-11))
    assert failure.message == "the process was killed by signal 11 (Segmentation fault)"


def test_wrappers_and_irrelevant_context_are_looked_past():
    fault = ("RuntimeError", "CUDA error: misaligned address\nCUDA kernel errors might be asynchronously reported")
    context = ("KeyError", "('2-.-0-.-0', (torch.float16,), (64,))")
    for outer in (("InductorError", "..."), ("LibraryError", "the kernel failed")):
        failure = diagnose(Evidence("launch-error", "launch", [outer, fault, context]))
        assert failure.message == "RuntimeError: CUDA error: misaligned address"
    unknown = diagnose(Evidence("launch-error", "launch", [("OddError", "its own words"), context]))
    assert (unknown.cause, unknown.message) == ("unknown", "OddError: its own words")


@pytest.mark.parametrize(
    ("needs", "cause"),
    [
        ({"shared_bytes": 70000}, "out-of-shared-memory"),
        ({"warps": 64}, "out-of-registers"),
        ({"warps": 16, "registers": 255}, "out-of-registers"),
        ({"shared_bytes": 65536, "warps": 32, "registers": 64}, "invalid-launch"),
    ],
)
def test_invalid_argument_is_a_shortage_only_if_the_kernel_is_over_a_limit(needs, cause):
    failure = raised(f"{CUDA}invalid argument", verdict="launch-error", stage="launch", shared_limit=65536, **needs)
    assert failure.cause == cause


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("cannot open '/home/me/My Models/a.bin'", "cannot open 'a.bin'"),
        ("in (/opt/env/lib/python3.11/site-packages/triton/__init__.py)", "in (triton/__init__.py)"),
        ("UNREACHABLE executed at /home/me/triton/lib/A.cpp:5!", "UNREACHABLE executed at A.cpp:5!"),
        ("see https://example.org/a/b, 3/4 of x/y/z", "see https://example.org/a/b, 3/4 of x/y/z"),
    ],
)
def test_no_folder_of_the_machine_is_shown(text, shown):
    assert raised(text).message == f"RuntimeError: {shown}"


def test_a_huge_message_is_cut():
    assert len(raised("/a b" * 50_000).message) <= 400


def test_one_bug_is_one_group():
    template = "{}:{}:4: error: 'tt.dot' op of {} at {} in {} got 'tensor<{}x{}, #ttg.blocked<[{}]>>'"
    one = passes(template.format("/a/k.py", 3, "%12", "0x7f00", "/tmp/tmpab12cd_9/x", "64x64", "f16", "1"))
    other = passes(template.format("/b/c.py", 90, "%acc_3", "0x55aa1", "/var/tmpzzzzzzzz/x", "32", "bf16", "2, 4"))
    assert one.group == other.group
    for first, second in [
        ("bad_instruction 3.1.0 sm_80", "bad_instruction 3.9.0 sm_80"),
        ("bad_pack 3.3.1 sm_80", "bad_pack 3.9.0 sm_90"),
    ]:
        assert diagnose(RECORDED[first]).group == diagnose(RECORDED[second]).group


def test_different_bugs_are_different_groups():
    assert len({diagnose(RECORDED[name]).group for name, _, _ in FROM_RECORDS}) == len(FROM_RECORDS)
    assert len({diagnose(Evidence("crash", stage, status=-11)).group for stage in ("ttgir", "llir")}) == 2


def test_wrong_numbers_are_grouped_by_kernel():
    def group(text, kernel):
        return raised(f"{text} is outside tolerance", "AssertionError", "wrong", "check", kernel=kernel).group

    assert group("out", "flash") == group("grad q with flash(BLOCK=64)", "flash") != group("out", "ring")


def test_two_kernels_that_do_not_fit_are_two_groups():
    def group(needed, kernel):
        text = f"out of resource: shared memory, Required: {needed}"
        return raised(text, "OutOfResources", "out-of-resources", "load", kernel=kernel).group

    assert group(131072, "forward") == group(147456, "forward") != group(131072, "backward")


@pytest.mark.parametrize("key", [key for key, cause in CAUSES.items() if cause.tunable])
def test_after_a_search_no_advice_names_what_it_tried(key):
    for own in [None, *(rule.advice for rule in CAUSES[key].when)]:
        advice = advice_after(Failure(key, "ttgir", "", advice=own), ["num_warps", "num_stages", "warp_specialize"])
        assert advice and not re.search("num_warps|num_stages|warp_specialize|blocks? size|smaller|workaround", advice)


def test_no_advice_sends_an_interpreted_cell_to_workaround():
    for key, cause in CAUSES.items():
        for own in [None, *(rule.advice for rule in cause.when)]:
            advice = advice_for(Failure(key, "launch", "", advice=own), "interpret")
            assert advice and "workaround" not in advice, key


@pytest.mark.parametrize(
    ("key", "own", "mode", "said"),
    [
        ("miscompiled", None, "gpu", "`triton-compat workaround` searches"),
        ("miscompiled", None, "interpret", "The interpreter runs no compiler"),
        ("miscompiled", "Suspect the edit before the compiler.", "interpret", "Suspect the edit before the compiler."),
        ("wrong-numbers", "Run `triton-compat workaround`.", "compile", "Run `triton-compat workaround`."),
        ("wrong-numbers", "Run `triton-compat workaround`.", "interpret", "The interpreter runs no compiler"),
        ("hang", None, "interpret", "Check loop bounds and spin locks"),
        ("stale-launcher", None, "interpret", "the C compiler finds the Python.h of another Python"),
    ],
)
def test_advice_fits_the_mode(key, own, mode, said):
    assert said in advice_for(Failure(key, "launch", "", advice=own), mode)


def test_mlirs_call_sites_come_innermost_first():
    stderr = 'loc(callsite("/p/helpers.py":5:2 at "/p/kernel.py":40:8)): error: no'
    assert kernel_lines(Evidence("compile-error", "ttir", stderr=stderr)) == [
        ("/p/helpers.py", 5, None),
        ("/p/kernel.py", 40, None),
    ]
