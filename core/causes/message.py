"""Digs the root message out of wrappers and native output."""

import ast
import re
import signal
from collections.abc import Iterator

from triton_compat.core.causes import native
from triton_compat.core.causes.evidence import Evidence, Root
from triton_compat.core.causes.location import FRONT_END_ERRORS, split_excerpt

_LONGEST = 400  # characters of a root message; the log has the rest
_SAYS_ENOUGH = 80  # a first line that is shorter than this is often only a heading
_WRAPPERS = ("InductorError", "BackendCompilerFailed", "LoweringException", "InterpreterError", "CollectError")
SAYS_NOTHING = re.compile(
    r"PassManager::run failed|Failed to translate TritonGPU to LLVM IR|failed to translate module to LLVM IR"
    r"|error encountered during parsing|Parse MLIR file failed|LLD failed to link|AMD assembler rejected"
)
_PTXAS_LINE = re.compile(r"^ptxas\b.*?\b(error|fatal) *: (.*)", re.MULTILINE)
_REPR = re.compile(r"(\w+)\((['\"].*['\"]|)\)", re.DOTALL)
_TRACEBACK_END = re.compile(r"^(?:E +)?(?:\w+\.)*(\w+(?:Error|Exception|Resources)): (.*)", re.MULTILINE)
_BOILERPLATE = re.compile(
    r"^(?:CUDA kernel errors might be|For debugging consider|Compile with `TORCH_USE|Search for `cuda"
    r"|Set TORCH|You can suppress this| *\+ +(?:where|and) )",
    re.MULTILINE,
)
_PATH = re.compile(r"(?<![\w/.~<)\]])(?:/[\w.+@~-]+(?: [\w.+@~-]+)*(?=/))+/([\w.+@~-]+)")
_BUILD_MACHINE = "UNREACHABLE executed at /project/"  # where Triton's own wheels are built


def root_messages(evidence: Evidence) -> list[Root]:
    """Return one or more messages that may be the root message, the likeliest first."""
    messages = list(_from_chain(evidence)) or [_without_exception(evidence)]
    return [Root(_tidy(text), file) for text, file in messages]


def _from_chain(evidence: Evidence) -> Iterator[Root]:
    chain = list(evidence.chain)
    for index, (name, text) in enumerate(chain):
        is_last = index == len(chain) - 1
        if name in FRONT_END_ERRORS:
            reason = split_excerpt(text)[1]
            if is_last or (reason and chain[index + 1][0] not in FRONT_END_ERRORS):
                yield Root(_from_repr(reason) or _named(name, reason))
        elif name in _WRAPPERS and not is_last:
            continue
        elif SAYS_NOTHING.search(text) and (root := native.compiler_message(evidence.stderr)):
            yield root
        else:
            yield Root(_from_exception(name, text, evidence.stderr))


def _from_exception(name: str, text: str, stderr: str) -> str:
    if ptxas := _PTXAS_LINE.search(text) or (_PTXAS_LINE.search(stderr) if "ptxas" in text.lower() else None):
        return f"ptxas {ptxas[1]}: {ptxas[2]}"
    if "CalledProcessError" in f"{name} {text}" and (message := native.c_compiler_message(stderr)):
        return message
    if name in (*_WRAPPERS, "SubprocException") and (quoted := _TRACEBACK_END.findall(text)):
        return _named(*quoted[-1])
    return _from_repr(text) or _named(name, text)


def _from_repr(text: str) -> str | None:
    """Unquote the error that the front end or the interpreter caught, which they write as `ValueError('why')`."""
    match = _REPR.fullmatch(text.strip())
    if match is None:
        return None
    try:
        return _named(match[1], str(ast.literal_eval(match[2] or "''")))
    except (SyntaxError, ValueError):
        return None


def _named(name: str, text: str) -> str:
    return ": ".join(part for part in (name, text.strip()) if part)


def _without_exception(evidence: Evidence) -> Root:
    if evidence.verdict == "timeout":
        return Root("did not finish within the time limit")
    if evidence.status is None:
        return native.compiler_message(evidence.stderr) or Root(f"{evidence.verdict}, with no message")
    words = native.last_words(evidence.stderr)
    if evidence.status >= 0:
        # LLVM's fatal errors end in exit(1).
        return words if words and evidence.status == 1 else Root(f"the process exited with status {evidence.status}")
    number = -evidence.status
    if words and number == signal.SIGABRT:
        return words
    return Root(f"the process was killed by signal {number} ({signal.strsignal(number)})")


def _tidy(message: str) -> str:
    """Make a message one short line that names no folder of this machine."""
    message = _BOILERPLATE.split(message[: 10 * _LONGEST], maxsplit=1)[0]
    if len(first_line := message.partition("\n")[0]) >= _SAYS_ENOUGH:
        message = first_line
    if _BUILD_MACHINE not in message:
        message = _PATH.sub(_short_path, message)
    message = " ".join(message.split())
    return message if len(message) <= _LONGEST else message[: _LONGEST - 3] + "..."


def _short_path(match: re.Match[str]) -> str:
    _, inside_environment, rest = match[0].rpartition("-packages/")
    return rest if inside_environment else match[1]
