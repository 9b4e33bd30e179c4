"""Keeps the logs, saved outputs and launches that results refer to, as files that are named by their contents."""

from __future__ import annotations

import hashlib
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, get_args

from triton_compat.core.model import Result, Results
from triton_compat.core.secrets.stored import hide_in_attachment

Kind = Literal["logs", "outputs", "launches"]
KINDS: tuple[Kind, ...] = get_args(Kind)


def attach(folder: Path, kind: Kind, data: bytes, suffix: str) -> str:
    """Keep `data` in the folder, without its secrets and under a name made from it. Return that relative path."""
    suffix = suffix.removeprefix(".")
    data = hide_in_attachment(data, suffix)
    name = f"{kind}/{_digest(data)}.{suffix}"
    path = folder / name
    if not path.is_file() or path.stat().st_size != len(data):
        with staged(path, data) as new:
            new.replace(path)
    return name


def copy_attachments(results: Iterable[Result], source: Path, destination: Path) -> None:
    """Bring the files that `results` name into another folder."""
    names: dict[str, str] = {}

    def copy(name: str) -> str:
        if name not in names:
            kind = next(kind for kind in KINDS if name.startswith(f"{kind}/"))
            names[name] = attach(destination, kind, (source / name).read_bytes(), name.partition(".")[2])
        return names[name]

    _visit(results, copy)


def forget_absent(results: Results, folder: Path) -> None:
    """Drop every name that is not that of a plain file inside the folder."""
    present = set(_files_in(folder))
    absent: set[str] = set()

    def if_present(name: str) -> str | None:
        if name in present:
            return name
        absent.add(name)
        return None

    _visit(results.results, if_present)
    if absent:
        results.runs[-1].notes.append(f"Logs and saved outputs that were not in the folder: {len(absent)}.")


def remove_others(results: Iterable[Result], folder: Path) -> None:
    """Delete the attachments that `results` do not name, and no file of anyone else's."""
    stale = set(_files_in(folder))

    def keep(name: str) -> str:
        stale.discard(name)
        return name

    _visit(results, keep)
    for path in (folder / name for name in stale):
        stem = path.name.partition(".")[0]
        if re.fullmatch("[0-9a-f]{24}", stem) and stem == _digest(path.read_bytes()):  # so `attach` wrote it
            path.unlink(missing_ok=True)


@contextmanager
def staged(path: Path, data: bytes, *, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden file beside `path` that holds `data`, to be renamed over it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    new = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with new.open("xb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        yield new
    finally:
        new.unlink(missing_ok=True)


def _files_in(folder: Path) -> Iterator[str]:
    """Yield the names of the folder's attachments. Links are passed over, since they may lead out of the folder."""
    for kind in KINDS:
        if (folder / kind).is_dir() and not (folder / kind).is_symlink():
            with os.scandir(folder / kind) as entries:
                yield from (f"{kind}/{entry.name}" for entry in entries if entry.is_file(follow_symlinks=False))


def _visit(results: Iterable[Result], replace: Callable[[str], str | None]) -> None:
    """Replace each name of an attachment in `results` by what `replace` returns for it."""
    for result in results:
        if result.log is not None:
            result.log = replace(result.log)
        result.recorded = result.recorded and replace(result.recorded)
        if result.data:
            result.data = {key: kept for key, name in result.data.items() if (kept := replace(name))}
        for output in result.outputs:
            if output.saved is not None:
                output.saved = replace(output.saved)
        if launches := result.launches:
            launches.saved = launches.saved and replace(launches.saved)
            for tensors in launches.tensors:
                for field in ("launch", "inputs", "outputs", "variant_outputs"):
                    setattr(tensors, field, (name := getattr(tensors, field)) and replace(name))
        for holder in (result.failure, *result.kernels, *(kernel.failure for kernel in result.kernels)):
            if holder is not None and holder.launch is not None:
                holder.launch = replace(holder.launch)


def _digest(data: bytes) -> str:
    """Return the name for a file with these contents.

    No other program names a file like this, so a name that matches its file's contents proves that the file is ours.
    """
    return hashlib.blake2b(data, digest_size=12, person=b"triton-compat").hexdigest()
