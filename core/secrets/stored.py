"""Hides secrets in what a results folder stores: the results, and their attachments."""

from __future__ import annotations

import functools
import gzip
import hmac
import os
import zlib
from collections.abc import Callable, Mapping
from itertools import chain, islice
from operator import attrgetter
from typing import Any, get_args

import msgspec
from msgspec.structs import fields, replace

from triton_compat.core.model import Results
from triton_compat.core.secrets import SECRETS

Hide = Callable[[str], str]
# These fields quote programs. The last is in the launches that earlier releases stored.
_OUTPUT = ("message", "notes", "remarks", "error", "text", "machine_fault", "obstacle")
_NOT_TEXT = frozenset({type(None), bool, int, float})


def hide_in_results(results: Results) -> Results:
    """Return the same cells in the same order, without secrets. Results that hold none are returned as they are."""
    cases = _hidden_cases([result.case for result in results.results])
    by_field = _by_field() | {"case": lambda case: cases.get(case) or SECRETS.hide_case(case)}
    hidden: Results = _hidden([results], SECRETS.hide, by_field)[0]
    if functions := {case.partition("[")[0] for case, shown in cases.items() if case != shown}:
        key = os.urandom(16)
        runs = [
            replace(run, orders=[_keyed(each, key) if each[0] in functions else each for each in run.orders])
            for run in hidden.runs
        ]
        return replace(hidden, runs=runs)
    return hidden


def hide_in_attachment(data: bytes, suffix: str) -> bytes:
    """Return a log or a record without secrets. Tensors stay as they are, and so does a record that cannot be read."""
    try:
        if suffix == "txt":
            return SECRETS.hide_output(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if suffix == "json":
            record = msgspec.json.decode(data)
            (hidden,) = _hidden([record], SECRETS.hide, _by_field())
            return data if hidden is record else msgspec.json.encode(hidden)
        if suffix == "json.gz":
            plain = gzip.decompress(data)
            return data if (hidden := hide_in_attachment(plain, "json")) is plain else gzip.compress(hidden, mtime=0)
    except (msgspec.DecodeError, UnicodeError, RecursionError, gzip.BadGzipFile, EOFError, zlib.error):
        pass
    return data


def _by_field() -> dict[str, Hide]:
    return {**dict.fromkeys(_OUTPUT, SECRETS.hide_output), "pytest_args": SECRETS.hide_argument}


def _hidden_cases(cases: list[str]) -> dict[str, str]:
    """Map each case's id to its form without secrets. Ids that would become the same are numbered."""
    hidden = {case: SECRETS.hide_case(case) for case in dict.fromkeys(cases)}
    taken = {case for case, shown in hidden.items() if case == shown}
    for case, shown in hidden.items():
        if case != shown:
            number = 1
            while hidden[case] in taken:
                hidden[case] = f"{shown}#{(number := number + 1)}"
            taken.add(hidden[case])
    return hidden


def _keyed(order: tuple[str, str, str], key: bytes) -> tuple[str, str, str]:
    """Digest the parameters again with a key. That still tells which are equal, and lets nobody check a guess."""
    function, *digests = order
    parameters, places = (hmac.new(key, digest.encode(), "sha256").hexdigest()[:12] for digest in digests)
    return function, parameters, places


def _hidden(values: list[Any], hide: Hide, by_field: Mapping[str, Hide]) -> list[Any]:
    """Return the values without secrets, or the same list if they hold none.

    Every string is visited, so a field that is added later is covered too. Values of one type are taken together, a
    field at a time. That keeps the loops out of Python, and reads a string once however many cells have it.
    """
    for kind in set(map(type, values)) - _NOT_TEXT:
        own = [value for value in values if type(value) is kind]
        if (new := _hidden_alike(own, hide, by_field)) is not own:
            replacements = iter(new)
            values = [next(replacements) if type(value) is kind else value for value in values]
    return values


@functools.cache
def _fields_with_text(kind: type[msgspec.Struct]) -> list[str]:
    return [field.name for field in fields(kind) if not _NOT_TEXT.issuperset(get_args(field.type) or [field.type])]


def _hidden_alike(values: list[Any], hide: Hide, by_field: Mapping[str, Hide]) -> list[Any]:
    """Do the work of `_hidden` for values that all have one type."""
    kind: Any = type(values[0])
    if issubclass(kind, str):
        changed = {text: hidden for text in set(values) if (hidden := hide(text)) != text}
        return [changed.get(text, text) for text in values] if changed else values
    if issubclass(kind, msgspec.Struct):
        for name in _fields_with_text(kind):
            old = list(map(attrgetter(name), values))
            if (new := _hidden(old, by_field.get(name, SECRETS.hide), by_field)) is not old:
                values = [replace(value, **{name: item}) for value, item in zip(values, new, strict=True)]
        return values
    old = list(chain.from_iterable(values))
    new = _hidden(old, hide, by_field)
    if kind is dict:
        items = shown = list(chain.from_iterable(map(dict.values, values)))
        for name in by_field.keys() & set(old):
            shown = [
                _hidden([item], by_field[name], by_field)[0] if key == name else item
                for key, item in zip(old, shown, strict=True)
            ]
        shown = _hidden(shown, hide, by_field)
        new = old if new is old and shown == items else list(zip(new, shown, strict=True))
    rest = iter(new)
    return values if new is old else [kind(islice(rest, len(value))) for value in values]
