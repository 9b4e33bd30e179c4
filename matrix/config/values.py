"""Checks and normalises one value of a setting. `root` is the folder of the file that it was written in."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from urllib.parse import urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from triton_compat.core.architectures import advice, named
from triton_compat.core.errors import UsageError
from triton_compat.matrix.config.libraries import parse_library
from triton_compat.matrix.config.requirements import read as read_requirements
from triton_compat.matrix.config.specs import OVER, parse_extra, parse_torch, parse_triton, relative, split_words
from triton_compat.matrix.config.spelling import unknown
from triton_compat.matrix.config.toml import TomlFloat
from triton_compat.matrix.settings import Variables

MODES = ("auto", "gpu", "compile", "interpret")


def text(value: object, root: Path | None = None) -> str:
    if isinstance(value, TomlFloat):
        raise UsageError(
            f'{value.written} is a TOML float, in which 2.10 and 2.1 are the same number. Quote it: "{value.written}"'
        )
    if not isinstance(value, str) or not value.strip():
        raise UsageError(f"expected text, not {value!r}")
    return value.strip()


def triton(value: object, root: Path | None) -> str:
    return OVER.join(map(str, parse_triton(text(value), root)))


def torch(value: object, root: Path | None) -> str:
    return str(parse_torch(text(value)))


def extra(value: object, root: Path | None) -> str:
    return parse_extra(text(value), root).text


def requirements(value: object, root: Path | None) -> str:
    read_requirements(file := relative(text(value), root))
    return file


def pattern(value: object, root: Path | None) -> str:
    """Return a glob. One with a folder in it starts at the file that it was written in."""
    glob = text(value)
    return relative(glob, root) if "/" in glob.rstrip("/") and not glob.startswith("*") else glob


def library(value: object, root: Path | None) -> str:
    return parse_library(text(value))


def python(value: object, root: Path | None) -> str:
    word = text(value)
    if version := re.fullmatch(r"(?:c?python|py|cp|v|==)?\s*3\.?(\d+)(\.\d+)?", word.lower()):
        return f"3.{version[1]}{version[2] or ''}"
    return str(Path(relative(word, root)).absolute()) if "/" in word else word


def architecture(value: object, root: Path | None) -> str:
    word = str(value) if isinstance(value, int | float) else text(value)
    if name := named(word):
        return name
    raise UsageError(f"unknown architecture {word!r}. {advice(word)}")


def mode(value: object, root: Path | None) -> str:
    word = text(value).lower()
    if word not in MODES:
        raise unknown("mode", word, MODES, {"cuda": "gpu", "cpu": "compile"}.get(word))
    return word


def variables(value: object, root: Path | None) -> Variables:
    if isinstance(value, dict):
        pairs = {name: str(item) if type(item) is int or item == "" else text(item) for name, item in value.items()}
    else:
        assignments = [word.partition("=") for word in words(value)]
        if not all(equals for _, equals, _ in assignments):
            raise UsageError("write NAME=VALUE, with spaces between several")
        pairs = {name: item for name, _, item in assignments}
    for name in pairs:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise UsageError(f"{name!r} is not the name of a variable")
    return tuple(sorted(pairs.items()))


def words(value: object, root: Path | None = None) -> tuple[str, ...]:
    if isinstance(value, list):
        return tuple(str(word) if isinstance(word, str | int) else text(word) for word in value)
    return tuple(split_words(text(value))) if value != "" else ()


def command(value: object, root: Path | None) -> tuple[str, ...]:
    """Split a value of --script into words: a file, `python -m MODULE` or `torchrun`, and then its arguments."""
    whole = isinstance(value, str) and os.path.isfile(relative(text(value), root))  # its name may hold spaces
    parts = [text(value)] if whole else list(words(value))
    if parts and re.fullmatch(r"python[\d.]*", parts[0]):
        del parts[: 1 + (parts[1:2] == ["-u"])]  # a case's output is never buffered
    if parts[:2] == ["-m", "torch.distributed.run"]:
        parts[:2] = ["torchrun"]
    if not parts or parts in (["-m"], ["torchrun"]) or (parts[0].startswith("-") and parts[0] != "-m"):
        raise UsageError("give a program with its arguments: 'train.py --width 64', '-m train' or 'torchrun train.py'")
    if parts[0] == "torchrun" and (nodes := re.search(r" --nnodes[ =](?!1(:\d+)?( |$))\S+", " ".join(parts))):
        raise UsageError(f"a case runs on one machine, so torchrun cannot have{nodes[0]}")
    if parts[0] == "-m":
        return "python", *parts
    if (place := file_place(parts)) is not None:
        parts[place] = relative(parts[place], root)
    return tuple(parts)


def file_place(command: Sequence[str]) -> int | None:
    """Return the position of the program's file among the words of a command, or None if it runs a module."""
    if command[0] not in ("torchrun", "python"):
        return 0
    options = takewhile(lambda word: word not in ("-m", "--module", "--no-python", "--no_python"), command)
    return next((place for place, word in enumerate(options) if word.endswith(".py")), None)


def index(value: object, root: Path | None) -> str:
    location = text(value)
    if re.match(r"(https?|file)://", location):
        try:
            urlsplit(location).port  # noqa: B018
        except ValueError:
            raise UsageError("this is no valid URL; a password's special characters are written as %XX") from None
        return location
    if not path(location, root).is_dir():
        raise UsageError("an index is an http, https or file URL, or a folder that exists")
    return path(location, root).resolve().as_uri()


def path(value: object, root: Path | None) -> Path:
    return Path(relative(text(value), root))


def node_id(value: object, root: Path | None) -> str:
    file, separator, rest = text(value).partition("::")
    return relative(file, root) + separator + rest


def positive(value: object, root: Path | None) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise UsageError(f"expected a number above 0, not {value!r}")
    return number


def percent(value: object, root: Path | None) -> float:
    return positive(str(value).strip().removesuffix("%"), root)


def count(value: object, root: Path | None) -> int:
    if not str(value).strip().isdecimal() or int(str(value)) < 1:
        raise UsageError(f"expected a whole number from 1, not {value!r}")
    return int(str(value))


def seed(value: object, root: Path | None) -> int:
    if not str(value).strip().isdecimal() or int(str(value)) >= 2**32:
        raise UsageError(f"expected a whole number from 0 to {2**32 - 1}, not {value!r}")
    return int(str(value))


def shard(value: object, root: Path | None) -> tuple[int, int]:
    parts = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", str(value))
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise UsageError(f"expected I/N with I from 1 to N, such as 2/4, not {value!r}")
    return int(parts[1]), int(parts[2])


def specifier(value: object, root: Path | None) -> str:
    word = text(value).lower().removeprefix("triton").strip()
    if bare := re.fullmatch(r"v?(\d+\.\d+)(\.\S+)?", word):
        word = f"=={bare[1]}{bare[2] or '.*'}"
    try:
        SpecifierSet(word)
    except InvalidSpecifier:
        raise UsageError(f"{value!r} is no version specifier. Write one such as '>=3.2' or '>=3.0,<3.6'") from None
    return word


def anchor(value: object, root: Path | None) -> str:
    return re.sub(r"^(==\s*|v)(?=\d)", "", text(value))


def switch(value: object, root: Path | None) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"expected true or false without quotes, not {value!r}")
    return value
