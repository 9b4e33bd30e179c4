"""`check`: a command runs once in its own environment, and its launches are tried on other releases."""

import os
import re
import shutil
import signal
import subprocess
import time

import pytest

from support import COMMAND, GPU_TRITON, SAMPLES, Observed, compat, inside, python_with, write
from triton_compat.matrix.launches import columns, stored
from triton_compat.matrix.settings import Settings
from triton_compat.reports.pin import pin

OLD, OWN, NEW = "3.2.0", "3.6.0", "3.9.0"
PLANTED = SAMPLES / "check" / "planted.py"
OPS = """
import torch, triton, triton.language as tl

@triton.jit
def fill(X, step, N: tl.constexpr):
    tl.store(X + tl.arange(0, N), step)

@triton.jit
def load_block(X):
    return tl.load(tl.make_block_ptr(X, (16,), (1,), (0,), (16,), (0,)))

@triton.jit
def by_block(X):
    tl.store(X + tl.arange(0, 16), load_block(X))

@triton.autotune([triton.Config({"N": n}, num_stages=1) for n in (16, 1024)], key=["n"])
@triton.jit
def tuned(X, n, N: tl.constexpr):
    few, many = tl.arange(0, 16), tl.arange(0, N)
    wide, tall = tl.load(X + few[:, None] * N + many[None, :]), tl.load(X + many[:, None] * 16 + few[None, :])
    tl.store(X + few[:, None] * 16 + few[None, :], tl.dot(wide, tall))

@triton.jit
def unused():
    return tl.advance

x = torch.empty(2 * 128 * 128, device="cuda")
"""


def check(folder, *words, own=OWN):
    """The words after `--` may name `python`, which is then the user's."""
    path = f"{python_with(own).parent}{os.pathsep}{os.environ['PATH']}"
    process = compat("check", "--out", "report", *words, cwd=folder, env={"PATH": path, "CUDA_VISIBLE_DEVICES": ""})
    return Observed(folder / "report", process)


def verdicts(seen, triton):
    own = next(each.id for each in seen.results.environments if each.triton == triton)
    return {cell.case.rpartition("::")[2]: cell.verdict for cell in seen.results.results if cell.environment == own}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    files = {
        "ops.py": OPS,
        "site/sitecustomize.py": "import builtins; builtins.CUSTOMISED = True",
        "train.py": """
            import sys, ops, triton.language as tl
            for step in range(1000):
                ops.fill[(1,)](ops.x, 2 + 16 * step, 16)
            for size in (32, 64):
                ops.fill[(1,)](ops.x, 2, tl.constexpr(size))
            ops.tuned[(1,)](ops.x, 16)
            print("trained", CUSTOMISED, "pytest" in sys.modules)
        """,
        "later.py": "import ops; ops.by_block[(1,)](ops.x)",
        "all.sh": 'PYTHONPATH=".:$PYTHONPATH:site" python train.py --hf-token "$2" && python later.py',
    }
    folder = write(tmp_path_factory.mktemp("check"), files)
    return check(folder, "--triton", NEW, "--require", f">={OWN}", "--", "sh", "all.sh", "--token", "zq81Kv0mWx7Lp2")


def test_each_kernel_of_each_process_is_a_case_and_the_programs_triton_is_a_column(compiled):
    assert verdicts(compiled, OWN) == {"fill": "compiled", "tuned": "compiled", "by_block": "compiled"}
    assert verdicts(compiled, NEW) == {"fill": "compiled", "tuned": "compiled", "by_block": "compile-error"}
    assert (compiled.process.returncode, pin(compiled.results).requirement) == (1, f"triton=={OWN}")
    assert compiled.process.stdout.startswith("trained True False\n")


def test_a_failure_and_a_removed_name_are_placed_in_the_users_file(compiled):
    source = compiled.cell("ops.py::by_block", NEW).failure.source
    assert (source.file, OPS.splitlines()[source.line - 1].strip()) == ("ops.py", source.text)
    assert "make_block_ptr" in source.text
    missing = {(each.name.rpartition(".")[2], each.source.file) for each in compiled.results.runs[0].missing_names}
    assert missing == {("make_block_ptr", "ops.py"), ("advance", "ops.py")}
    assert "`triton-compat run` covers the rest" in compiled.process.stdout


