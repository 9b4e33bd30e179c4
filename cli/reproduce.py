"""`triton-compat reproduce` writes one file that shows a failure, and the text of a bug report."""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rich.console import Console

from triton_compat.cli.streams import say
from triton_compat.core.causes.evidence import COMPILER_STAGES
from triton_compat.core.errors import COMPLETE, INCOMPLETE, CompatError
from triton_compat.core.model import Environment, Results
from triton_compat.core.ordering import describe
from triton_compat.core.secrets import SECRETS
from triton_compat.core.wording import counted
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix.config.keys import convert
from triton_compat.matrix.environments import Built, Store, home
from triton_compat.matrix.gpus import visible_gpus
from triton_compat.matrix.reproducer import bug_report, destination, forms, saved
from triton_compat.matrix.reproducer.proving import Proof, Prover
from triton_compat.matrix.reproducer.saved import SavedData
from triton_compat.matrix.reproducer.smaller import Shrinking
from triton_compat.matrix.reproducer.subject import Subject, find_subjects, where_it_holds
from triton_compat.matrix.rerun import bare_column, load_launch
from triton_compat.matrix.settings import Settings
from triton_compat.reports.folder import load

_MOST_GOOD_RELEASES = 2  # that are asked whether they compile the launch; each may have to be installed
_SECONDS_BETWEEN_LINES = 15  # of progress, where standard error is no terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="read the failure from this results folder")
    parser.add_argument("case", metavar="CASE", help="name the case by its node id or kernel, or by a part of that")
    parser.add_argument("--triton", required=True, metavar="V", help="name the version or column on which it fails")
    parser.add_argument(
        "--out",
        required=True,
        type=Path,
        metavar="FILE.py",
        help="write the file here, and a bug report to FILE.md; a file that you wrote or edited is never replaced",
    )
    parser.add_argument("--arch", metavar="ARCH", help="choose the target, if the case fails on several")
    parser.add_argument(
        "--timeout",
        default=Settings.timeout,
        metavar="SECONDS",
        help="limit the shrinking, and each run of the file, to this long; the default is %(default)g",
    )
    parser.add_argument("--no-shrink", dest="shrink", action="store_false", help="keep the kernel whole")
    parser.epilog = "It runs code from the results folder, so use it only on results that you trust."


def main(arguments: argparse.Namespace) -> int:
    script_path, report_path = destination.paths(arguments.out)
    timeout = convert("timeout", arguments.timeout, "--timeout", None)
    arch = arguments.arch and convert("arch", arguments.arch, "--arch", None)[0]
    results = load(arguments.folder)
    subject, *others = find_subjects(results, arguments.case, arguments.triton, arch)
    result = subject.result
    say(f"{result.case} on {describe(subject.environment)}, {result.target}: {subject.failure.message}")
    if others:
        say(f"This is the first of {len(others) + 1} failures that match. CASE, --triton and --arch choose another.")

    data = saved.find(result, results, arguments.folder)
    launch = data.launch if data else load_launch(arguments.folder, str(subject.failure.launch))
    say(*(f"Note: {gap}." for gap in dict.fromkeys(launch.gaps)))
    try:
        proof, data = _proved(launch, data, subject, results, timeout if arguments.shrink else None, timeout)
    except CompatError as error:
        *_, text = forms.texts(launch, data, subject, subject.environment)
        proof = Proof(text, False, ["The file was not tried."], SECRETS.hide_output(str(error)))

    script, outcome = SECRETS.hide(proof.text), " ".join(proof.sentences)
    script_path.parent.mkdir(parents=True, exist_ok=True)
    written = [*(data.write_beside(script_path) if data else ()), script_path, report_path]
    script_path.write_text(script, encoding="utf-8")
    report = bug_report.render(subject, results, script_path.name, outcome, script, proof.mlir, proof.message)
    report_path.write_text(destination.sealed(SECRETS.hide(report), script), encoding="utf-8")
    print(*(f"Wrote {path}" for path in written), f"{outcome} {proof.detail}".rstrip(), sep="\n")
    return COMPLETE if proof.same else INCOMPLETE


def _proved(
    launch: Launch, data: SavedData | None, subject: Subject, results: Results, seconds: float | None, timeout: float
) -> tuple[Proof, SavedData | None]:
    """Shrink the launch for so many `seconds`, and run its file.

    The file has the whole launch if the smaller one does not show the failure.
    """
    result = subject.result
    gpu = next((gpu for gpu in visible_gpus() if gpu.arch == result.target), None) if result.mode == "gpu" else None
    if data and result.mode == "gpu" and gpu is None:
        raise CompatError(f"It needs a GPU of architecture {result.target}.")
    with ExitStack() as in_use:

        def provide(environment: Environment) -> Built:
            return in_use.enter_context(
                Store(home()).provide(bare_column(environment, gpu, interprets=result.mode == "interpret"))
            )

        prover = Prover(subject, provide(subject.environment), gpu, timeout, provide)
        others = [data.trusted] if data and data.trusted else where_it_holds(subject, results)[:_MOST_GOOD_RELEASES]
        goods = []
        for each in others:
            with suppress(CompatError):
                goods.append(provide(each))
        if seconds and subject.verdict == "timeout":
            print("It is not shrunk, since each try would take the whole time limit.")
        elif seconds and (data or subject.failure.stage in (*COMPILER_STAGES, "load")):
            shrinking = Shrinking(launch, data, subject, prover.bad, goods, gpu)
            with _progress() as tell:
                shrinking.run(seconds, tell)
            print(shrinking.account, flush=True)
            if shrinking.launch is not launch:
                proof = prover.prove(shrinking.launch, shrinking.data, shrinking.good)
                if proof.same:
                    return proof, shrinking.data
                print("The smaller kernel does not show the failure in a file of its own, so the whole one is kept.")
        return prover.prove(launch, data, goods[0].record if goods else None), data


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    console, last = Console(stderr=True, highlight=False), -math.inf

    def tell(statements: int, tries: int) -> None:
        nonlocal last
        so_far = f"{counted(statements, 'statement')} after {tries:,} {'try' if tries == 1 else 'tries'}"
        line = f"Shrinking: {so_far}. Ctrl-C keeps the best so far."
        status.update(line)
        if not console.is_terminal and time.monotonic() > last + _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            console.print(line)

    with console.status("Shrinking: trying the launch as it is.") as status:
        yield tell
