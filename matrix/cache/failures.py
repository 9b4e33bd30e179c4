"""Keeps the compiler's own failures in its cache, where `harness/adapters/cache` replays them for the same IR."""

from __future__ import annotations

import re
import signal
from contextlib import suppress
from pathlib import Path

import msgspec

from triton_compat.core.causes import native
from triton_compat.matrix.verdicts import verdict
from triton_compat.matrix.verdicts.facts import Facts

_IN_TRITON = re.compile(r"-packages/triton\w*/")
_NATIVE_EXCEPTIONS = ("RuntimeError", "IndexError", "ValueError")  # what pybind11 makes of those of C++


def keep(facts: Facts) -> None:
    """Keep the compiler's failures among these facts. The machine must have had no part in the case."""
    for fault in verdict.faults_of(facts):
        raised = fault.raised
        if raised.failure_file is None or not _is_the_compilers(fault):
            continue
        exception, message = raised.chain[0] if raised.chain else ("", "")
        stderr = raised.stderr.partition("Fatal Python error: ")[0]  # a replay gets a call stack of its own
        failure = {
            "stage": raised.stage,
            "status": fault.status,
            "stderr": stderr,
            "exception": exception,
            "message": message,
        }
        with suppress(OSError):
            Path(raised.failure_file).write_bytes(msgspec.json.encode(failure))


def _is_the_compilers(fault: verdict.Fault) -> bool:
    """Return whether the fault bears the compiler's marks. A signal may have been sent, or a stage patched to raise."""
    raised = fault.raised
    if fault.verdict == "crash":
        return fault.status == -signal.SIGSEGV or (fault.status is not None and bool(native.last_words(raised.stderr)))
    alone = len(raised.chain) == 1 and raised.chain[0][0] in _NATIVE_EXCEPTIONS
    return fault.verdict == "compile-error" and alone and bool(_IN_TRITON.search(raised.frames[-1].file))