def test_a_scalar_that_changes_with_each_step_is_counted_and_a_constant_is_tried(compiled):
    cell = compiled.cell("fill", NEW)
    assert sorted(kernel.config["N"] for kernel in cell.kernels) == [16, 32, 64]
    assert cell.notes == [
        "Distinct launches: 6, from 6 calls",
        "996 more calls differed from these only in the values of scalars",
    ]


def test_the_folder_has_no_secret_no_path_and_no_tensor(compiled):
    recording = repr(stored.read(compiled.folder))
    text = recording + "".join(path.read_text(errors="replace") for path in compiled.folder.glob("*.*"))
    assert "def by_block" in text and "zq81Kv0mWx7Lp2" not in text
    assert str(compiled.folder.parent) not in recording and not (compiled.folder / "outputs").exists()


def test_reproduce_and_report_work_on_its_folder(compiled, tmp_path):
    process = compat(
        "reproduce", compiled.folder, "by_block", "--no-shrink", "--triton", NEW, "--out", tmp_path / "bug.py"
    )
    assert (process.returncode, "shows the same failure" in process.stdout) == (0, True)
    assert compat("report", compiled.folder, "--out", tmp_path / "again", "--require", f"=={OWN}").returncode == 0


def test_replay_compiles_for_another_card_without_the_program(compiled, tmp_path):
    process = compat("replay", compiled.folder, "--triton", NEW, "--arch", "T4", cwd=tmp_path)
    seen = Observed(tmp_path / "compat-report", process)
    assert verdicts(seen, NEW) == {"fill": "compiled", "tuned": "compiled", "by_block": "compile-error"}
    assert {kernel.config["N"]: kernel.skipped for kernel in seen.cell("tuned").kernels} == {16: False, 1024: True}
    assert f"the launches that the program chose on sm_90 with Triton {OWN}" in process.stdout


def test_workaround_changes_the_stored_launch_of_a_kernel_that_does_not_fit_a_card(tmp_path):
    program = """
        import torch, triton, triton.language as tl

        @triton.jit
        def product(A, B, steps):
            at = tl.arange(0, 32)[:, None] * 256 + tl.arange(0, 256)[None, :]
            total = tl.zeros((32, 32), tl.float32)
            for step in range(steps):
                total += tl.dot(tl.load(A + at + step * 8192), tl.load(B + at + step * 8192).T)
            tl.store(A, tl.sum(total))

        x = torch.empty(8192 * 3, device="cuda", dtype=torch.float16)
        product[(1,)](x, x.clone(), 3, num_stages=5)
    """
    write(tmp_path, {"main.py": program})
    seen = check(tmp_path, "--triton", OWN, "--arch", "sm_90", "--arch", "sm_86", "--", "python", "main.py")
    assert {cell.target: cell.verdict for cell in seen.results.results} == {
        "sm_90": "compiled",
        "sm_86": "out-of-resources",
    }
    process = compat("workaround", "report", "product", "--triton", OWN, cwd=tmp_path)
    assert "+product[(1,)](x, x.clone(), 3, num_stages=4)" in process.stdout, process.stdout + process.stderr
    assert (process.returncode, "compile for sm_86 and fit" in process.stdout) == (0, True)


def test_a_command_that_fails_is_told_first_and_no_release_holds(tmp_path):
    write(
        tmp_path, {"ops.py": OPS, "fails.py": "import ops; ops.fill[(1,)](ops.x, 2, 16); ops.fill[(1,)](ops.x, 2, 3)"}
    )
    seen = check(tmp_path, "--triton", OWN, "--", "python", "fails.py")
    assert (seen.process.returncode, seen.cell("fill").verdict) == (3, "compile-error")
    assert seen.results.incomplete[0].startswith("The command exited with status 1")


