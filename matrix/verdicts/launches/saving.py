"""A cell's replays, as a small file of the results folder."""

from __future__ import annotations

import gzip
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from triton_compat.core.model import Launches, Tensors
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.events import Replay
from triton_compat.matrix.verdicts.facts import Facts
from triton_compat.matrix.verdicts.recorded import save_launch
from triton_compat.reports.folder import attach

_MOST_BYTES = 16_000


def write_up(facts: Facts, folder: Path, shorten: Callable[[str], str]) -> Launches | None:
    """Binaries that differ only in their arguments' alignment share a key, and the first stands for them."""
    firsts: dict[str, Replay] = {}
    for replay in facts.all(Replay):
        firsts.setdefault(replay.key, replay)
    replays = list(firsts.values())
    for replay in replays:
        if source := replay.kernel.source:
            replay.kernel = replace(replay.kernel, source=replace(source, file=shorten(source.file)))

    def keep(name: str | None) -> str | None:
        return name and attach(folder, "outputs", (facts.folder / name).read_bytes(), ".npz")

    tensors = [
        Tensors(
            each.key,
            save_launch(folder, each.launch, shorten),
            *map(keep, (each.inputs, each.outputs, each.variant_outputs)),
        )
        for each in facts.all(events.Tensors)
    ]
    return (
        Launches(len(replays), save(replays, folder) if replays else None, tensors=tensors)
        if replays or tensors
        else None
    )


def save(replays: list[Replay], folder: Path) -> str:
    """Where they do not all fit, a kernel's later launches go before any other kernel's first."""
    earlier: Counter[str] = Counter()
    ranks = []
    for place, replay in enumerate(replays):
        ranks.append((0 if replay.shared else earlier[replay.kernel.name], place))
        earlier[replay.kernel.name] += 1
    places = [place for _, place in sorted(ranks)]
    while len(data := _packed([replays[place] for place in sorted(places)])) > _MOST_BYTES:
        del places[min(len(places) - 1, len(places) * _MOST_BYTES // len(data)) :]
    return attach(folder, "launches", data, ".json.gz")


def load(folder: Path, name: str | None) -> list[Replay]:
    """Nothing if the file is gone or damaged."""
    try:
        return msgspec.json.decode(gzip.decompress((folder / name).read_bytes()), type=list[Replay]) if name else []
    except (OSError, EOFError, zlib.error, msgspec.DecodeError):
        return []


def _packed(replays: list[Replay]) -> bytes:
    return gzip.compress(msgspec.json.encode(replays), mtime=0)
