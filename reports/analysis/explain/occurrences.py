"""The releases and targets on which our own runs have met each error. `tests/record_errors.py` writes `seen/`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
from packaging.version import Version

from triton_compat.core.causes import CAUSES
from triton_compat.core.causes.diagnosis import essence
from triton_compat.core.causes.message import SAYS_NOTHING
from triton_compat.core.model import Failure, Results
from triton_compat.reports.analysis.explain.pasted import failures_in, is_known

FOLDER = Path(__file__).with_name("seen")
_FEWEST_WORDS = 5  # of a message that was pasted in part

Places = dict[str, list[str]]  # for each target, releases from old to new


class Occurrence(msgspec.Struct, frozen=True, order=True):
    cause: str
    message: str
    target: str
    releases: str  # with spaces between them


def occurrences() -> list[Occurrence]:
    return [
        each for file in FOLDER.glob("*.json") for each in msgspec.json.decode(file.read_bytes(), type=list[Occurrence])
    ]


def places_of_error(failure: Failure, among: Sequence[Occurrence]) -> Places:
    alike = [each for each in among if each.cause == failure.cause]
    if CAUSES[failure.cause].group_by == "cause":
        return _places(alike)
    return _places(each for each in alike if _same(essence(failure.message), essence(each.message)))


def places_of_cause(cause: str, among: Sequence[Occurrence]) -> Places:
    return _places(each for each in among if each.cause == cause)


def record(runs: Iterable[tuple[Path, Results]], name: str) -> Path:
    """Write the errors of these results folders to a file of `seen/`, one a line."""
    messages: dict[tuple[str, str], str] = {}
    releases: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for failure, target, release in (each for folder, results in runs for each in _errors(folder, results)):
        message = messages.setdefault((failure.cause, essence(failure.message)), failure.message)
        releases[failure.cause, message, target].add(release)
    rows = sorted(Occurrence(*key, " ".join(sorted(versions, key=Version))) for key, versions in releases.items())
    path = FOLDER / f"{name}.json"
    path.write_bytes(b"[\n" + b",\n".join(map(msgspec.json.encode, rows)) + b"\n]\n")
    return path


def _errors(folder: Path, results: Results) -> Iterator[tuple[Failure, str, str]]:
    """A cell's log is read as a paste would be, so that its root message, and what Python said, are found again."""
    versions = {environment.id: environment.triton for environment in results.environments}
    for result in results.results:
        if result.standing == "fails" and result.log and (release := versions[result.environment]):
            known = list(filter(is_known, failures_in((folder / result.log).read_text(encoding="utf-8"))))
            raised = [failure for failure in known[1:] if SAYS_NOTHING.search(failure.message)]
            yield from ((failure, result.target, release) for failure in known[:1] + raised)


def _same(pasted: str, seen: str) -> bool:
    return pasted == seen or (len(pasted.split()) >= _FEWEST_WORDS and f" {pasted} " in f" {seen} ")


def _places(found: Iterable[Occurrence]) -> Places:
    releases: dict[str, set[str]] = defaultdict(set)
    for occurrence in found:
        releases[occurrence.target].update(occurrence.releases.split())
    return {target: sorted(versions, key=Version) for target, versions in sorted(releases.items())}