def test_what_cannot_be_seen_or_recorded_is_never_green(tmp_path):
    odd = """
        import ops, triton, triton.language as tl
        ops.fill[(1,)](ops.x, 2, 16)

        class Pointer:
            dtype, data_ptr = ops.x.dtype, ops.x.data_ptr

        @triton.jit
        def odd(X):
            tl.store(X, 1.0)

        odd[(1,)](Pointer())
        if float(ops.x.sum()) > 0:
            ops.fill[(1,)](ops.x, 2, 32)
    """
    write(tmp_path, {"ops.py": OPS, "odd.py": odd})
    hidden = "PYTHONPATH=. python -c 'import triton, time; time.sleep(1)'"
    seen = check(tmp_path, "--triton", OWN, "--require", ">=3", "--", "sh", "-c", f"python odd.py; {hidden}")
    assert (seen.process.returncode, pin(seen.results).requirement) == (3, None)
    assert "odd cannot be tried without its program" in seen.cell("odd").notes[0]
    notes = " ".join(seen.cell(stored.REST).notes)
    assert "could not be watched" in notes and "only a GPU can give" in notes


def test_a_process_that_is_left_behind_is_waited_for_and_one_that_stays_leaves_no_answer(tmp_path):
    program = """
        import os, time, ops
        if os.fork() == 0:
            os.setsid()
            time.sleep(2)
            ops.fill[(1,)](ops.x, 2, 16)
            os._exit(0)
    """
    late = """
        import os, time
        any(os.path.exists("go") or time.sleep(0.1) for _ in range(900))
        import triton
        open("unharmed", "w")
    """
    write(tmp_path, {"ops.py": OPS, "daemon.py": program, "late.py": late})
    seen = check(tmp_path, "--triton", OWN, "--", "sh", "-c", "python late.py >/dev/null 2>&1 & python daemon.py")
    assert (seen.cell("fill").verdict, pin(seen.results).requirement) == ("compiled", None)
    assert "`python late.py` was still running" in seen.cell(stored.REST).notes[0]
    (tmp_path / "go").touch()
    assert any((tmp_path / "unharmed").exists() or time.sleep(0.1) for _ in range(600))


def test_a_release_that_lacks_a_name_of_the_python_around_a_kernel_is_not_pinned(tmp_path):
    shim = """
        import ops, vendored, triton, triton.language as tl
        if hasattr(tl, "make_block_ptr"):
            @triton.jit
            def load(X):
                return tl.load(tl.make_block_ptr(X, (16,), (1,), (0,), (16,), (0,)))
        else:
            @triton.jit
            def load(X):
                return tl.load(X + tl.arange(0, 16))

        @triton.jit
        def shimmed(X):
            tl.store(X + tl.arange(0, 16), load(X))

        for kernel in (ops.fill, vendored.fill):
            kernel[(1,)](ops.x, 2, 16)
        shimmed[(1,)](ops.x)
    """
    write(tmp_path, {"ops.py": OPS, "vendored.py": f"from triton.language import advance\n{OPS}", "main.py": shim})
    seen = check(tmp_path, "--triton", NEW, "--", "python", "main.py")
    found = [seen.cell(case, NEW) for case in ("ops.py::fill", "vendored.py::fill", "shimmed")]
    assert [cell.verdict for cell in found] == ["compiled", "partial", "partial"]
    assert "vendored.py:1 uses triton.language.advance" in found[1].notes[0]
    assert "main.py:5 is one of two definitions" in found[2].notes[0]
    assert pin(seen.results).requirement == f"triton=={OWN}"


