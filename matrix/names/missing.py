"""Asks an environment's own Triton which names it has."""

from __future__ import annotations

import json
import logging
import os
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from triton_compat.core.causes.replacements import replacement_of
from triton_compat.core.model import MissingName, Source
from triton_compat.harness import __file__ as harness_file
from triton_compat.harness.protocol.filenames import spelt
from triton_compat.matrix.environments import Built, home
from triton_compat.matrix.environments.files import digest, load, remember
from triton_compat.matrix.names.uses import Use, uses_in

_SCRIPT = Path(harness_file).parent / "adapters" / "names.py"
_TIMEOUT = 300  # seconds, most of them for the import of torch that Triton 2 makes
_log = logging.getLogger(__name__)

# A name maps to None if it is there or may be. A missing one maps to what the release says of it, which may be "".
Answers = dict[str, str | None]


@dataclass
class Checked:
    missing: list[MissingName] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on the environments that could not be asked
    asked: list[Built] = field(default_factory=list)  # the environments that answered
    unread: dict[Path, str] = field(default_factory=dict)  # the files that could not be parsed, with the reason


def check(root: Path, sources: Mapping[Path, bytes], environments: Sequence[Built], at_once: int) -> Checked:
    """Find the names that the files `sources`, under `root`, use and that any of the environments lacks."""
    parsed = uses_in(sources, home() / "names" / f"{digest(root, Path.cwd())}.json")
    uses = {path: own for path, own in parsed.items() if not isinstance(own, str)}
    checked = Checked(unread={path: why for path, why in parsed.items() if isinstance(why, str)})
    with ThreadPoolExecutor(at_once) as pool:
        for built, job in [(built, pool.submit(_missing, uses, root, built)) for built in environments]:
            try:
                checked.missing += job.result()
                checked.asked.append(built)
            except (subprocess.SubprocessError, OSError):
                checked.notes.append(f"{built.record.column} could not be asked which of the project's names it lacks.")
    return checked


def _missing(uses: Mapping[Path, list[Use]], root: Path, built: Built) -> list[MissingName]:
    names = {name for own in uses.values() for use in own for name in use.names}
    replacements = (known.use for known in map(replacement_of, names) if known)
    answers = _ask(built, names.union(*map(_modules_of, names), *replacements))
    missing = []
    for path, own in sorted(uses.items()):
        for use in own:
            if all(answers[name] is not None for name in use.names):
                name, replacement, advice = _explain(use.names[0], answers)
                source = Source(spelt(str(path.relative_to(root))), use.line, use.text)
                missing.append(
                    MissingName(built.record.id, name, source, use.kernel, use.conditional, replacement, advice)
                )
    return list(dict.fromkeys(missing))


def _explain(name: str, answers: Answers) -> tuple[str, str | None, str | None]:
    """Return what is missing, which may be a whole module, a replacement that this release has, and advice."""
    if (known := replacement_of(name)) is None:
        name = next((module for module in _modules_of(name) if answers[module] is not None), name)
        return name, None, answers[name] or None
    replacement = next((each for each in known.use if answers[each] is None), None)
    return name, replacement, known.advice if replacement or not known.use else answers[name] or None


def _modules_of(name: str) -> list[str]:
    """Return the modules below `triton` that hold a name, the outermost first."""
    parts = name.partition("(")[0].split(".")
    return [".".join(parts[:length]) for length in range(2, len(parts))]


def _ask(built: Built, names: set[str]) -> Answers:
    """Ask the environment's Triton for the names. Answers are kept with it, so only a new name starts a process."""
    memo = built.triton_cache / f"names-{digest(built.fingerprint, _SCRIPT.read_bytes())}.json"
    answers = load(memo, dict[str, str | None]) or {}
    if new := sorted(names - answers.keys()):
        _log.debug("Asking %s for %d names", built.record.column, len(new))
        inherited = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
        process = subprocess.run(
            [built.python, "-I", _SCRIPT, built.triton_module],
            input=json.dumps(new).encode(),
            env=inherited | built.variables | {"CUDA_VISIBLE_DEVICES": ""},
            capture_output=True,
            timeout=_TIMEOUT,
            check=True,
        )
        answers |= json.loads(process.stdout.splitlines()[-1])
        remember(memo, answers)
    return answers
