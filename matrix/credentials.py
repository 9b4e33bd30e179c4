"""Keeps passwords and tokens out of whatever is printed or saved."""

import re

_USER_INFO = re.compile(r"(?<=://)[^/\s]+@")
_QUERY = re.compile(r"(\b[a-z+]+://[^\s?]+\?)[^\s#'\"`)]+")
_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)", re.I)
HIDDEN = "****"


def redact(text: str) -> str:
    """`text` without the user, password and query of any URL in it."""
    return _QUERY.sub(rf"\1{HIDDEN}", _USER_INFO.sub(f"{HIDDEN}@", text))


def redact_variable(name: str, value: str) -> str:
    return HIDDEN if _SECRET_NAME.search(name) else redact(value)