@pytest.mark.parametrize(
    "question",
    ["torch.cuda.get_device_capability()[0]", "triton.runtime.driver.active.get_current_target().arch // 10"],
)
def test_a_program_that_asks_about_its_card_has_no_answer_for_another(question, tmp_path):
    program = """
        import torch, ops, card
        ops.fill[(1,)](ops.x, 2, 16 if card.MAJOR == 9 else 3)
        ops.by_block[(1,)](ops.x.to(torch.float8_e4m3fn) if card.MAJOR == 9 else ops.x)
    """
    write(tmp_path, {"ops.py": OPS, "card.py": f"import torch, triton\nMAJOR = {question}", "main.py": program})
    seen = check(tmp_path, "--triton", OWN, "--arch=H100", "--arch=T4", "--", "python", "main.py")
    assert {(cell.target, cell.verdict) for cell in seen.results.results} == {
        ("sm_90", "compiled"),
        ("sm_75", "partial"),
    }
    assert seen.cell("by_block", target="sm_75").notes[1].startswith("As it was recorded, it fails")
    assert "only a GPU can give" not in seen.process.stdout and "could not be judged" not in seen.process.stdout
    assert "at card.py:2." in seen.cell("fill", target="sm_75").notes[0]


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["--", "no-such-program"], 2, "no-such-program was not found"),
        (["python", "train.py"], 2, "The command goes after --"),
        (["--triton", "9.9.9", "--", "touch", "ran"], 2, "9.9.9"),
        (["--keep-data", "--", "touch", "ran"], 2, "--keep-data needs kernels that run"),
        (["--mode=interpret", "--against=a", "--out=./a", "--", "touch", "ran"], 2, "replace the old version in a"),
        (["--triton", OWN, "--", "true"], 3, "the command launched no Triton kernel"),
    ],
)
def test_bad_input_gets_a_message(words, code, message, tmp_path):
    process = check(tmp_path, *words).process
    assert (process.returncode, message in process.stderr) == (code, True), process.stderr
    assert not (tmp_path / "ran").exists()


def test_with_no_triton_it_tries_the_newest_patch_of_each_newer_minor_release():
    plan = columns.plan(Settings(), "compile", None, [f"triton=={OWN}"], f"triton=={OWN}")
    assert [column.label for column in plan.columns][:4] == [OWN, "3.7.1", "3.8.0", NEW]


