"""Reads `replacements.toml`, which says what to use in place of a name that a release lacks."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

# Each key is a way in which Python says that a name is missing. Its value spells that name as the table does.
_MISSING = {
    r"(?:module )?'([\w.]+)' (?:object )?has no attribute '(\w+)'": r"\1.\2",
    r"cannot import name '(\w+)' from '([\w.]+)'": r"\2.\1",
    r"No module named '([\w.]+)'": r"\1",
    r"([\w.]+)\(\) got an unexpected keyword argument '(\w+)'": r"\1(\2=)",
    r"Keyword argument (\w+) was specified but unrecognised": r"(\1=)",
}


class Replacement(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    names: tuple[str, ...]
    advice: str
    use: tuple[str, ...] = ()
    messages: tuple[str, ...] = ()  # of a name that is still there, only to raise


_TABLE = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=dict[str, list[Replacement]])


def replacement_of(name: str, message: str = "") -> Replacement | None:
    """Look up a full name, such as `triton.language.load` or, for an argument, `triton.language.load(mask=)`."""
    last = name.partition("(")[0].rpartition(".")[2]
    for entry in _TABLE["replacement"]:
        if _matches(name, entry.names) or _matches(message, entry.messages):
            use = tuple(each.format(name=last) for each in entry.use)
            return Replacement((name,), entry.advice.format(name=last), use)
    return None


def missing_name(message: str) -> str:
    """Return the name that an error says is missing, or an empty string."""
    found = (match.expand(name) for pattern, name in _MISSING.items() if (match := re.search(pattern, message)))
    return next(found, "")


def advice_on(message: str) -> str | None:
    replacement = replacement_of(missing_name(message), message)
    return replacement.advice if replacement else None


def _matches(text: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns)
