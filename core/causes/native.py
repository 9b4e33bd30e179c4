"""Reads what native code wrote to descriptor 2, among the test's prints, warnings and dumps of IR."""

import re

from triton_compat.core.causes.evidence import Root

# A process writes one of these as it aborts. So does a pass whose abort MLIR turns into `PassManager::run failed`.
FATAL = re.compile(
    r"(?:^|: )(?P<assertion>Assertion [`'].*' failed\.?)$"
    r"|(?P<unreachable>UNREACHABLE executed(?: at \S+)?!)$"
    r"|(?P<llvm>LLVM ERROR: .*)"
    r"|^terminate called after throwing an instance of .*\n +what\(\): +(?P<thrown>.*)"
    r"|^(?P<heap>(?:double free or corruption|corrupted |(?:free|malloc|realloc|munmap_chunk)\(\): ).*)",
    re.MULTILINE,
)
_ASSERTING_FILE = re.compile(r"([\w.]+):\d+: ")
_REASON = re.compile(r"(?:Unsupported|Invalid|Unexpected) \w")  # how Triton begins the line before an LLVM ERROR
DIAGNOSTIC = re.compile(r"^(?:(?P<where>loc\(.*\)|.*?:\d+(?::\d+)?): )?(?P<message>error: .*)", re.MULTILINE)
PIPELINE_FAILED = "error: Failures have been detected while processing an MLIR pass pipeline"
# These only confirm a diagnostic that came before them.
CONFIRMS = re.compile(rf"Assertion .*(?:\bverify|succeeded\()|Failed to infer|{PIPELINE_FAILED}")
_PIPELINE = re.compile(r"Pipeline failed while executing \[(.*)")
_PASS = re.compile(r"`(?:[^`]*::)?(\w+)` on ")
_C_ERROR = re.compile(r"\b(?:fatal )?error: .*|\bld: cannot find .*")


def last_words(stderr: str) -> Root | None:
    """Return the failed assert or other fatal report of native code, with the reason that came before it."""
    matches = list(FATAL.finditer(stderr))
    if not matches:
        return None
    match = matches[-1]
    message = match[str(match.lastgroup)]
    earlier, _, lead = stderr[: match.start()].rpartition("\n")
    before = earlier.rpartition("\n")[2].strip()
    if CONFIRMS.search(message) and (diagnostic := first_diagnostic(earlier)):
        return Root(diagnostic["message"])
    if match["unreachable"] and before:  # `llvm_unreachable` prints its reason on the line before
        return Root(f"{before}: {message}")
    if match["llvm"] and _REASON.match(before):
        return Root(f"{before}: {message}")
    file = _ASSERTING_FILE.search(lead)
    return Root(message, file[1] if file else "")


def first_diagnostic(stderr: str) -> re.Match[str] | None:
    """Match MLIR's first error, with the groups `where` and `message`. Later errors are its consequences."""
    matches = list(DIAGNOSTIC.finditer(stderr))
    return min(matches, key=lambda match: PIPELINE_FAILED in match["message"], default=None)


def compiler_message(stderr: str) -> Root | None:
    """Return the reason why the pass manager failed."""
    if words := last_words(stderr):
        return words
    diagnostic = first_diagnostic(stderr)
    if diagnostic is None:
        return None
    if PIPELINE_FAILED in diagnostic["message"] and (passes := failed_passes(stderr)):
        return Root(f"error: the pass {' of '.join(reversed(passes))} failed without a diagnostic")
    return Root(diagnostic["message"])


def failed_passes(stderr: str) -> list[str]:
    """Return the pass that failed, after the passes that ran it."""
    match = _PIPELINE.search(stderr)
    return _PASS.findall(match[1]) if match else []


def c_compiler_message(stderr: str) -> str | None:
    match = _C_ERROR.search(stderr)
    return match[0] if match else None
