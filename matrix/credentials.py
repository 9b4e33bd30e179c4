"""Keeps passwords and tokens out of whatever is printed or saved."""

import re
from collections.abc import Sequence

# The second form is a password with a slash in it. `git` is everyone's user over SSH.
_USER_INFO = re.compile(r"(?<=://)(?!git@)(?:[^/\s]+|[^/\s:]+:(?!\d+/)\S*)@")
_QUERY = re.compile(r"(\b[a-z+]+://[^\s?]+\?)[^\s#'\"`)]+")
_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)", re.I)
HIDDEN = "****"


def redact(text: str) -> str:
    """`text` without the user, password and query of any URL in it."""
    return _QUERY.sub(rf"\1{HIDDEN}", _USER_INFO.sub(f"{HIDDEN}@", text))


def without_login(text: str) -> str:
    """Like `redact`, but still a URL that a netrc file or a keyring can open."""
    return redact(text).replace(f"://{HIDDEN}@", "://")


def redact_variable(name: str, value: str) -> str:
    return HIDDEN if _SECRET_NAME.search(name) and value not in ("", "0", "1") else redact(value)


def redact_arguments(words: Sequence[str]) -> list[str]:
    """A command line without the values of options that are named like secrets, as `--hf-token` is."""
    shown = []
    for before, word in zip(["", *words], words, strict=False):
        option, equals, _ = word.partition("=")
        if equals and _takes_a_secret(option):
            shown.append(f"{option}={HIDDEN}")
        elif _takes_a_secret(before) and "=" not in before:
            shown.append(HIDDEN)
        else:
            shown.append(redact(word))
    return shown


def _takes_a_secret(option: str) -> bool:
    return option.startswith("--") and bool(_SECRET_NAME.search(option.replace("-", "_")))
