"""Lets the environments of one run share the runs of a reference that find its spread."""

from __future__ import annotations

import fcntl
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy
import torch

from triton_compat.harness import recorder
from triton_compat.harness.numbers import calls, keeping
from triton_compat.harness.protocol import events

_MOST_BYTES = 512 << 20  # of all the files together
_BYTES_A_SECOND = 200e6  # about what it takes to digest the tensors, and to write and read the file


def once(work: Callable[[], calls.Tensors], seconds: float, like: calls.Tensors, facts: object) -> calls.Tensors:
    """What `work` gives, or gave in another environment that came to this case with the same `facts`.

    It takes about `seconds`, and its tensors are float64, with the sizes and devices of those in `like`.
    """
    job = recorder.job
    size = 8 * sum(tensor.numel() for tensor in like if tensor is not None)
    if job is None or job.spreads is None or size > min(_MOST_BYTES, seconds * _BYTES_A_SECOND):
        return work()
    path = Path(job.spreads) / keeping.digest([recorder.case, torch.__version__, job.target.name, facts])
    with open(path, "a+b", buffering=0) as file:
        _lock(file)
        if zipfile.is_zipfile(file):  # not if its writer was killed, or met a full disk
            return _load(file, like)
        tensors = work()
        with suppress(OSError):
            _make_room(path.parent, size)
            _save(path, tensors)
        return tensors


def _lock(file: BinaryIO) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        with recorder.using_gpu("none"):
            recorder.emit(events.Waiting())
            fcntl.flock(file, fcntl.LOCK_EX)


def _load(file: BinaryIO, like: calls.Tensors) -> calls.Tensors:
    file.seek(0)
    tensors: calls.Tensors = [None] * len(like)
    with numpy.load(file, allow_pickle=False) as saved:
        for place, model in enumerate(like):
            if model is not None and str(place) in saved:
                tensors[place] = torch.from_numpy(saved[str(place)]).to(model.device)
    return tensors


def _save(path: Path, tensors: calls.Tensors) -> None:
    with open(path, "wb") as file:
        arrays = {str(place): tensor.cpu().numpy() for place, tensor in enumerate(tensors) if tensor is not None}
        numpy.savez(file, **arrays)


def _make_room(folder: Path, size: int) -> None:
    """The oldest go first, since the releases take the cases in the same order."""
    for status, path in sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda each: -each[0].st_mtime):
        size += status.st_size
        if size > _MOST_BYTES:
            path.unlink(missing_ok=True)
