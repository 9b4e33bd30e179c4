"""`triton-compat explain` says what a pasted error means, and what to try. It needs no environment."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from triton_compat.cli.streams import say
from triton_compat.core.architectures import ARCHITECTURES
from triton_compat.core.causes import CAUSES, advice_for
from triton_compat.core.errors import COMPLETE, UsageError
from triton_compat.core.model import Failure
from triton_compat.core.wording import listed, printable
from triton_compat.reports.analysis.explain import clues
from triton_compat.reports.analysis.explain.bugs import bug_with
from triton_compat.reports.analysis.explain.pasted import failures_in, is_known, is_vague

_MOST_OTHERS = 4
_FIRST_RELEASE = "2.0.0"
_OF_THE_CALLER = ("missing-api", "language-rule", "stray-keyword")  # causes that only an edit of the code cures


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="read the traceback or log from this file, and not from standard input"
    )


def main(arguments: argparse.Namespace) -> int:
    text = _read(arguments.file)
    card = clues.card_in(text)
    failures = failures_in(text, card.targets[0] if card and len(card.targets) == 1 else None)
    lines = _known(failures, text, card) if failures and is_known(failures[0]) else _unknown(failures, text, card)
    say(*lines)
    return COMPLETE


def _read(file: str | None) -> str:
    piped = file in (None, "-")
    name = "standard input" if piped else str(file)
    if piped and sys.stdin.isatty():
        print("Paste the error, and then press Ctrl-D.", file=sys.stderr)
    try:
        data = sys.stdin.buffer.read() if piped else Path(name).read_bytes()
    except OSError as error:
        hint = " To explain the text itself, pipe it in." if " " in name else ""
        raise UsageError(f"cannot read {printable(name[:200])}: {error.strerror}.{hint}") from None
    text = data.decode("utf-8-sig", errors="replace")
    if "\0" in text[:100]:
        raise UsageError(f"{name} is not UTF-8 text. If it is UTF-16, as PowerShell writes, save it as UTF-8")
    if not text or text.isspace():
        raise UsageError(f"{name} is empty, so there is no error to explain")
    return text


def _known(failures: Sequence[Failure], text: str, card: clues.CardGuess | None) -> Iterator[str]:
    failure, cause = failures[0], CAUSES[failures[0].cause]
    yield f"Error:  {failure.message}"
    if failure.compiler_pass:
        yield f"Pass:   {failure.compiler_pass}"
    yield f"Cause:  {cause.title} ({failure.cause}). {cause.meaning}"
    package = clues.package_in(text, failure.message)
    if package and failure.cause in _OF_THE_CALLER:
        yield f"Try:    The code at fault is in the installed package {package}, so upgrade that package."
        yield "        If its newest version fails too, take the Triton that it was written for."
    else:
        yield f"Try:    {advice_for(failure)}"
    if package and cause.tunable:
        yield f"        The kernel is launched by the installed package {package}. A newer version may avoid this."
    if bug := bug_with(failure.message):
        yield f"Seen:   Our own runs met this error on Triton {listed(bug.releases)} for {bug.target}."
        if bug.fixed:
            yield f"Fixed:  Of the releases that we tested, {bug.fixed} is the first that is free of it."
    yield from _commands(text, failure, card)
    others = [other for other in failures[1:] if is_known(other) and not is_vague(other)]
    for other in others[:_MOST_OTHERS]:
        yield f"Also:   {other.message} ({other.cause})"
    if len(others) > _MOST_OTHERS:
        yield f"Also:   {len(others) - _MOST_OTHERS} more."


def _unknown(failures: Sequence[Failure], text: str, card: clues.CardGuess | None) -> Iterator[str]:
    if failures:
        yield f"Error:  {failures[0].message}"
    yield "Cause:  triton-compat does not know this error."
    yield "Try:    Paste all of standard error too, since the compiler writes its reasons above Python's traceback."
    yield from _commands(text, None, card)


def _commands(text: str, failure: Failure | None, card: clues.CardGuess | None) -> Iterator[str]:
    """Yield the card that the text shows, and the commands that check the user's own code on it."""
    options = ["--torch", "paired"] if failure and failure.cause == "torch-triton-mismatch" else []
    if card:
        first, *others = card.targets
        yield f"Card:   {first}, since {card.why}." + (f" It may also be one of {listed(others)}." if others else "")
        options += ["--arch", first]
        oldest = ARCHITECTURES[first].oldest_triton if first in ARCHITECTURES and not others else _FIRST_RELEASE
        if failure and failure.cause == "unsupported-target" and oldest != _FIRST_RELEASE:
            yield f"        The first Triton that knows this card is {oldest}."
    file = clues.users_file(text)
    path = shlex.quote(f"./{file}" if file.startswith("-") else file) if file else "YOUR_TESTS_OR_SCRIPT"
    yield "Check:  To see which releases your own code works on:"
    yield f"          {' '.join(['triton-compat run', path, *options])}"
    if failure and CAUSES[failure.cause].tunable:
        yield "        Then, to search for a change that makes a case work on your release:"
        yield "          triton-compat workaround compat-report CASE --triton VERSION"
