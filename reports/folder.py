"""A results folder on disk: reading one, and writing one without losing anything that was there."""

from __future__ import annotations

import codecs
import hashlib
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal, get_args

import msgspec

from triton_compat.reports.errors import CompatError, UsageError
from triton_compat.reports.model import FORMAT, Result, Results

Kind = Literal["logs", "outputs", "launches"]
KINDS: tuple[Kind, ...] = get_args(Kind)
RESULTS = "results.json"
DOCUMENTS = ("index.html", "junit.xml", "summary.md")
SIGNATURE = b"<!-- written by triton-compat -->"  # ends each document: a comment in HTML, XML and Markdown alike


class _Header(msgspec.Struct):
    format: int


def load(folder: Path) -> Results:
    """Read and check a folder's results. Every attachment that they then name is a plain file inside it."""
    path = folder / RESULTS
    if not path.is_file():
        raise UsageError(_why_absent(folder))
    results = _decode(path)
    _check_references(results, path)
    _forget_absent_attachments(results, folder)
    return results


def attach(folder: Path, kind: Kind, data: bytes, suffix: str) -> str:
    """Keep `data` in the folder under a name made from it, and return that relative path."""
    name = f"{kind}/{_digest(data)}.{suffix.removeprefix('.')}"
    path = folder / name
    if not path.is_file() or path.stat().st_size != len(data):
        with _staged(path, data) as staged:
            staged.replace(path)
    return name


def copy_attachments(results: Iterable[Result], source: Path, destination: Path) -> None:
    """Bring the files that `results` name into another folder."""
    names: dict[str, str] = {}

    def copy(name: str) -> str:
        if name not in names:
            kind = next(kind for kind in KINDS if name.startswith(f"{kind}/"))
            names[name] = attach(destination, kind, (source / name).read_bytes(), name.partition(".")[2])
        return names[name]

    _visit_attachments(results, copy)


def check_writable(folder: Path) -> None:
    """Refuse a folder where writing a report would fail, or would replace somebody else's file."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UsageError(f"cannot write a report to {folder}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"cannot write a report to {folder}: no permission to write in {nearest}")
    paths = (folder / name for name in (RESULTS, *DOCUMENTS, *KINDS))
    if foreign := [path.name for path in paths if os.path.lexists(path) and not _may_replace(path)]:
        raise UsageError(
            f"{folder} holds {', '.join(foreign)}, which triton-compat did not write and will not replace;"
            " choose another --out"
        )


def write(folder: Path, results: Results, documents: Mapping[str, str]) -> None:
    """Replace the folder's report. Nothing is replaced until every new file is whole on the disk."""
    check_writable(folder)
    with ExitStack() as stack:
        staged = {
            name: stack.enter_context(_staged(folder / name, _signed(text), durable=True))
            for name, text in documents.items()
        }
        staged[RESULTS] = stack.enter_context(_staged(folder / RESULTS, msgspec.json.encode(results), durable=True))
        for name, path in staged.items():
            path.replace(folder / name)
    _remove_stale_attachments(results, folder)


def _why_absent(folder: Path) -> str:
    if folder.is_file():
        return f"{folder} is a file; give the folder that holds {RESULTS}"
    if not folder.is_dir():
        return f"{folder}: no such folder"
    inside = sorted(str(path.parent) for path in folder.glob(f"*/{RESULTS}"))
    return f"{folder} has no {RESULTS}" + (f"; did you mean {' '.join(inside[:4])}?" if inside else "")


def _decode(path: Path) -> Results:
    data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        found = msgspec.json.decode(data, type=_Header).format
        if found > FORMAT:
            raise UsageError(
                f"{path} has format {found}, newer than the {FORMAT} that this triton-compat reads; upgrade it"
            )
        return msgspec.json.decode(data, type=Results)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path} does not hold triton-compat's results: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CompatError(f"{path} is cut short or damaged: {error}") from None


def _check_references(results: Results, path: Path) -> None:
    runs = {run.id for run in results.runs}
    environments = {environment.id for environment in results.environments}
    for result in results.results:
        if result.run not in runs or result.environment not in environments:
            raise CompatError(f"{path} is damaged: {result.case} names a run or an environment that is not listed")
    for run in results.runs:
        if run.shard is not None and not re.fullmatch(r"\d{1,5}/\d{1,5}", run.shard):
            raise CompatError(f"{path} is damaged: the shard {run.shard!r} is not of the form I/N")


def _forget_absent_attachments(results: Results, folder: Path) -> None:
    present = set(_attachments_in(folder))
    absent: set[str] = set()

    def if_present(name: str) -> str | None:
        if name in present:
            return name
        absent.add(name)
        return None

    _visit_attachments(results.results, if_present)
    if absent:
        results.runs[-1].notes.append(f"Logs and saved outputs that were not in the folder: {len(absent)}.")


def _remove_stale_attachments(results: Results, folder: Path) -> None:
    stale = set(_attachments_in(folder))

    def keep(name: str) -> str:
        stale.discard(name)
        return name

    _visit_attachments(results.results, keep)
    for path in (folder / name for name in stale):
        stem = path.name.partition(".")[0]
        if re.fullmatch("[0-9a-f]{24}", stem) and stem == _digest(path.read_bytes()):  # so `attach` wrote it
            path.unlink(missing_ok=True)


def _attachments_in(folder: Path) -> Iterator[str]:
    """Links are passed over, since they may lead out of the folder."""
    for kind in KINDS:
        if (folder / kind).is_dir() and not (folder / kind).is_symlink():
            with os.scandir(folder / kind) as entries:
                yield from (f"{kind}/{entry.name}" for entry in entries if entry.is_file(follow_symlinks=False))


def _visit_attachments(results: Iterable[Result], replace: Callable[[str], str | None]) -> None:
    for result in results:
        if result.log is not None:
            result.log = replace(result.log)
        for output in result.outputs:
            if output.saved is not None:
                output.saved = replace(output.saved)
        for failure in (result.failure, *(kernel.failure for kernel in result.kernels)):
            if failure is not None and failure.launch is not None:
                failure.launch = replace(failure.launch)


def _may_replace(path: Path) -> bool:
    if path.is_symlink():
        return False
    if path.name in KINDS:
        return path.is_dir()
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(100)
        file.seek(max(0, path.stat().st_size - 100))
        end = file.read()
    if path.name != RESULTS:
        return not start or SIGNATURE in end
    if not start or re.search(rb'\{\s*"format":\s*\d+,\s*"runs":', start):  # ours, though perhaps cut short
        return True
    try:
        _decode(path)
    except CompatError:
        return False
    return True


def _digest(data: bytes) -> str:
    """No other program names a file like this, so a name that matches its file's contents proves that it is ours."""
    return hashlib.blake2b(data, digest_size=12, person=b"triton-compat").hexdigest()


def _signed(text: str) -> bytes:
    return b"".join((text.encode(errors="replace"), b"\n", SIGNATURE, b"\n"))


@contextmanager
def _staged(path: Path, data: bytes, *, durable: bool = False) -> Iterator[Path]:
    """A hidden file beside `path` that holds `data`, to be renamed over it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with staged.open("xb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        yield staged
    finally:
        staged.unlink(missing_ok=True)
