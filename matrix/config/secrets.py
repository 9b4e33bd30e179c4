"""Learns the secrets in settings, and supplies those that stored settings only refer to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from triton_compat.core.secrets import SECRETS
from triton_compat.core.secrets.finding import HIDDEN, Secret, in_value, in_words
from triton_compat.harness.protocol.cases import function_of
from triton_compat.matrix.settings import Settings


def learn(table: Mapping[str, object]) -> None:
    """Learn the secrets in options or in a table of pyproject.toml, before a check of their values can quote them."""
    SECRETS.learn(_found("", table))


def supply(settings: Settings) -> Settings:
    """Return the settings with the value of each secret in the place of its reference.

    A test whose id has lost a piece of a secret cannot be named exactly, so its whole function is run.
    """
    paths = tuple(function_of(path) if HIDDEN in path and "::" in path else path for path in settings.paths)
    return replace(settings, **{name: _restored(value) for name, value in (vars(settings) | {"paths": paths}).items()})


def _found(name: str, value: object) -> Iterator[Secret]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _found(key, item)
    elif isinstance(value, list):
        yield from in_words([str(item) for item in value if isinstance(item, str | int)], name)
        yield from (each for item in value if isinstance(item, list | Mapping) for each in _found(name, item))
    elif isinstance(value, str | int):
        yield from in_value(name, str(value))


def _restored(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_restored, value))
    return SECRETS.restore(value) if isinstance(value, str) else value
