"""Hides secrets in what a results folder stores: the results, and their attachments."""

from __future__ import annotations

import gzip
import hmac
import os
import zlib
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from triton_compat.core.model import Results
from triton_compat.core.secrets import SECRETS

Hide = Callable[[str], str]
# These fields quote programs. The last is in the launches that earlier releases stored.
_OUTPUT = ("message", "notes", "remarks", "error", "text", "machine_fault", "obstacle")


def hide_in_results(results: Results) -> Results:
    """Return the same cells in the same order, without secrets. Results that hold none are returned as they are."""
    cases = _hidden_cases([result.case for result in results.results])
    by_field = _by_field() | {"case": lambda case: cases.get(case) or SECRETS.hide_case(case)}
    hidden: Results = _hidden(results, by_field)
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
            hidden = _hidden(record, _by_field())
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


def _hidden(value: Any, by_field: Mapping[str, Hide]) -> Any:
    """Return a copy of `value` without secrets, or `value` itself if it holds none.

    Every string is visited, so a field that is added later is covered too. `by_field` says how to hide the text of
    some fields. Many cells have the same strings, so each is read once.
    """
    usual = cache(SECRETS.hide)
    cached = {name: cache(hide) for name, hide in by_field.items()}

    def visit(item: Any, hide: Hide) -> Any:
        if isinstance(item, str):
            return hide(item)
        if isinstance(item, msgspec.Struct):
            return replace(item, **{name: visit(each, cached.get(name, usual)) for name, each in asdict(item).items()})
        if isinstance(item, dict):
            return {visit(key, hide): visit(each, cached.get(key, hide)) for key, each in item.items()}
        if isinstance(item, list | tuple | set | frozenset):
            return type(item)(visit(each, hide) for each in item)
        return item

    hidden = visit(value, usual)
    return value if hidden == value else hidden
