"""Checks where a reproducer may be written. A file is replaced only if it is still as `reproduce` left it."""

from __future__ import annotations

import hashlib
import sys
from pathlib import Path

from triton_compat.core.errors import UsageError
from triton_compat.matrix.project import REPRODUCER_MARK

_SEAL = f"\n<!-- {REPRODUCER_MARK} "  # the report's last line goes on with a digest of each file


def paths(script: Path) -> tuple[Path, Path]:
    """Return the paths of the script and of its report, unless to write them would lose something."""
    if script.suffix != ".py":
        raise UsageError(f"--out names a Python file, such as {Path(script.name or 'reproducer').stem}.py")
    if script.stem in {"torch", "triton", "numpy", *sys.stdlib_module_names}:
        raise UsageError(f"a file named {script.name} would hide the module {script.stem} from itself")
    report = script.with_suffix(".md")
    code, text = (each.read_bytes() if each.exists() else b"" for each in (script, report))
    body, _, seal = text.rpartition(_SEAL.encode())
    is_last_line = seal.count(b"\n") == 1 and seal.endswith(b" -->\n")
    for path, content, written in ((report, text, body), (script, code, code)):
        if content and not (is_last_line and _digest(written).encode() in seal):
            raise UsageError(f"{path} exists, and is not as this command wrote it. Delete it, or choose another --out")
    return script, report


def sealed(report: str, script: str) -> str:
    return f"{report}{_SEAL}{_digest(report.encode())} {_digest(script.encode())} -->\n"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
