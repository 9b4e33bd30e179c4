"""Reads a requirements file of pip's, as the values of --with that it stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from triton_compat.core.errors import UsageError
from triton_compat.core.secrets import SECRETS
from triton_compat.core.secrets.finding import in_words
from triton_compat.matrix.config.specs import Extra, parse_extra, split_words
from triton_compat.matrix.settings import Settings

_SHORT = {"r": "requirement", "c": "constraint", "e": "editable", "i": "index-url", "f": "find-links"}
_OPTION = re.compile(r"(?:--([\w-]+)=?|-(\w))\s*(.*)")
_PLACES = ("index-url", "extra-index-url", "find-links", "constraint")
_FOR_PIP = (*_PLACES, "no-index", "pre", "trusted-host", "only-binary", "no-binary")  # as in pip's own settings
_WITHOUT_EFFECT = ("prefer-binary", "require-hashes", "use-feature")
_OF_ONE_REQUIREMENT = re.compile(r"\s+--hash[= ]\s*\S+")
_EGG = re.compile(r"([a-z+]+://[^#]+)#(?:(.*)&)?egg=([\w.\[\],-]+)(?:&(.*))?")


def all_extras(settings: Settings) -> list[Extra]:
    """Return the packages of --with, and then those of --with-requirements."""
    return [*map(parse_extra, settings.extras), *(extra for file in settings.requirements for extra in read(file))]


def read(name: str) -> list[Extra]:
    """Return the packages that a requirements file lists. Each carries the settings of pip that the file makes."""
    settings: dict[str, str] = {}
    extras = list(_extras(Path(name), settings, ()))
    return [replace(extra, file=name, settings=tuple(settings.items())) for extra in extras]


def _extras(file: Path, settings: dict[str, str], including: tuple[Path, ...]) -> Iterator[Extra]:
    """Yield a file's packages, and add its options to `settings`. `including` are the files that led to this one."""
    if file.resolve() in including:
        raise UsageError(f"{file} includes itself")
    for number, line in _lines(file):
        try:
            option = _OPTION.fullmatch(line)
            name = option and (option[1] or _SHORT.get(option[2]))
            value = " ".join(split_words(option[3])) if option else line
            if name == "requirement":
                yield from _extras(file.parent / value, settings, (*including, file.resolve()))
            elif name in _FOR_PIP:
                is_path = name in _PLACES and "://" not in value
                value = (file.parent / os.path.expanduser(value)).resolve().as_uri() if is_path else value or "1"
                settings[name] = value if name == "index-url" else f"{settings.get(name, '')} {value}".strip()
            elif name == "editable" or not option:
                yield _extra(_OF_ONE_REQUIREMENT.sub("", value), file)
            elif name not in _WITHOUT_EFFECT:
                raise UsageError(f"{line.split()[0]} is no option of a requirements file")
        except UsageError as error:
            raise UsageError(f"{file}, line {number}: {error}") from None


def _lines(file: Path) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines without comments, with continued lines joined, and with each `${NAME}` filled in."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8. Save it again in that encoding") from None
    if file.suffix in (".toml", ".cfg", ".py"):
        raise UsageError(f"{file} is no requirements file. To install that project, give its folder to --with")
    pending = ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        pending += re.sub(r"(^|\s)#.*", "", line).rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
        elif whole := re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: os.environ.get(found[1], found[0]), pending).strip():
            SECRETS.learn(in_words(whole.split()))
            yield number, whole
            pending = ""


def _extra(text: str, file: Path) -> Extra:
    """Parse one line. As with pip, a path starts at the working directory, or failing that at the file's folder."""
    if egg := _EGG.fullmatch(text):
        fragment = "&".join(filter(None, (egg[2], egg[4])))
        text = f"{egg[3]} @ {egg[1]}{'#' * bool(fragment)}{fragment}"
    elif wheel := re.fullmatch(r"[a-z]+://\S+/([\w.]+)-[^/\s]+\.whl(#\S*)?", text):
        text = f"{wheel[1]} @ {text}"
    try:
        return parse_extra(text)
    except UsageError:
        return parse_extra(text, file.parent)
