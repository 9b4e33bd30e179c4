"""`triton-compat bisect` finds the build at which a case broke, or was fixed."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from rich.console import Console

from triton_compat.cli.options import add_run_options, settings_from
from triton_compat.cli.progress import Display
from triton_compat.cli.streams import say
from triton_compat.core.errors import COMPLETE, INCOMPLETE, CompatError, UsageError
from triton_compat.core.model import Result
from triton_compat.core.wording import counted, listed
from triton_compat.matrix.bisection import upstream
from triton_compat.matrix.bisection.bisection import Bisection, BuildResult, Neighbours
from triton_compat.matrix.bisection.neighbours import describe_ir
from triton_compat.matrix.config.keys import KEYS
from triton_compat.matrix.config.specs import parse_triton
from triton_compat.matrix.environments import Column, builds_between
from triton_compat.matrix.targets import choose_mode
from triton_compat.reports import attachments, folder
from triton_compat.reports.analysis import completeness, drift
from triton_compat.reports.publish import publish

# These options of `run` would contradict a bisection. The same keys in pyproject.toml are passed over.
_NOT_HERE = ("triton", "shard", "baseline", "require", "allow-unknown", "anchor", "fill")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s NODEID --good V --bad V [options] [-- PYTEST ARGS]"
    parser.add_argument(
        "case", nargs="?", metavar="NODEID", help="follow this test, such as tests/test_x.py::test_y, or this script"
    )
    parser.add_argument(
        "--good", required=True, metavar="V", help="the case holds on this release, nightly or wheel file"
    )
    parser.add_argument(
        "--bad",
        required=True,
        metavar="V",
        help="the case fails, drifts or is slower on this build; if it is the older one, the fix is searched for",
    )
    add_run_options(parser, hidden=_NOT_HERE)
    parser.epilog = (
        "No report is written unless you pass --out. In gpu mode each Triton comes with its own torch, so name one"
        " with --torch to vary Triton alone."
    )


def main(arguments: argparse.Namespace) -> int:
    for name in _NOT_HERE:
        if getattr(arguments, KEYS[name].field) is not None:
            raise UsageError(f"--{name} does not apply to bisect, which tests the builds from --good to --bad")
    if (arguments.case is not None) + len(arguments.scripts or ()) != 1:
        raise UsageError("bisect follows one case: give a NODEID, or one --script")
    settings = settings_from(arguments, [] if arguments.case is None else [arguments.case])
    settings = replace(settings, cases=None, list_cases=False)
    if arguments.out is not None:
        folder.check_writable(settings.out)
    mode, gpus = choose_mode(settings)
    gpu = gpus[0] if gpus else None
    columns = builds_between(settings, mode, gpu, arguments.good, arguments.bad)
    good_is_newest = _names(arguments.good, columns[-1])
    builds = [column.label.partition(", ")[0] for column in columns]  # the rest is the same in all
    say(f"Mode {mode}, {counted(len(builds), 'build')}: {listed(builds)}")
    if settings.dry_run:
        return COMPLETE

    display = Display(Console(stderr=True, highlight=False, soft_wrap=True))
    with tempfile.TemporaryDirectory(prefix="triton-compat-") as name:
        bisection = Bisection(settings, columns, Path(name), display)
        with display.bars:
            (good, bad), *others = bisection.check_ends(good_is_newest=good_is_newest)
            say(f"Following {_cell(bad.result)}")
            if others:
                say(f"These changed too, perhaps elsewhere: {listed((_cell(end.result) for _, end in others), 5)}")
            _tell(good)
            _tell(bad)
            found = bisection.narrow(bad, _tell)
        if shuffled := completeness.shuffled(bisection.results):
            raise CompatError(shuffled[0])
        say("", *describe_ir(found, Path(name), settings))
        if arguments.out is not None:
            results = bisection.results
            with folder.reserved(settings.out):
                attachments.copy_attachments(results.results, Path(name), settings.out)
                publish(drift.measured(results, settings.out, good.environment.id), settings.out)
            say(f"The report on the builds that were tested: {settings.out / 'index.html'}")
    say("", *_conclusion(found))
    return INCOMPLETE if found.skipped else COMPLETE


def _names(text: str, newest: Column) -> bool:
    """Return whether `text`, which names one end of the search, names the newest."""
    if text.endswith(".whl"):
        return Path(text).name == Path(newest.triton[0].value).name
    spec, version = parse_triton(text)[0], newest.choice.triton[0].version
    if spec.form == "range":
        return SpecifierSet(spec.value).contains(version, prereleases=True)
    return spec.form in ("latest", "nightly") or spec.value == version


def _cell(result: Result | None) -> str:
    assert result is not None
    return f"{result.case} on {result.target}"


def _tell(build: BuildResult) -> None:
    fails = build.result is not None and build.result.standing == "fails"
    skipped = "skipped, as it fails in another way" if fails else "skipped, as it cannot be tested"
    say(f"{build.name}: {skipped if build.judgement == 'untestable' else build.judgement} ({build.account})")


def _conclusion(found: Neighbours) -> Iterator[str]:
    """Yield the answer. Its last line names the build that was found, and others only if they were skipped."""
    bad, end = found.good_and_bad[1], found.followed
    here, there = (build.result and build.result.failure for build in (bad, end))
    if here and there and here.group != there.group:
        yield f"The message on {bad.name} differs from the one on {end.name}. The two were taken for one failure."
    if link := upstream.comparison(found.before.environment, found.after.environment):
        yield f"Upstream's changes: {link}"
    broke = found.after.judgement == "bad"
    yield f"Last {'good' if broke else 'bad'} build: {found.before.name}"
    doubt = f", or one of those skipped just before it: {listed(build.name for build in found.skipped)}"
    yield f"First {'bad' if broke else 'fixed'} build: {found.after.name}{doubt if found.skipped else ''}"
