"""Decides which parts of a command line, a setting or a variable are secrets, and what each is called."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

HIDDEN = "****"  # stands for text that cannot be put back
REFERENCE = re.compile(r"<secret:(\w+)>")  # stands for the whole value of the variable that it names
URL = re.compile(r"(?<=\w)://(?!/)[^\s'\"`]+")  # a URL of another machine, without its scheme
TOKEN = re.compile(
    r"(?:hf_|gh[pousr]_)(?:(?=[A-Za-z]*\d)[A-Za-z\d]{12,}|[A-Za-z]{26,})"
    r"|\b(?:sk-|github_pat_|glpat-|xox[abps]-|pypi-AgE|wandb_v1_)[\w-]{16,}"
    r"|\bA[KS]IA[A-Z\d]{16}\b|(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}"
)

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASS(WORD|WD|PHRASE)|CREDENTIALS?|(API|ACCESS|PRIVATE|SECRET)_?KEYS?)(_|\d*$)"
    r"|(^|_)(KEY|PAT|PASS|PWD?|AUTH|AUTHORIZATION|COOKIE|JWT)_?\d*$"
)
# A name like these is only a hint, which counts if the next word looks random.
_HINT = re.compile(r"(TOKENS?|SECRETS?|PASS\w*|CRED\w*|KEYS?|AUTH|AUTHORIZATION|(^|_)PAT|HEADERS?)(_|\d*$)")
# Values of one or two characters, numbers of up to five digits and switches stay readable under any name.
_ORDINARY = re.compile(r".{0,2}|[-+\d.]{1,5}(?<!\.\d\.\d)|true|false|yes|off|none|null|auto", re.IGNORECASE)
_TEST_ID = re.compile(r"\.py::\S+")  # `test_tokens[fp16-2-1024]` has no secret, and results show it anyway
_OPTION = re.compile(r"--[A-Za-z][\w.-]*|-[A-Za-z]")
_ASSIGNMENT = re.compile(r"([-+]*[A-Za-z_][\w.-]*)=(.*)", re.DOTALL)
# This finds a name and its value inside a list such as `user=me;password=X`, in JSON, or in an HTTP header.
_INNER = re.compile(
    r"""(?<=[,;&])([\w.-]+)=([^\s,;&]+)|["']([\w.-]+)["']\s*:\s*["']([^"']+)["']"""
    r"|^([\w-]+): +(?:(?:Bearer|Basic|[Tt]oken) +)?(\S+)$"
)
# The second form is a password with a slash in it. `git` is everyone's user over SSH.
_LOGIN = re.compile(r"://(?!git@)([^/]+|[^/:]+:(?!\d+/).*)@")


class Secret(NamedTuple):
    name: str  # the name of a variable that could hold it
    value: str


def in_words(words: Sequence[str], name: str = "") -> Iterator[Secret]:
    """Yield the secrets of a command line. Words that follow no option are values of `name`."""
    for before, word in zip(["", *words], words, strict=False):
        is_value = _OPTION.fullmatch(before) and not _OPTION.fullmatch(word.partition("=")[0])
        yield from in_value(before if is_value else name, word)
    yield from _after_hints(" ".join(words))


def in_value(name: str, value: str) -> Iterator[Secret]:
    """Yield the secrets in the value of an option or a variable: all of it, if `name` says so, and then its parts."""
    name, value = _as_variable(name), REFERENCE.sub(HIDDEN, value).strip()
    if (is_secrets_name := _SECRET_NAME.search(name)) and not _is_path(value):
        yield from _unless_ordinary(name, value)
    inherited = "" if is_secrets_name else name
    words, assignment = _split(value), _ASSIGNMENT.fullmatch(value)
    if assignment and (value[0] == "-" or len(words) == 1 or not all("=" in word for word in words)):
        yield from in_value(*assignment.groups())
    elif len(words) > 1:
        yield from in_words(words, inherited)
    if len(words) == 1 and not assignment:
        for url in URL.findall(f"http://{value}" if name.endswith("PROXY") and "://" not in value else value):
            yield from in_url(url, name)
        yield from (Secret(_joined(name, "TOKEN"), token) for token in TOKEN.findall(value))
    for match in _INNER.finditer(URL.sub("", value)):
        yield from in_value(*filter(None, match.groups()))
    yield from _after_hints(f"{name} {value}")


def _after_hints(text: str) -> Iterator[Secret]:
    """Yield the random words after a name that hints at a secret, as in `--set api_key X` or `{api_keys: [X]}`."""
    name, text = "", _TEST_ID.sub("", URL.sub("", REFERENCE.sub(HIDDEN, text)))
    for word in re.findall(r"[\w./+~-]+(?:=+(?!\S))?", text):
        if name and _is_random(word.lstrip("-")) and not _is_path(word):
            yield Secret(name, word)
        elif word not in ("Basic", "Bearer"):
            name = variable if _HINT.search(variable := _as_variable(word)) else ""


def in_url(url: str, name: str = "") -> Iterator[Secret]:
    """Yield a URL's login and query, and the parts of these and of its path that a program may print alone."""
    if login := _LOGIN.match(url):
        user, _, password = login[1].partition(":")
        yield from _unless_ordinary(_joined(name, "LOGIN"), login[1])
        yield from _unless_ordinary(_joined(name, "PASSWORD"), password)
        if password and _is_random(user):
            yield Secret(_joined(name, "TOKEN"), user)
    path, _, query = url[login.end() if login else len("://") :].partition("#")[0].partition("?")
    for part in path.split("/")[1:]:
        is_commit = re.fullmatch("[0-9a-f]{40,}", part) and not re.search("INDEX|LINKS", name)
        if _is_random(part) and not is_commit:
            yield Secret(_joined(name, "TOKEN"), part)
    yield from _unless_ordinary(_joined(name, "QUERY"), query)
    for key, _, item in (pair.partition("=") for pair in query.split("&")):
        if _SECRET_NAME.search(_as_variable(key)) or _is_random(item.replace("%", "")):
            yield from _unless_ordinary(_joined(name, _as_variable(key)), item)


def without_login(text: str) -> str:
    """Remove the login and the query of any URL in `text`. A netrc file or a keyring can still open such a URL."""
    return URL.sub(lambda url: re.sub(r"\?[^#]*", "", _LOGIN.sub("://", url[0], count=1), count=1), text)


def _unless_ordinary(name: str, value: str) -> Iterator[Secret]:
    if not (_ORDINARY.fullmatch(value) or HIDDEN in value or REFERENCE.search(value)):
        yield Secret(name, value)


def _is_random(part: str) -> bool:
    """Tell whether a word looks more like a token than like the name of a folder, a model or a file.

    Such a name is short, or made of words and numbers with separators between them. A token changes often between
    letters and digits, or has a long run with no separator.
    """
    if not re.fullmatch(r"[\w=+~-]{10,}", part, re.ASCII):
        return False
    changes = len(re.findall(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])", part))
    runs = re.findall(r"[A-Za-z\d]{10,}", part)
    return changes >= 5 or any(len(run) >= 16 or not (run.isalpha() or run.isdigit()) for run in runs)


def _is_path(value: str) -> bool:
    """Tell whether the value names a file. A file may hold a secret, but its name is none."""
    return bool(re.search("[/.]", value)) and os.path.exists(os.path.expanduser(value.replace("\0", "")))


def _split(text: str) -> list[str]:
    if len(words := text.split()) < 2:
        return words
    try:
        return max(shlex.split(text), words, key=lambda each: len(each) > 1)
    except ValueError:
        return words


def _as_variable(name: str) -> str:
    """Spell a name as a variable: `--hf-token`, `hf.token` and `hfToken` are all HF_TOKEN."""
    return re.sub(r"[^A-Za-z\d]+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").upper()


def _joined(name: str, part: str) -> str:
    return f"{name}_{part}".strip("_")
