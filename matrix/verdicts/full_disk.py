"""A disk that fills takes away the log that would say so. The run therefore tries the disk when a process fails."""

from __future__ import annotations

import errno
import os
import tempfile
from pathlib import Path

from triton_compat.harness.protocol import events
from triton_compat.matrix.verdicts.facts import Facts
from triton_compat.matrix.verdicts.verdict import Fault

_TRIAL_BYTES = 64 << 10


def fault(facts: Facts) -> Fault | None:
    """Return a fault if the disk is full. Call this before anything in the facts' folder is deleted."""
    if not is_full(facts.folder):
        return None
    return Fault("untested", events.Raised(facts.last_stage().stage, [("OSError", "No space left in TMPDIR")], []))


def is_full(folder: Path) -> bool:
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(_TRIAL_BYTES))  # zeros would take no room where files are compressed
    except OSError as error:
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return False