SERVER = """
import ops, time
ops.fill[(1,)](ops.x, 2, 16)
print("serving", flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize(("ending", "code"), [("--stop-after=1", 0), (signal.SIGINT, 0), (signal.SIGTERM, 3)])
def test_a_server_is_stopped_and_only_a_cancelled_one_leaves_the_results_incomplete(ending, code, tmp_path):
    write(tmp_path, {"ops.py": OPS, "server.py": SERVER})
    options = [ending] if isinstance(ending, str) else []
    words = [*COMMAND, "check", "--mode=compile", "--triton", OWN, *options, "--", python_with(OWN), "server.py"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        assert process.stdout.readline() == "serving\n"
        if not options:
            process.send_signal(ending)
        output = process.communicate(timeout=300)[0]
    assert (process.returncode, f"Pin: triton=={OWN}" in output) == (code, code == 0)
    assert "stopped before its end" in output


@pytest.fixture(scope="module")
def inductor(tmp_path_factory):
    """One program compiles two graphs: Inductor writes the kernel of the first, and the user that of the second."""
    program = """
        import torch, triton, triton.language as tl
        from triton_compat.harness.inductor import foreseeing

        @triton.jit
        def add(X, Y, Bias, KIND: tl.constexpr):
            x = tl.load(X) if Bias is None else tl.load(X) + tl.load(Bias)
            tl.store(Y, x if KIND == "same" else -x)

        def step(x):
            add[(1,)](x, y := torch.empty_like(x), None, "same")
            return y

        foreseeing.install(lambda launch: print(f"foreseen: {launch.definitions} {launch.keywords}"))
        torch.compile(lambda x: x.softmax(-1))(torch.randn(64, 1000, device="cuda", dtype=torch.bfloat16))
        torch.compile(step)(torch.randn(16, device="cuda"))
    """
    folder = write(tmp_path_factory.mktemp("inductor"), {"step.py": program})
    return check(folder, "--triton", "3.1.0", "--triton", OLD, "--", "python", "step.py")


def test_inductors_kernels_are_tried_on_a_release_that_this_torch_cannot_compile_with(inductor):
    cells = [cell for cell in inductor.results.results if not cell.case.endswith("::add")]
    assert [(cell.case.partition("::")[0], cell.verdict) for cell in cells] == [("torch.compile", "compiled")] * 3
    assert inductor.process.returncode == 0
    (made,) = (each.launch for each in stored.read(inductor.folder).launches if each.launch.name != "add")
    but_for_shapes = re.sub(r"\(64, 1000\), \(1000, 1\)", "(1,), (1,)", f"{made.definitions} {made.keywords}")
    assert f"foreseen: {but_for_shapes}" in inductor.process.stdout.splitlines()


def test_a_users_kernel_under_torch_compile_is_recorded_with_the_constants_that_it_was_compiled_with(inductor):
    assert inductor.cell("add", OLD).verdict == "compiled"
    assert "'Bias': 'None', 'KIND': \"'same'\"" in repr(stored.read(inductor.folder))


@pytest.fixture(scope="module")
def interpreted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    shutil.copy(PLANTED, folder)
    return check(folder, "--mode=interpret", "--keep-data", "--triton", OLD, "--", "python", "planted.py")


def test_each_planted_fault_is_found_and_no_right_kernel_is_accused(interpreted):
    kernels = re.findall(r"^def (\w+_(?:wrong|drifted|passed|partial|crash))\(", PLANTED.read_text(), re.MULTILINE)
    assert verdicts(interpreted, OLD) == {name: name.rpartition("_")[2] for name in kernels}
    assert verdicts(interpreted, OWN) == dict.fromkeys(kernels, "passed") | {"on_integer_zeros_partial": "partial"}
    assert interpreted.process.stdout.startswith("the program's own result: True\n")


def test_the_reproducer_of_wrong_numbers_fails_on_the_bad_release_alone(interpreted, tmp_path):
    process = compat(
        "reproduce", interpreted.folder, "backwards_wrong", "--no-shrink", "--triton", OLD, "--out", tmp_path / "bug.py"
    )
    assert f"shows the wrong numbers. It passes on Triton {OWN}" in process.stdout
    assert inside(OWN, tmp_path / "bug.py").returncode == 0


def test_judging_its_folder_again_changes_no_verdict(interpreted, tmp_path):
    again = Observed(
        tmp_path, compat("report", interpreted.folder, "--out", tmp_path, "--baseline", interpreted.folder)
    )
    assert (again.process.returncode, verdicts(again, OLD)) == (0, verdicts(interpreted, OLD))


def test_replay_runs_the_data_that_were_kept(interpreted, tmp_path):
    process = compat("replay", interpreted.folder, "--mode=interpret", "--triton", OLD, "--out", tmp_path)
    assert verdicts(Observed(tmp_path, process), OLD) == verdicts(interpreted, OLD)


VERSIONS = """
import torch, triton, triton.language as tl

@triton.jit
def same(X, Y, scale, N: tl.constexpr):
    tl.store(Y + tl.arange(0, N), {load} * scale)

@triton.jit
def edited(X, Y, scale, N: tl.constexpr):
    tl.store(Y + tl.arange(0, N), {load} * scale {slip})

@triton.jit
def {name}(X, Y, scale, N: tl.constexpr):
    same(X, Y, scale, N)

@triton.jit
def rescaled(X, Y, scale, N: tl.constexpr):
    same(X, Y, scale, N)

@triton.jit
def upper(X, Y, N: tl.constexpr):
    tl.store(Y + tl.arange(0, N), tl.where(tl.arange(0, N) > 7, {load}, 0.0){mask})

@triton.jit
def step(X, Y, N: tl.constexpr):
    tl.store(X + tl.arange(0, N), {load} {sign} 3e-4 * tl.load(Y + tl.arange(0, N)))

upper[(1,)](torch.randn(64, device="cuda"), torch.zeros(64, device="cuda"), 64)
step[(1,)](*(torch.randn(64, device="cuda") for _ in "XY"), 64)
for kernel in (same, edited, {name}):
    kernel[(1,)](torch.randn(64, device="cuda"), torch.empty(64, device="cuda"), 0.5, 64)
