"""Finds the lines of a log that may hold an error, and takes off what terminals and loggers put around them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_COLOUR = re.compile(r"(?:\x1b|␛|\^\[|\\x1b|\\033)\[[\d;?]*[A-Za-z]")
_PREFIX = re.compile(
    r"""(?:
        [^\t]+\t[^\t]+\t(?=\d{4}-)                                      # the job and step, from `gh run view --log`
      | (?:\d{4}[-/]\d\d[-/]\d\d[T\ ]|[A-Z]?\d\d-?\d\d\ )?\d\d:\d\d:\d\d[.,\d]*(?:Z|[-+]\d\d:?\d\d)?\ ?  # a time
      | (?:\#\#)?\[[^\]]{0,80}\]:?\ ?                                   # [rank0]:, [core.py:12], ##[error]
      | \([^()]{0,80}\bpid=[^()]*\)\ ?                                  # a worker of Ray or vLLM
      | (?:ERROR|WARNING|INFO|CRITICAL):?\ +
      | \#\d+\ \d+\.\d+\                                                # a step of `docker build`
      | [\w.-]+\ +\|\                                                   # a service of `docker compose`
      | \d+:\                                                           # a task of `srun --label`
      | E(?:\ +|$)                                                      # pytest
      | >\ ?                                                            # a quotation
    )*""",
    re.VERBOSE,
)
# A line of a long log is read only if it has one of these. `str.find` takes them in a fraction of a pattern's time.
_KEYWORDS = (
    "Error", "error:", "Exception", "Assertion", "UNREACHABLE", "LLVM ERROR", "what():", "Segmentation fault",
    "ptxas ", "out of resource", "PassManager", "Pipeline failed", "' op ", "launcher()", "UnsupportedLanguage",
    "HSA_STATUS", "Memory access fault", "Bad machine code",
)  # fmt: skip
_SHORT = 40  # lines: in a paste of no more, every line is read
_MOST_OF_A_KEYWORD = 150  # different lines, from each end of the log
_MOST_REPEATS = 20_000
_REACH = 1_000  # characters of a line that are read, on either side of a keyword
_CONTEXT = 8_000
_WITHOUT_DIGITS = str.maketrans("", "", "0123456789")


@dataclass(frozen=True)
class Line:
    log: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return _bare(self.log[self.start : self.end])

    @property
    def previous(self) -> str:
        return _bare(self.above.removesuffix("\n").rpartition("\n")[2])

    @property
    def above(self) -> str:
        return self.log[max(0, self.start - _CONTEXT) : self.start]

    @property
    def below(self) -> list[str]:
        return [_bare(line) for line in self.log[self.end : self.end + _CONTEXT].split("\n")[1:_SHORT]]


def plain(text: str) -> str:
    """Remove colours, and leave one kind of line ending and of space."""
    return _COLOUR.sub("", text).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def error_lines(log: str) -> list[Line]:
    """Return the lines that may hold an error, in their order. The log must have been through `plain`."""
    if log.count("\n") <= _SHORT and len(log) <= _CONTEXT:
        return [Line(log, *match.span()) for match in re.finditer(r".*\S.*", log)]
    spans = {span for keyword in _KEYWORDS for backwards in (False, True) for span in _spans(log, keyword, backwards)}
    return [Line(log, *span) for span in sorted(spans)]


def _spans(log: str, keyword: str, backwards: bool) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each line that has the keyword. Lines that differ only in their numbers count once."""
    known: set[str] = set()
    start, end = len(log), 0
    for _ in range(_MOST_REPEATS):
        at = log.rfind(keyword, 0, start) if backwards else log.find(keyword, end)
        if at < 0 or len(known) == _MOST_OF_A_KEYWORD:
            return
        nearest, furthest = max(0, at - _REACH), min(len(log), at + _REACH)
        start = max(nearest, log.rfind("\n", nearest, at) + 1)
        end = furthest if (newline := log.find("\n", at, furthest)) < 0 else newline
        shape = log[start:end].translate(_WITHOUT_DIGITS)
        if shape not in known or shape.endswith(" at ::"):  # the front end gives its reason further down
            known.add(f"{shape}{len(known)}" if shape in known else shape)
            yield start, end


def _bare(line: str) -> str:
    prefix = _PREFIX.match(line)
    return line[prefix.end() if prefix else 0 :].rstrip()
