"""The `triton-compat` command picks a subcommand, and turns errors into messages and exit codes."""

from __future__ import annotations

import argparse
import importlib
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from triton_compat.cli.streams import guard_streams
from triton_compat.core.errors import INCOMPLETE, CompatError
from triton_compat.core.secrets import SECRETS
from triton_compat.core.secrets.finding import in_words
from triton_compat.matrix.config.file import read_project

# Each is a module here with `configure(parser)` and `main(arguments) -> int`, imported only when it is used.
COMMANDS = {
    "run": "run tests on many Triton and torch versions, and write the report",
    "check": "run any command once, and try its kernels' launches on other releases",
    "replay": "try the launches of a results folder on other releases and cards",
    "scan": "list the names that a project uses and a release lacks, without running it",
    "report": "merge results folders, and draw the report again",
    "pin": "print the Triton requirement that the results support",
    "bisect": "find the build that broke or fixed a case",
    "reproduce": "write one file that shows a failure, to send upstream",
    "workaround": "search for the cheapest change that makes a failing case work, or a slower one fast again",
    "explain": "say what a pasted error means, and what to try",
    "envs": "build environments ahead of a run, list them or remove them",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(SECRETS.hide_output(message))


class _Version(argparse.Action):
    """Prints the version. Unlike argparse's own action, it spares the other commands the slow look-up."""

    def __call__(self, parser: argparse.ArgumentParser, *given: object, **more: object) -> NoReturn:
        print(parser.prog, importlib.import_module("importlib.metadata").version("triton-compat"))
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    guard_streams()
    words = list(sys.argv[1:] if argv is None else argv)
    _learn_secrets(words)
    split = words.index("--") if "--" in words else len(words)
    overview = _overview()
    name = overview.parse_args(words[:1]).command
    command = importlib.import_module(f"triton_compat.cli.{name}")
    description = f"{COMMANDS[name][0].upper()}{COMMANDS[name][1:]}."
    parser = _Parser(prog=f"triton-compat {name}", description=description, allow_abbrev=False)
    command.configure(parser)
    arguments = parser.parse_intermixed_args(words[1:split])
    arguments.pytest_args = words[split + 1 :]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return int(command.main(arguments))
    except CompatError as error:
        print("triton-compat:", SECRETS.hide_output(str(error)), file=sys.stderr)
        return error.exit_code
    except OSError as error:
        print("triton-compat:", SECRETS.hide_output(str(error)), file=sys.stderr)
        return INCOMPLETE
    except KeyboardInterrupt:
        print("triton-compat: interrupted", file=sys.stderr)
        return INCOMPLETE
    except Exception:  # Python's own exit code, 1, would read as a gate that was not met
        sys.stderr.write(SECRETS.hide_output(traceback.format_exc()))
        return INCOMPLETE


def _learn_secrets(words: Sequence[str]) -> None:
    """Learn the secrets of pyproject.toml before those of the arguments, so that every command names them alike."""
    with suppress(Exception):  # a command that needs the file says what is wrong with it
        read_project(Path.cwd())
    SECRETS.learn(in_words(words))


def _overview() -> argparse.ArgumentParser:
    parser = _Parser(prog="triton-compat", description="Find out which Triton and torch versions your kernels work on.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version of triton-compat")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser
