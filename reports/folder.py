"""Reads a results folder, and writes one without losing anything that was there."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
import msgspec

from triton_compat.core.errors import CompatError, UsageError
from triton_compat.core.model import FORMAT, Results
from triton_compat.core.secrets.stored import hide_in_results
from triton_compat.reports.attachments import KINDS, copy_attachments, forget_absent, remove_others, staged
from triton_compat.reports.migration import migrate

RESULTS = "results.json"
DOCUMENTS = ("index.html", "junit.xml", "summary.md")
LAST_COMPLETE = "last-complete"  # the report that an incomplete one replaced, until the next complete one
LOCK = ".lock"
MOST_BYTES = 2 << 30  # the largest `RESULTS` that is read, since it takes several times its size in memory
SIGNATURE = b"<!-- written by triton-compat -->"  # ends each document: a comment in HTML, XML and Markdown alike


class _Header(msgspec.Struct):
    format: int


def load(folder: Path) -> Results:
    """Read and check a folder's results. Every attachment that they then name is a plain file inside it."""
    check_has_results(folder)
    path = folder / RESULTS
    results = _decode(path)
    _check_references(results, path)
    forget_absent(results, folder)
    migrate(results)
    return hide_in_results(results)  # whoever wrote them may not have known today's secrets


def check_has_results(folder: Path) -> None:
    if not (folder / RESULTS).is_file():
        raise UsageError(_why_absent(folder))


def baseline_in(folder: Path) -> Path:
    """Return the folder of the last complete report, so that a regression which an incomplete run saw still counts."""
    return folder / LAST_COMPLETE if (folder / LAST_COMPLETE / RESULTS).is_file() else folder


def check_writable(folder: Path) -> None:
    """Refuse a folder where writing a report would fail, or would replace somebody else's file."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UsageError(f"cannot write a report to {folder}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"cannot write a report to {folder}: no permission to write in {nearest}")
    names = [RESULTS, *DOCUMENTS, *KINDS]
    names += [LAST_COMPLETE, *(f"{LAST_COMPLETE}/{name}" for name in names)]
    if foreign := [name for name in names if os.path.lexists(folder / name) and not _may_replace(folder / name)]:
        raise UsageError(
            f"{folder} holds {', '.join(foreign)}, which triton-compat did not write and will not replace;"
            " choose another --out"
        )


@contextmanager
def reserved(folder: Path) -> Iterator[None]:
    """Lock the folder against other writers.

    A report removes the attachments that it does not name, which would include those of another run.
    """
    check_writable(folder)
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / LOCK, blocking=False))
        except filelock.Timeout:
            raise UsageError(
                f"another triton-compat is writing to {folder}; wait for it to end, or choose another --out"
            ) from None
        stack.callback((folder / LOCK).unlink, missing_ok=True)
        yield


def baseline_for(baseline: Path | None, out: Path) -> Path | None:
    """Return the folder that a report in `out` is compared with, if there is one.

    A folder that is its own baseline has no results on the first night, and that is no mistake.
    """
    if baseline is None or (baseline.resolve() == out.resolve() and not (baseline_in(out) / RESULTS).exists()):
        return None
    return baseline_in(baseline)


def write(folder: Path, results: Results, documents: Mapping[str, str]) -> None:
    """Replace the folder's report. A complete one is set aside, and not lost, if these results are incomplete."""
    check_writable(folder)
    if results.incomplete:
        _set_aside(folder)
    _replace(folder, results, {name: _signed(text) for name, text in documents.items()})
    if not results.incomplete and (folder / LAST_COMPLETE).is_dir():
        _remove_report(folder / LAST_COMPLETE)


def _replace(folder: Path, results: Results, documents: Mapping[str, bytes]) -> None:
    """Write the files of a report. Nothing is replaced until every new file is whole on the disk."""
    files = {**documents, RESULTS: msgspec.json.encode(results)}
    with ExitStack() as stack:
        ready = {name: stack.enter_context(staged(folder / name, data, durable=True)) for name, data in files.items()}
        for name, path in ready.items():
            path.replace(folder / name)
    remove_others(results.results, folder)


def _set_aside(folder: Path) -> None:
    try:
        last = load(folder)
    except CompatError:  # there is no report to lose
        return
    if not last.incomplete:
        copy_attachments(last.results, folder, folder / LAST_COMPLETE)
        documents = {name: (folder / name).read_bytes() for name in DOCUMENTS if (folder / name).is_file()}
        _replace(folder / LAST_COMPLETE, last, documents)


def _remove_report(folder: Path) -> None:
    for name in (RESULTS, *DOCUMENTS):
        (folder / name).unlink(missing_ok=True)
    remove_others([], folder)
    for path in (*(folder / kind for kind in KINDS), folder):
        with suppress(OSError):  # it is absent, or somebody's file is in it
            path.rmdir()


def _why_absent(folder: Path) -> str:
    if folder.is_file():
        return f"{folder} is a file; give the folder that holds {RESULTS}"
    if not folder.is_dir():
        return f"{folder}: no such folder"
    inside = sorted(str(path.parent) for path in folder.glob(f"*/{RESULTS}"))
    return f"{folder} has no {RESULTS}" + (f"; did you mean {' '.join(inside[:4])}?" if inside else "")


def _decode(path: Path) -> Results:
    if (size := path.stat().st_size) > MOST_BYTES:
        raise UsageError(f"{path} has {size / 2**30:.1f} GiB, and triton-compat reads at most {MOST_BYTES >> 30} GiB")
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
    except RecursionError:
        raise UsageError(f"{path} does not hold triton-compat's results: it is nested too deeply to read") from None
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


def _may_replace(path: Path) -> bool:
    """Tell whether a path holds nothing but what triton-compat has written."""
    if path.is_symlink():
        return False
    if path.name in (*KINDS, LAST_COMPLETE):
        return path.is_dir()
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(100)
        file.seek(max(0, path.stat().st_size - 100))
        end = file.read()
    if path.name != RESULTS:
        return not start or SIGNATURE in end
    if not start or re.search(rb'\{\s*"format":\s*\d+,\s*"runs":', start):  # it is ours, though perhaps cut short
        return True
    try:
        _decode(path)
    except CompatError:
        return False
    return True


def _signed(text: str) -> bytes:
    return b"".join((text.encode(errors="replace"), b"\n", SIGNATURE, b"\n"))