rescaled[(1,)](torch.randn(64, device="cuda"), torch.empty(64, device="cuda"), {scale}, 64)
"""


def test_against_compares_an_edited_kernel_with_its_old_version_on_the_old_release(tmp_path):
    block = "tl.load(tl.make_block_ptr(X, (N,), (1,), (0,), (N,), (0,)))"
    write(tmp_path, {"ops.py": VERSIONS.format(load=block, slip="", name="before", scale=0.72, mask="", sign="-")})
    assert compat("run", "ops.py", "--mode=compile", "--triton", OWN, "--out=old", cwd=tmp_path).returncode == 0
    edited = VERSIONS.format(
        load="tl.load(X + tl.arange(0, N))",
        slip="+ 1",
        name="renamed",
        scale=0.5,
        mask=", mask=tl.arange(0, N) > 7",
        sign="+",
    )
    write(tmp_path, {"ops.py": edited})
    seen = check(tmp_path, "--mode=interpret", "--against=old", "--", "python", "ops.py", own=NEW)
    assert verdicts(seen, NEW) == {
        "same": "passed",
        "edited": "wrong",
        "renamed": "partial",
        "rescaled": "partial",
        "upper": "partial",
        "step": "wrong",
    }
    assert "other values than in its old version" in seen.cell("edited", NEW).failure.message
    assert "did not launch these kernels of" in seen.process.stdout and "ops.py::before" in seen.process.stdout


@pytest.mark.gpu
def test_two_processes_of_torchrun_name_a_kernel_that_an_old_release_miscompiles_for_hopper(tmp_path):
    program = """
        import torch.distributed, test_unchecked as sample
        torch.distributed.init_process_group("gloo")
        (sample.test_only_a_loss_is_looked_at, sample.test_only_a_shape_is_looked_at)[torch.distributed.get_rank()]()
        torch.distributed.barrier()
    """
    shutil.copy(SAMPLES / "launches" / "test_unchecked.py", write(tmp_path, {"train.py": program}))
    releases = ["--triton", OLD, "--triton", GPU_TRITON]
    words = [*releases, "--keep-data", "--", "torchrun", "--nproc-per-node=2", "train.py"]
    seen = Observed(tmp_path / "compat-report", compat("check", *words, cwd=tmp_path))
    if seen.results.results[0].target != "sm_90":
        pytest.skip("these kernels are miscompiled for Hopper")
    assert seen.process.returncode == 0, seen.process.stdout + seen.process.stderr
    assert verdicts(seen, OLD) == {"halve": "passed", "value_gradient": "wrong", "count_positive": "wrong"}
    assert set(verdicts(seen, GPU_TRITON).values()) == {"passed"}
    process = compat("replay", seen.folder, *releases, "--torch=system", "--out=again", cwd=tmp_path)
    assert verdicts(Observed(tmp_path / "again", process), OLD) == verdicts(seen, OLD)
    process = compat("workaround", seen.folder, "value_gradient", "--triton", OLD, cwd=tmp_path)
    assert "launch value_gradient with num_warps=4" in process.stdout, process.stdout + process.stderr


@pytest.mark.gpu
def test_against_gives_the_time_of_an_edited_kernel_as_a_multiple_of_the_old_ones(tmp_path):
    program = """
        import torch, triton, triton.language as tl

        @triton.jit
        def spin(X, Y):
            for _ in range({rounds}):
                tl.store(Y, tl.load(X, volatile=True))

        spin[(1,)](torch.randn(1, device="cuda"), torch.empty(1, device="cuda"))
    """
    for rounds, options in ((1000, ["--out=old"]), (4000, ["--against=old"])):
        write(tmp_path, {"ops.py": program.format(rounds=rounds)})
        process = compat("check", "--triton", GPU_TRITON, *options, "--", "python", "ops.py", cwd=tmp_path)
    (cell,) = Observed(tmp_path / "compat-report", process).results.results
    (time,) = cell.times
    assert cell.verdict == "passed" and f"spin takes {time.seconds / time.before:.2f} ±" in process.stdout
