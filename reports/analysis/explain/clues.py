"""Finds what a paste shows beside its error: the card, the user's own file, and the package at fault."""

import re
from typing import NamedTuple

from triton_compat.core import architectures
from triton_compat.core.architectures import ARCHITECTURES
from triton_compat.core.causes.location import GENERATED
from triton_compat.reports.analysis.explain.lines import plain

_END = 100_000  # characters that are read at each end of a log
_FRAME = re.compile(r'File "([^"\n]+\.py)", line \d|(?<![\w./-])([\w./-]+\.py)(?::\d+: in |::\w)')
_NOT_THE_USERS = re.compile(rf"-packages|/lib/python|torchinductor_|(?:^|/)(?:triton|torch)/|{GENERATED}")
_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\](\w+)")
_ON_THE_WAY = re.compile(r"-packages[/\\]triton[/\\]|[/\\]importlib[/\\]")
_NAME = r"(?:sm_\d+[af]?|gfx[0-9a-f]{3,4})\b"
_NOT_THE_CARD = re.compile(rf"requires \S* ?{_NAME}|{_NAME}(?:[ ,;']+{_NAME})+")  # what is needed, or supported
_CARD = re.compile(
    rf"""\b({_NAME})
      | (?:"cuda:|[cC]ompute-?[cC]apability"?\ ?=\ ?|'cuda',\ arch=)(\d{{2,3}})\b    # in Triton's IR and pipelines
      | \b((?:NVIDIA|GeForce|Tesla|Radeon|RTX)(?:\ [A-Z0-9][\w-]*){{1,4}})
      | \b([ABHV][128]00|MI\d{{3}}[AX]?)\b""",
    re.VERBOSE,
)
_LIMIT = re.compile(r"Hardware limit: ?(\d+)")
_AMD = re.compile(r"AMDGPU|amdgcn|HSA_STATUS|\[HIP\]|HIP error|backends[/\\]amd")
_COMMONEST_OF_AMDS = "gfx942"


class CardGuess(NamedTuple):
    targets: list[str]  # those that it may be, the likeliest first
    why: str


def card_in(text: str) -> CardGuess | None:
    """Guess the card from its name, from a sign of AMD's backend, or from its limit of shared memory.

    A name that contradicts the limit is passed over, since a report may also name a card on which all is well.
    """
    text = _ends(text)
    words = ("".join(groups) for groups in _CARD.findall(_NOT_THE_CARD.sub(" ", text)))
    named = list(dict.fromkeys(filter(None, map(architectures.named, dict.fromkeys(words)))))
    limits = {int(each) for each in _LIMIT.findall(text)}
    fitting = [name for name, known in ARCHITECTURES.items() if known.shared_bytes in limits]
    if targets := [name for name in named if architectures.nearest(name) in fitting or not fitting]:
        return CardGuess(targets, "the text names it")
    if _AMD.search(text):
        amds = [name for name in fitting or ARCHITECTURES if architectures.maker(name) == "amd"]
        amds.sort(key=lambda name: name != _COMMONEST_OF_AMDS)
        return CardGuess(amds, "the text is from AMD's backend") if amds else None
    return CardGuess(fitting, "the text gives its limit of shared memory") if fitting else None


def users_file(text: str) -> str | None:
    """Return the outermost file of the user's own in the first traceback."""
    return next((file for file in _frames(_ends(text)) if not _NOT_THE_USERS.search(file)), None)


def package_in(text: str, message: str) -> str | None:
    """Return the installed package that last used Triton in the traceback of this message, unless it is torch."""
    above, found, _ = _ends(text).partition((message.partition(": ")[2] or message)[:40])
    frames = _frames(above.rpartition("Traceback (most")[2]) if found else []
    package = _PACKAGE.search(next((file for file in reversed(frames) if not _ON_THE_WAY.search(file)), ""))
    return package[1] if package and package[1] != "torch" else None


def _frames(text: str) -> list[str]:
    return [match[1] or match[2] for match in _FRAME.finditer(text)]


def _ends(text: str) -> str:
    return plain(text if len(text) < 2 * _END else f"{text[:_END]}\n{text[-_END:]}")
