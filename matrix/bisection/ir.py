"""Compares what two builds made of one kernel, stage by stage. Locations, debug data and names do not count."""

import difflib
import re
from collections.abc import Mapping
from typing import NamedTuple

STAGES = ("ttir", "ttgir", "llir", "ptx", "amdgcn")  # a build makes one of the last two

_LOCATION = r' ?\bloc\((?:"[^"]*"|[^()"]|\((?:"[^"]*"|[^()"]|\([^()]*\))*\))*\)'
_MLIR = [
    (r"^#loc.*", ""),
    (_LOCATION, ""),
    (r"(!tt\.ptr<\w+), 1>", r"\1>"),  # 2.2 and 2.3 print the default address space
    (r"\btriton_gpu\.", "ttg."),  # the dialects were renamed in 3.3
    (r"\btriton_nvidia_gpu\.", "ttng."),
]
_LLVM = [(r"^(?:!|attributes #|source_filename).*", ""), (r",? !dbg !\d+| #\d+|\s*;.*", ""), (r"^([\w.]+):$", r"%\1:")]
_PTX = [(r"^\s*\.section\s+\.debug(?s:.*)", ""), (r"^\s*\.(?:loc|file)\s.*|//.*|^\$L__(?:tmp|func_\w+)\d+:", "")]
_AMDGCN = [
    (r"^\s*\.section\s+\.debug(?s:.*)", ""),
    (r"^\s*\.(?:loc|file|cfi_\w+)\b.*|;.*|^\.L(?:tmp|func_\w+)\d+:", ""),
]
_SPECIALISATION = (r"(?<=\w)_0(?:[dce]*1[\ddce]*|[dce]+)(?=\b|_param)", "")  # 2.x names a kernel `f_0d1d2c`
_NOISE = {"ttir": _MLIR, "ttgir": _MLIR, "llir": _LLVM, "ptx": _PTX, "amdgcn": _AMDGCN}
_NAME = re.compile(r"%(?!(?:n?tid|n?ctaid|laneid|cluster\w*)\.)[\w$][\w.$-]*")
_DEFINES = re.compile(r"(?::\d+)?(?:, %[\w.$-]+)* = |: ")  # what follows a name where MLIR defines it


class Divergence(NamedTuple):
    stage: str
    lines: list[str]  # a unified diff; empty if one of the builds stopped before this stage
    stopped: str | None = None  # that build


def first_difference(ir: Mapping[str, Mapping[str, str]]) -> Divergence | None:
    """Find the first stage that differs.

    For the older and the newer build, `ir` has the text of each finished stage.
    """
    older, newer = ir
    for stage in STAGES:
        finished = [build for build in ir if stage in ir[build]]
        if len(finished) == 1:
            return Divergence(stage, [], newer if finished == [older] else older)
        if not finished:
            continue
        before, after = (_normalise(ir[build][stage], stage) for build in ir)
        if before != after:
            # One new value renumbers all that follow it, so numbers are shown only if nothing else differs.
            plain = [[re.sub(r"%\d+", "%_", line) for line in lines] for lines in (before, after)]
            before, after = plain if plain[0] != plain[1] else (before, after)
            return Divergence(stage, list(difflib.unified_diff(before, after, older, newer, n=1, lineterm="")))
    return None


def _normalise(text: str, stage: str) -> list[str]:
    for pattern, replacement in (*_NOISE[stage], _SPECIALISATION):
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    numbers: dict[str, int] = {}
    count = 0

    def renumber(match: re.Match[str]) -> str:
        nonlocal count
        # MLIR uses a name again in the next region, and which names it picks is of no interest.
        if match[0] not in numbers or (_NOISE[stage] is _MLIR and _DEFINES.match(match.string, match.end())):
            numbers[match[0]] = count
            count += 1
        return f"%{numbers[match[0]]}"

    return [line.rstrip() for line in _NAME.sub(renumber, text).splitlines() if line.strip()]
