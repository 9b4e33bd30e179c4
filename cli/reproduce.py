"""`triton-compat reproduce`: one file that shows a failure, and the text of a bug report."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from triton_compat.core.errors import COMPLETE, INCOMPLETE, CompatError, UsageError
from triton_compat.core.ordering import describe
from triton_compat.core.secrets import SECRETS
from triton_compat.matrix.config.keys import convert
from triton_compat.matrix.environments import Store, home
from triton_compat.matrix.gpus import visible_gpus
from triton_compat.matrix.project import REPRODUCER_MARK
from triton_compat.matrix.reproducer import bug_report, numbers
from triton_compat.matrix.reproducer.script import load_launch, render
from triton_compat.matrix.reproducer.subject import WHEN_KEPT, Subject, bare_column, find_subjects
from triton_compat.matrix.reproducer.trial import Trial, run_trial
from triton_compat.matrix.settings import Settings
from triton_compat.reports.folder import load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a results folder")
    parser.add_argument("case", metavar="CASE", help="a node id, or a part of one")
    parser.add_argument("--triton", required=True, metavar="V", help="the version, or the column, where it failed")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.py", help="FILE.md is written beside it")
    parser.add_argument("--arch", metavar="ARCH", help="the target, where it failed on several")
    parser.add_argument("--timeout", default=Settings.timeout, metavar="SECONDS", help="for the trial run (300)")


def main(arguments: argparse.Namespace) -> int:
    script_path, report_path = _destinations(arguments.out)
    timeout = convert("timeout", arguments.timeout, "--timeout", None)
    arch = arguments.arch and convert("arch", arguments.arch, "--arch", None)[0]
    results = load(arguments.folder)
    subject, *others = find_subjects(results, arguments.case, arguments.triton, arch)
    result = subject.result
    print(f"{result.case} on {describe(subject.environment)}, {result.target}: {subject.failure.message}")
    if others:
        print(f"This is the first of {len(others) + 1} failures that match. CASE, --triton and --arch choose another.")

    wrong = numbers.find(subject, results, arguments.folder)
    launch = wrong.launch if wrong else load_launch(arguments.folder, str(subject.failure.launch))
    script = SECRETS.hide(wrong.render(subject) if wrong else render(launch, subject.environment, result.target))
    script_path.parent.mkdir(parents=True, exist_ok=True)
    for path in wrong.write_beside(script_path) if wrong else ():
        print(f"Wrote {path}")
    script_path.write_text(script, encoding="utf-8")
    print(f"Wrote {script_path}", *(f"Note: {gap}." for gap in dict.fromkeys(launch.gaps)), sep="\n", flush=True)

    try:
        same, outcome, detail = (wrong.try_out if wrong else _try)(script, subject, timeout)
    except CompatError as error:
        same, outcome, detail = (
            False,
            "The file was not tried, because its environment could not be built.",
            SECRETS.hide_output(str(error)),
        )
    report_path.write_text(bug_report.render(subject, results, script_path.name, outcome), encoding="utf-8")
    print(f"Wrote {report_path}", f"{outcome} {detail}".rstrip(), sep="\n")
    return COMPLETE if same else INCOMPLETE


def _destinations(script: Path) -> tuple[Path, Path]:
    if script.suffix != ".py":
        raise UsageError(f"--out names a Python file, such as {Path(script.name or 'reproducer').stem}.py")
    if script.stem in {"torch", "triton", "numpy", *sys.stdlib_module_names}:
        raise UsageError(f"a file named {script.name} would hide the module {script.stem} from itself")
    paths = script, script.with_suffix(".md")
    for path in paths:
        if path.exists() and (text := path.read_bytes()) and REPRODUCER_MARK.encode() not in text:
            raise UsageError(f"{path} exists, and is not one that this command wrote. Choose another --out")
    return paths


def _try(script: str, subject: Subject, timeout: float) -> tuple[bool, str, str]:
    """Whether the script shows the same failure, a sentence that says so, and what it showed instead."""
    result = subject.result
    gpu = next((gpu for gpu in visible_gpus() if gpu.arch == result.target), None) if result.mode == "gpu" else None
    with Store(home()).provide(bare_column(subject.environment, gpu)) as built:
        trial = run_trial(script, built, gpu=gpu.index if gpu else None, timeout=timeout)
    where = f"With only torch {built.record.torch} and Triton {built.record.triton}, " + (
        f"on {gpu.name}" if gpu else "and no GPU"
    )
    shown = trial.failure(subject.verdict, subject.failure.stage)
    if shown is None:
        return False, f"{where}, the file does not fail. {_why_not(subject, trial)}", ""
    if shown.group == subject.failure.group:
        return True, f"{where}, the file shows the same failure.", ""
    return False, f"{where}, the file fails in another way.", shown.message


def _why_not(subject: Subject, trial: Trial) -> str:
    if subject.verdict in ("wrong", "flaky"):
        return f"It has neither the test's inputs nor its reference, so it cannot show wrong numbers. {WHEN_KEPT}"
    if subject.result.mode == "interpret":
        return "It compiles the kernel, and the failure was the interpreter's."
    if not trial.launched and subject.failure.stage in ("load", "launch"):
        return f"The failure came after compiling, and needs a GPU of architecture {subject.result.target}."
    return "The failure depends on something that it lacks, such as the tensors' contents or an earlier launch."
