"""`triton-compat scan` lists the names that a project uses and a release lacks. It runs none of the project's code."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from triton_compat.cli.log import show_log
from triton_compat.cli.options import add_options
from triton_compat.cli.streams import say
from triton_compat.core.errors import COMPLETE, GATE_NOT_MET, INCOMPLETE, UsageError
from triton_compat.core.model import Environment, MissingName, Results, Run
from triton_compat.core.wording import counted, first_line, listed, printable
from triton_compat.harness.protocol.filenames import on_disk, spelt
from triton_compat.matrix import config, environments, names
from triton_compat.matrix.config.keys import KEYS
from triton_compat.matrix.execution.limits import usable_cores
from triton_compat.matrix.names import sources
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.suite import existing
from triton_compat.reports.analysis.names import missing, place
from triton_compat.reports.render import labels

_OPTIONS = ("triton", "exclude", "python", "torch", "nightly-index", "matrix", "verbose")
_IGNORE = b"triton-compat: ignore"
_ROOT = Path("/")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="scan this Python file, or all that are in this folder"
    )
    parser.epilog = f"A line with the comment `# {_IGNORE.decode()}` is passed over."
    add_options(parser, _OPTIONS, "scan runs no test, so it takes few of the options of run")


def main(arguments: argparse.Namespace) -> int:
    if arguments.pytest_args:
        raise UsageError("scan runs no test, so nothing can follow --")
    given = {name: value for name in _OPTIONS if (value := getattr(arguments, KEYS[name].field)) is not None}
    settings = config.load(given, Path.cwd())
    show_log(settings.verbose)
    found = sources.read([Path(existing(path, "there is nothing")) for path in arguments.paths], settings.exclude)
    with ExitStack() as held:
        usable, gaps = _tritons(settings, held) if found.of_triton else ([], [])
        checked = names.check(_ROOT, found.of_triton, usable, usable_cores())
    unread = sorted((found.unread | checked.unread).items())
    gaps += [*checked.notes, *(f"{spelt(os.path.relpath(file))} was not scanned: {why}." for file, why in unread)]
    uses = [_from_here(use) for use in checked.missing if not _is_ignored(use, found)]
    records = [built.record for built in checked.asked]
    say(*_lines(uses, records, found.count - len(checked.unread)))
    for gap in gaps:
        print(printable(gap), file=sys.stderr)
    return GATE_NOT_MET if uses else INCOMPLETE if gaps else COMPLETE


def _tritons(settings: Settings, held: ExitStack) -> tuple[list[environments.Built], list[str]]:
    """Install each Triton once, and return those that can be used, with an error for each of the others.

    No other package has a bearing on Triton's names, so none is installed.
    """
    bare = replace(settings, extras=(), requirements=(), libraries=(), env=(), fill=False)
    bare = replace(bare, torch=settings.torch[:1], python=settings.python[:1])
    plan, store = environments.plan(bare, "compile", None), environments.Store(environments.home())
    for note in plan.notes:
        print(note, file=sys.stderr)
    usable, errors = [], []
    with ThreadPoolExecutor(2) as pool:
        try:
            for job in [pool.submit(held.enter_context, store.provide_triton(column)) for column in plan.columns]:
                try:
                    usable.append(job.result())
                except environments.BuildError as error:
                    errors.append(first_line(str(error), 400))
        except KeyboardInterrupt:
            store.stop()
            raise
    return usable, errors


def _is_ignored(use: MissingName, found: sources.Sources) -> bool:
    return _IGNORE in found.of_triton[_ROOT / on_disk(use.source.file)].splitlines()[use.source.line - 1]


def _from_here(use: MissingName) -> MissingName:
    file = _ROOT / use.source.file
    shown = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
    return structs.replace(use, source=structs.replace(use.source, file=str(shown)))


def _lines(uses: list[MissingName], records: list[Environment], files: int) -> Iterator[str]:
    named = {key: name.triton for key, name in labels.names(records).items()}
    run = Run("", "", gpu=None, driver=None, shard=None, planned=0, complete=True, missing_names=uses)
    found = missing(Results(runs=[run], environments=records, results=[]))
    for each in found:
        lacking = listed(named[environment.id] for environment in each.environments)
        yield f"{each.name} is missing from {lacking}, and is used on {counted(len(each.uses), 'line')}:"
        yield from (f"    {place(use)}" for use in each.uses)
        yield from [f"    {each.advice}"] if each.advice else []
    outcome = counted(len({each.name for each in found}), "missing name") if found else "no missing name"
    asked = f" for Triton {listed(named.values())}" if named else ""
    yield f"Scanned {counted(files, 'file')}{asked}: {outcome}."
