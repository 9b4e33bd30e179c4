"""Writes the Markdown text that goes upstream with a reproducer."""

from __future__ import annotations

import re
import shlex
from itertools import takewhile

from triton_compat.core.causes import CAUSES
from triton_compat.core.model import Results
from triton_compat.core.ordering import environments_in_order
from triton_compat.matrix.reproducer.subject import Subject
from triton_compat.matrix.rerun import cell_in
from triton_compat.reports.analysis.judgement import judge

_MOST_LINES = 80  # of a file that the report quotes


def render(
    subject: Subject,
    results: Results,
    script_name: str,
    outcome: str,
    script: str = "",
    mlir: str | None = None,
    message: str = "",
) -> str:
    """Return the report. `message` is what the file itself fails with, which may have other figures than the case."""
    environment, result, failure = subject.environment, subject.result, subject.failure
    cause = CAUSES.get(failure.cause, CAUSES["unknown"])
    driver = next((run.driver for run in results.runs if run.id == result.run), None)
    ran_on = {"gpu": f"{result.gpu}, driver {driver}", "compile": "compiled without a GPU", "interpret": "interpreted"}
    facts = {
        "Triton": f"{environment.distribution} {environment.triton}",
        "torch": environment.torch,
        "Python": environment.python,
        "Target": f"{result.target} ({ran_on[result.mode]})",
        "ptxas": environment.ptxas if failure.stage == "ptxas" else None,
        "Variables": ", ".join(f"`{name}`" for name in environment.variables),
        "Stage": failure.stage + (f", in the pass {failure.compiler_pass}" if failure.compiler_pass else ""),
        **_history(subject, results),
    }
    place = f" in `{failure.kernel}`" if failure.kernel else ""
    parts = [
        f"# {cause.title}{place}, Triton {environment.triton}, {result.target}",
        _block(message or failure.message),
        "\n".join(f"- {name}: {value}" for name, value in facts.items() if value),
        f"## To reproduce\n\n{_block(shlex.join(['uv', 'run', script_name]))}\n\n{outcome}",
        script and script.count("\n") <= _MOST_LINES and _block(script.rstrip(), "python"),
        mlir and f"<details><summary>Triton's own reproducer</summary>\n\n{_block(mlir, 'mlir')}\n\n</details>",
    ]
    return "\n\n".join(part for part in parts if part) + "\n"


def _history(subject: Subject, results: Results) -> dict[str, str | None]:
    """Name the builds around this failure, among those of the results that differ from its own in Triton alone."""
    own = subject.environment
    if subject.result.standing != "fails" or own.kind not in ("release", "nightly"):
        return {}
    line = [
        (each, judge(cell, subject.result))
        for each in environments_in_order(results)
        if each.series == own.series and each.kind in ("release", "nightly")
        if (cell := cell_in(each.id, subject.result, results))
    ]
    place = [each.id for each, _ in line].index(own.id)
    earlier = line[:place][::-1]
    since_good = takewhile(lambda build: build[1] != "good", earlier)
    first_bad = [own, *(each for each, judgement in since_good if judgement == "bad")][-1]
    last_good = next((each.triton for each, judgement in earlier if judgement == "good"), None)
    return {
        "Last good": last_good,
        "First bad of those tested": last_good and first_bad.triton,
        "Good again in": next((each.triton for each, judgement in line[place:] if judgement == "good"), None),
        "Tested": ", ".join(str(each.triton) for each, _ in line),
    }


def _block(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
