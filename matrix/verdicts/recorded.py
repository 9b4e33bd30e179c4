"""Saves and loads the distinct launches of a cell, as a file of the results folder."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from triton_compat.core.errors import CompatError
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.launches import Launch, Place
from triton_compat.matrix.verdicts.facts import Facts
from triton_compat.reports.attachments import attach


def launches_in(facts: Facts, shorten: Callable[[str], str]) -> list[Launch]:
    found: dict[str, Launch] = {}
    guessed = False
    for event in facts.events:
        match event:
            case events.Limit(kind="guessed"):
                guessed = True
            case events.Launching(launch):
                found.setdefault(launch.id, replace(with_short_paths(launch, shorten), guessed=guessed)).failed = True
            case events.Launched(key, failed, calls, others, trials) if key in found:
                own = found[key]
                own.failed, own.calls, own.other_calls, own.trials = failed, calls, others, trials
    return list(found.values())


def with_short_paths(launch: Launch, shorten: Callable[[str], str]) -> Launch:
    """Return the launch with paths that say nothing of this machine."""

    def short(place: Place) -> Place:
        return Place(shorten(place.file), place.line)

    places = {name: short(place) for name, place in launch.places.items()}
    return replace(launch, places=places, site=launch.site and short(launch.site))


def save_launch(folder: Path, launch: Launch, shorten: Callable[[str], str]) -> str:
    """Save one launch for `reproduce`, and return the name of its file."""
    return attach(folder, "launches", msgspec.json.encode(with_short_paths(launch, shorten)), ".json")


def save_launches(folder: Path, launches: Sequence[Launch]) -> str | None:
    if not launches:
        return None
    return attach(folder, "launches", gzip.compress(msgspec.json.encode(launches), mtime=0), ".json.gz")


def load_launches(folder: Path, name: str | None) -> list[Launch]:
    try:
        return msgspec.json.decode(gzip.decompress((folder / name).read_bytes()), type=list[Launch]) if name else []
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise CompatError(f"{folder / str(name)} is cut short or damaged: {error}") from None
