"""Offers the settings as options of a command, and reads them back."""

from __future__ import annotations

import argparse
import re
import shlex
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from triton_compat.cli.log import show_log
from triton_compat.core.errors import UsageError
from triton_compat.matrix import config
from triton_compat.matrix.config.keys import KEYS
from triton_compat.matrix.config.spelling import closest
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.suite import find_suites

# The options of `run`.
OPTIONS = {name: key for name, key in KEYS.items() if key.help and name not in ("keep-data", "against", "exclude")}


def add_run_options(parser: argparse.ArgumentParser, hidden: Collection[str] = ()) -> None:
    add_options(parser, OPTIONS, "Arguments for pytest go after --, and a script's inside --script 'FILE ARGS'", hidden)


def add_options(
    parser: argparse.ArgumentParser, names: Collection[str], hint: str, hidden: Collection[str] = ()
) -> None:
    """Add an option for each of the settings `names`. Those in `hidden` are accepted, and left out of --help.

    The parser answers with `hint` to a word that is no option, and is not close to one.
    """
    parser.error = partial(_refuse, parser.error, names, hint)  # type: ignore[method-assign]
    group = parser.add_argument_group("settings", "Each is also a key of [tool.triton-compat] in pyproject.toml.")
    for name, key in ((name, KEYS[name]) for name in names):
        flags = [f"-{name[0]}", f"--{name}"] if name in ("jobs", "verbose") else [f"--{name}"]
        text = argparse.SUPPRESS if name in hidden else f"{key.help}; repeats" if key.repeats else key.help
        if key.metavar:
            action = "append" if key.repeats else "store"
            group.add_argument(*flags, dest=key.field, action=action, metavar=key.metavar, help=text)
        else:
            group.add_argument(*flags, dest=key.field, action=argparse.BooleanOptionalAction, help=text)


def settings_from(arguments: argparse.Namespace, paths: Sequence[str]) -> Settings:
    given = {name: getattr(arguments, key.field) for name, key in OPTIONS.items()}
    given |= {"paths": list(map(str, paths)) or None, "pytest-args": list(arguments.pytest_args) or None}
    settings = config.load({name: value for name, value in given.items() if value is not None}, Path.cwd())
    show_log(settings.verbose)
    first = find_suites(settings)[0]  # finds a mistyped path before anything is installed
    if first.scripts and (stray := arguments.pytest_args):
        command = shlex.join([*next(iter(first.scripts.values())).argv, *stray])
        raise UsageError(f"what follows -- is for pytest. For a script, write --script {shlex.quote(command)}")
    return settings


def _refuse(error: Callable[[str], NoReturn], names: Collection[str], hint: str, message: str) -> NoReturn:
    """End with argparse's own message, and add a suggestion if it is about an unknown option."""
    if message.startswith("unrecognized arguments:"):
        guess = (stray := re.search(r" --?([\w-]+)", message)) and closest(stray[1], names, cutoff=0.7)
        message += f". Did you mean --{guess}?" if guess else f". {hint}"
    error(message)
