"""Reads a log into the evidence that a run would have had, so that one table names the causes of both."""

import re
import signal
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from triton_compat.core.causes import CAUSES, Evidence, diagnose, native
from triton_compat.core.causes.diagnosis import VAGUE, essence
from triton_compat.core.causes.location import FRONT_END_ERRORS, split_excerpt
from triton_compat.core.causes.message import SAYS_NOTHING
from triton_compat.core.model import Failure
from triton_compat.reports.analysis.explain.lines import Line, error_lines, plain

_CLASS = r"(?<![\w.])(?:\w+\.)*(\w*(?:Error|Exception)|OutOfResources|\w+Failure|Unsupported\w+): "
_EXCEPTION = re.compile(rf"(?:{_CLASS})+(.*)")  # of wrappers on one line, the innermost
_AN_OPERATION = re.compile(r"'\w+\.[\w.]+' op .*")
_PLACED = re.compile(r"(?:loc\(.*\)|:\d+:\d+): error: ")
_NOT_CLOSE = re.compile(r"are not close|Not equal to tolerance|outside tolerance|left unwritten|is not finite where")
_ONLY_A_WRAPPER = re.compile(r"^CalledProcessError|PTX codegen error|`ptxas` failed|Ptx assembly aborted")
_IN_THE_COMPILER = re.compile(r"triton[/\\](?:compiler|backends|language)")
_PASS_MANAGER = (("RuntimeError", "PassManager::run failed"),)
_NEARBY = 2_000  # characters


def failures_in(text: str, target: str | None = None) -> list[Failure]:
    """Return the different errors of a log: first those of a known cause, with the vague ones last, then the others."""
    aborts_first = sorted(dict.fromkeys(_evidence(plain(text))), key=lambda each: not native.last_words(each.stderr))
    failures = [diagnose(replace(each, target=target)) for each in aborts_first]
    known = sorted(filter(is_known, failures), key=is_vague)
    others = [failure for failure in reversed(failures) if not is_known(failure)]  # the last ended the program
    others.sort(key=lambda failure: not _EXCEPTION.match(failure.message))
    different: dict[str, Failure] = {}
    for failure in known + others:
        different.setdefault(essence(failure.message), failure)
    return list(different.values())


def is_known(failure: Failure) -> bool:
    return not CAUSES[failure.cause].catch_all


def is_vague(failure: Failure) -> bool:
    message = failure.message
    return bool(VAGUE.search(message) or _ONLY_A_WRAPPER.search(message)) or message in FRONT_END_ERRORS


def _evidence(log: str) -> Iterator[Evidence]:
    lines = error_lines(log)
    last_failed_pipeline = max(log.rfind("PassManager::run failed"), log.rfind("Pipeline failed"))
    chain: tuple[tuple[str, str], ...] = ()
    diagnosed = False  # the compiler has given its reason, and may go on to say that it failed
    for index, line in enumerate(lines):
        text = line.text.strip().strip("`") if line.text.count("`") > 1 and line.text[0] == "`" else line.text
        if stderr := _native(text, line, line.start < last_failed_pipeline):
            if not (diagnosed and native.CONFIRMS.search(text)):
                stderr += f"\n{_pipeline_note(lines[index + 1 : index + 8])}"
                yield Evidence("compile-error", "compile", _PASS_MANAGER, stderr)
            diagnosed = native.PIPELINE_FAILED not in text
        elif exception := _EXCEPTION.search(text):
            diagnosed = False
            chain = _chain(exception[1], exception[2], line, chain)
            yield _raised(chain, line)
        elif "Segmentation fault" in text and _IN_THE_COMPILER.search("\n".join([line.above, *line.below])):
            yield Evidence("crash", "compile", status=-signal.SIGSEGV)
        elif text and (not text[0].isspace() or len(lines) == 1):  # what is indented is source, in a traceback
            yield _raised((("", text.strip()),), line)


def _native(text: str, line: Line, before_a_failed_pipeline: bool) -> str | None:
    """Return what the compiler itself wrote, if this is such a line. Other programs write `error:` too."""
    text = text.strip()
    if native.FATAL.search(both := f"{line.previous}\n{text}") and (native.FATAL.search(text) or "what():" in text):
        return both
    if "Assertion " in text and (assertion := native.FATAL.search(text[text.index("Assertion ") :])):
        return assertion[0]
    if operation := _AN_OPERATION.search(text):
        return f"error: {operation[0]}"
    placed = _PLACED.search(text)
    if "error: " in text and (placed or text.startswith("error: ")):
        is_mlirs = "loc(" in text or native.PIPELINE_FAILED in text or (placed and before_a_failed_pipeline)
        if is_mlirs or SAYS_NOTHING.search(line.log, line.end, line.end + _NEARBY // 4):
            return text[placed.end() - len("error: ") if placed else 0 :]
    return None


def _pipeline_note(following: list[Line]) -> str:
    """Return the line that names the failed pass. MLIR writes it after a dump of the IR, before Python raises."""
    texts = takewhile(lambda text: not _EXCEPTION.search(text), (line.text for line in following))
    return next((text for text in texts if "Pipeline failed while" in text), "")


def _chain(name: str, text: str, line: Line, earlier: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    """Return an exception with its cause.

    The front end quotes source down to a caret. Its reason follows that, or is the exception that was printed before.
    """
    if name not in FRONT_END_ERRORS:
        return ((name, text),)
    quoted, rest = split_excerpt("\n".join([text, *line.below]))
    if quoted is None:
        return ((name, "" if re.match(r"at \d+:\d+:", text) else text),)
    below_caret = "\n".join([text, *line.below]).partition("^\n")[2]
    reason = rest.partition("\n")[0] if below_caret.partition("\n")[0].strip() else ""
    own = ((name, f"{quoted}\n^\n{reason}"),)
    return own if reason or "exception" not in line.above else (*own, *earlier[-1:])


def _raised(chain: tuple[tuple[str, str], ...], line: Line) -> Evidence:
    """Make the evidence for an exception. A paste has no stages, so the stage is read from its traceback."""
    if _NOT_CLOSE.search(chain[0][1]):
        return Evidence("wrong", "check", chain)
    frames = line.above[-_NEARBY:].rpartition("Traceback (most")[2]
    in_compiler = chain[0][0] in FRONT_END_ERRORS or (chain[0][0] and _IN_THE_COMPILER.search(frames))
    stage = "compile" if in_compiler else "inductor" if "torch/_inductor" in frames else "test"
    return Evidence("compile-error", stage, chain)
