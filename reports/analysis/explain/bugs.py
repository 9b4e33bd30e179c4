"""Reads `bugs.toml`, which says where we met some bugs of the compiler, and which release fixed them."""

from pathlib import Path

import msgspec


class Bug(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    message: str  # a part of the root message that no other bug is likely to have
    case: str  # a test that meets it, relative to tests/samples
    target: str
    releases: list[str]  # on which that test met it, from old to new
    fixed: str | None = None  # the next release that we tested, if the test holds there


BUGS = msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=dict[str, list[Bug]])["bug"]


def bug_with(message: str) -> Bug | None:
    return next((bug for bug in BUGS if bug.message in message), None)
