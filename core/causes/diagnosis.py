"""Turns evidence into a `Failure`."""

import hashlib
import re
from dataclasses import replace

from triton_compat.core.causes import native, replacements
from triton_compat.core.causes.evidence import COMPILER_STAGES, Evidence, Root
from triton_compat.core.causes.location import FRONT_END_ERRORS
from triton_compat.core.causes.message import root_messages
from triton_compat.core.causes.table import CAUSES, Rule, cause_of
from triton_compat.core.model import Failure
from triton_compat.core.secrets import SECRETS

_THREADS_A_BLOCK, _REGISTERS_A_BLOCK = 1024, 65536

# These messages would be the same for unrelated bugs, which the stage and the pass tell apart.
VAGUE = re.compile(r"killed by signal|PassManager::run failed|Failures have been detected|machine code errors")

# These parts vary between two occurrences of one bug, and are removed in this order.
_INCIDENTAL = [
    re.compile(pattern)
    for pattern in (
        r"^\w+(?:Error|Failure|Construct): ",  # releases wrap one reason in different classes
        r"(?:[\w.+@~-]*/)+",
        r"\b0x[0-9a-fA-F]+|\b[0-9a-f]{12,}\b|\btmp\w{6,}",
        r"(?:tensor|memdesc|vector|struct)<.*",
        r"tensor\(.*",
        r"%[\w#]+|#\w+",
        r"\b(?:torch\.|tl\.)?(?:b?float|fp|bf|f)(?:16|32|64)\b",
        r"\bsm_?\d+a?",
        r"(?<![A-Za-z_\d])[-+]?\d+(?:[.x]\d+)*(?:e[-+]?\d+)?|\b(?:nan|inf)\b",
        r"\bconstexpr\b|[^A-Za-z\d_]+",
    )
]


def diagnose(evidence: Evidence) -> Failure:
    evidence = replace(evidence, stage=_stage(evidence))
    message, cause, rule = _root_cause(evidence)
    passes = native.failed_passes(evidence.stderr) if evidence.stage in (*COMPILER_STAGES, "inductor") else []
    compiler_pass = passes[-1] if passes else None
    advice = replacements.advice_on(message) if cause == "missing-api" else rule.advice
    message = SECRETS.hide_output(message)  # before the group, which is a digest of it
    group = _group(cause, message, compiler_pass or evidence.stage, evidence.kernel)
    return Failure(cause, evidence.stage, message, group, compiler_pass, advice=advice)


def _stage(evidence: Evidence) -> str:
    if evidence.stage == "compile":
        if any(name in FRONT_END_ERRORS for name, _ in evidence.chain):
            return "front-end"
        if any("ptxas" in f"{name} {text}".lower() for name, text in evidence.chain):
            return "ptxas"
    return evidence.stage


def _root_cause(evidence: Evidence) -> tuple[str, str, Rule]:
    """Return the root message, the key of its cause, and the rule that chose that cause."""
    roots = root_messages(evidence)
    if shortage := _shortage(evidence):
        if "invalid argument" in roots[0].text:  # all that CUDA says of a launch that asks for too much
            roots = [Root(f"{roots[0].text} ({shortage})")]
        elif evidence.verdict == "out-of-resources" and not evidence.chain:
            roots = [Root(shortage)]
    # A library may raise an error of its own from Triton's, so look past one that we do not know.
    for root in roots:
        cause, rule = cause_of(root, evidence)
        if cause != "unknown":
            return root.text, cause, rule
    return roots[0].text, "unknown", Rule()


def _shortage(evidence: Evidence) -> str | None:
    """Say in Triton's words which resource the kernel needs too much of, if any."""
    threads = (evidence.warps or 0) * evidence.warp_size
    for name, needed, limit in (
        ("shared memory", evidence.shared_bytes, evidence.shared_limit),
        ("threads", threads, _THREADS_A_BLOCK),
        ("registers", threads * (evidence.registers or 0), _REGISTERS_A_BLOCK),
    ):
        if needed and limit and needed > limit:
            return f"out of resource: {name}, Required: {needed}, Hardware limit: {limit}"
    return None


def _group(cause: str, message: str, place: str, kernel: str | None) -> str:
    """Return a key that all failures of one bug share. A bug whose message was reworded between releases has two."""
    if (group_by := CAUSES[cause].group_by) != "message":
        return "-".join(filter(None, [cause, {"stage": place, "kernel": kernel}.get(group_by)]))
    words = [essence(message), *([place] if VAGUE.search(message) else [])]
    return f"{cause}-{hashlib.sha256(' '.join(filter(None, words)).encode()).hexdigest()[:8]}"


def essence(message: str) -> str:
    """Reduce a message to the words that two occurrences of one bug have in common."""
    for pattern in _INCIDENTAL:
        message = pattern.sub(" ", message)
    return " ".join(message.split())
