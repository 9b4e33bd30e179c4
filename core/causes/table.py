"""Reads `causes.toml`."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import msgspec

from triton_compat.core.causes.evidence import COMPILER_STAGES, Evidence, Root
from triton_compat.core.model import Failure, Mode, Verdict


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A rule holds when all of its parts do. A part that is left out always holds."""

    messages: tuple[str, ...] = ()  # regular expressions, one of which is found in the root message or its file
    verdicts: tuple[Verdict, ...] = ()
    stages: tuple[str, ...] = ()  # `compile` stands for each of the compiler's
    targets: tuple[str, ...] = ()  # it also holds where the target is not known
    origins: tuple[str, ...] = ()
    advice: str | None = None  # in place of the cause's

    def holds(self, message: str, evidence: Evidence) -> bool:
        stage = evidence.stage
        return (
            (not self.verdicts or evidence.verdict in self.verdicts)
            and (not self.origins or evidence.origin in self.origins)
            and (not self.targets or evidence.target in (None, *self.targets))
            and (not self.stages or stage in self.stages or ("compile" in self.stages and stage in COMPILER_STAGES))
            and (not self.messages or any(re.search(pattern, message) for pattern in self.messages))
        )


class Cause(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    meaning: str
    advice: str
    when: tuple[Rule, ...] = ()  # any one is enough
    verdict: Verdict | None = None  # what it makes of an exception: CUDA reports faults late, and limits vaguely
    machines_fault: bool = False  # it says nothing of the release, so the case is `untested`
    outside_triton: bool = False  # met on every release, it is the test's own problem
    retry: bool = False  # other cases may have brought it about, so the case is run again without them
    group_by: Literal["message", "cause", "stage", "kernel"] = "message"  # what tells two bugs of this cause apart
    compiler_bug: bool = False  # its text changes as Triton is rewritten, so `bisect` follows the cause instead
    catch_all: bool = False  # only their text tells its failures apart, even on one line
    tunable: bool = False  # other launch options may avoid it, so `workaround` tries them
    otherwise: str = ""  # the advice once it has tried them in vain, if `advice` names any
    interpreted: str = ""  # the advice in interpret mode, where no compiler runs and `workaround` takes no cell


CAUSES = msgspec.toml.decode(Path(__file__).with_name("causes.toml").read_bytes(), type=dict[str, Cause])


def cause_of(root: Root, evidence: Evidence) -> tuple[str, Rule]:
    """Return the first cause of the table that has a rule for this failure, and that rule.

    Rules never see the log, so neither a test's prints nor a dump of IR can choose the cause.
    """
    message = " ".join(root).strip()
    for key, cause in CAUSES.items():
        for rule in cause.when:
            if rule.holds(message, evidence):
                return key, rule
    return "unknown", Rule()


def advice_for(failure: Failure, mode: Mode = "gpu") -> str:
    """Return what to try in this mode. There is nothing for a cause that only a later triton-compat knows.

    A failure's own advice comes first, unless it sends an interpreted cell to `workaround`.
    """
    is_interpreted = mode == "interpret"
    if failure.advice and not (is_interpreted and "`triton-compat workaround`" in failure.advice):
        return failure.advice
    if (cause := CAUSES.get(failure.cause)) is None:
        return ""
    return cause.interpreted if is_interpreted and cause.interpreted else cause.advice


def advice_after(failure: Failure, tried: Collection[str]) -> str:
    """Return what is left to try, once other values of these options and variables have not helped."""
    if failure.advice and {*tried, "workaround"}.isdisjoint(re.findall(r"\w+", failure.advice)):
        return failure.advice
    cause = CAUSES[failure.cause]
    return cause.otherwise if tried and cause.otherwise else cause.advice
