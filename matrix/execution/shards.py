"""Finds the share of `--shard I/N`. It takes whole columns where it can, so that a shard builds few environments."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Share:
    """One of `parts` shares of a column's cases."""

    part: int = 0
    parts: int = 1

    def __contains__(self, case: object) -> bool:
        return zlib.crc32(str(case).encode()) % self.parts == self.part


def split(columns: Sequence[T], shard: tuple[int, int] | None, *, compared: bool = False) -> tuple[list[T], Share]:
    """Return the shard's columns and its share of their cases. Shards that get the same column divide its cases.

    Columns whose launches are `compared` must be on one machine, so then every shard has all of them.
    """
    if shard is None or not columns:
        return list(columns), Share()
    index, count = shard[0] - 1, shard[1]
    if compared:
        return list(columns), Share(index, count)
    if count <= len(columns):
        return list(columns[index::count]), Share()
    part, column = divmod(index, len(columns))
    return [columns[column]], Share(part, len(range(column, count, len(columns))))
