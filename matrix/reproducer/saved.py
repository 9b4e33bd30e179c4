"""Finds the data of a reproducer: a launch's inputs and, for wrong numbers, the outputs that are trusted."""

from __future__ import annotations

import io
from dataclasses import dataclass
from pathlib import Path

import numpy

from triton_compat.core.errors import UsageError
from triton_compat.core.model import Environment, Finding, Result, Results, Tensors
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix.rerun import cell_in, load_launch

_SUFFIXES = (".inputs.npz", ".outputs.npz")  # of the two files, in the place of the script's own


@dataclass(frozen=True)
class SavedData:
    finding: Finding | None  # None for a fault of the device
    launch: Launch
    files: dict[str, bytes]  # by suffix; a race and a fault need only the inputs
    trusted: Environment | None  # None: the same release, with other warps or in another run

    def storages(self) -> list[bytes]:
        with numpy.load(io.BytesIO(self.files[_SUFFIXES[0]]), allow_pickle=False) as arrays:
            return [arrays[name].tobytes() for name in arrays if name != "layout"]

    def write_beside(self, path: Path) -> list[Path]:
        """Write the files beside the script. If that exists, it is one of ours, and its data may be replaced."""
        paths = [path.with_suffix(suffix) for suffix in self.files]
        if not path.exists() and (taken := next((each for each in paths if each.exists()), None)):
            raise UsageError(f"{taken} exists, and is not one that this command wrote. Choose another --out")
        for each, data in zip(paths, self.files.values(), strict=True):
            each.write_bytes(data)
        return paths


def find(result: Result, results: Results, folder: Path) -> SavedData | None:
    """Return the data of the cell's first wrong launch or of its fault, if the folder has them."""
    against = next((each.against for each in result.found("wrong")), None)
    trusted = next((each for each in results.environments if each.id == against), None)
    return of(result, cell_in(str(against), result, results), trusted, folder)


def of(result: Result, theirs: Result | None, trusted: Environment | None, folder: Path) -> SavedData | None:
    """Return the data of a result. `theirs` is the result of the same case on the trusted release."""
    finding = next(iter(result.found("wrong")), None) if result.verdict in ("wrong", "flaky") else None
    cause = result.failure and result.failure.cause
    if (own := _tensors(result, finding)) is None or (finding is None and cause != "device-fault"):
        return None
    if finding is None or finding.race:
        names = [own.inputs]
    elif finding.against is None:
        names = [own.inputs, own.variant_outputs]
    else:
        other = _tensors(theirs, finding) if theirs else None
        names = [other.inputs, other.outputs] if other else [None]
    if not (own.launch and all(names)):
        return None
    files = {suffix: (folder / str(name)).read_bytes() for suffix, name in zip(_SUFFIXES, names, strict=False)}
    return SavedData(finding, load_launch(folder, own.launch), files, trusted if finding else None)


def _tensors(result: Result, finding: Finding | None) -> Tensors | None:
    """Return the tensors of the finding or, with no finding, those of a launch that did not come to its end."""
    kept = result.launches.tensors if result.launches else []
    return next((each for each in kept if (each.key == finding.key if finding else each.outputs is None)), None)
